"""Explains one job."""

from collections.abc import Iterator
from typing import assert_never

from fusee.admin.explain import obstacles, why_flow
from fusee.admin.explain.context import Context, sentence
from fusee.model import options as opts
from fusee.model import states
from fusee.model.jobs.gates import UNKNOWN_KEY, Gate
from fusee.model.jobs.lanes import LaneKind
from fusee.model.jobs.steps import StepKind, StepRow
from fusee.model.nodes.coverage import Obstacle
from fusee.model.nodes.hosts import Host
from fusee.model.states import EndReason, WaitReason
from fusee.model.text.cleaning import counted, first_line
from fusee.store import catalog
from fusee.store.db.dialects.base import Session
from fusee.store.jobs import control
from fusee.store.jobs.batch_items import Filling, Items
from fusee.store.jobs.durable import steps
from fusee.store.queries import job_queries, problem_queries, queue_queries, step_queries
from fusee.store.queries.job_queries import JobRow
from fusee.store.queries.queue_queries import Place
from fusee.timing.durations import format_duration, parse_rate
from fusee.timing.moments import SECOND

_JOBS_NAMED = 3
_MOST_HOLDERS = 1000  # At most this many of the jobs at a gate are read.


def explain(context: Context, job: int) -> list[str]:
    """What it is doing, and then whatever keeps all jobs like it from starting."""
    row, place = _read(context, job)
    if place is None:
        return list(_finished(context, row))
    if row.state == states.RUNNING:
        return list(_running(context, row, place))
    if row.wait_reason is None:
        sentences = list(_ready(context, row, place))
    else:
        sentences = list(_waiting(context, row, place, WaitReason(row.wait_reason)))
    task = str(row.task)  # Until it is admitted, a row may hold anything.
    if place.lane.kind is LaneKind.NEW:
        sentences += obstacles.of_task(context, task, {"queue": row.queue})
    else:
        sentences += obstacles.of_lane(context, task, place.lane)
    if isinstance(place.expires, int) and row.schedule:
        sentences.append(f"Its schedule's `stop_at` ends it {context.at(place.expires)}.")
    elif isinstance(place.expires, int):
        sentences.append(f"It expires {context.at(place.expires)}, unless it has started.")
    return sentences


def _read(context: Context, job: int) -> tuple[JobRow, Place | None]:
    place = context.read(lambda db: queue_queries.place_of(db, job))
    row = context.read(lambda db: job_queries.get(db, context.app, job, whole=False))
    if row.state in states.FINISHED:
        return row, None
    if place is None:  # It was retried between the two reads.
        return _read(context, job)
    return row, place


def _name(row: JobRow) -> str:
    return f"Job {row.id} ({row.task})"


def _due(context: Context, row: JobRow) -> int:
    return row.due if isinstance(row.due, int) else context.now


def _ready(context: Context, row: JobRow, place: Place) -> Iterator[str]:
    yield f"{_name(row)} is ready, and has waited {context.span(_due(context, row))} to start."
    found = context.coverage.obstacles(place.lane._replace(task=str(row.task)))
    if Obstacle.UNFIT_ARGUMENTS in found and row.error:
        yield sentence(f"A node has refused it: {first_line(row.error)}")
    queue = row.queue or opts.default("queue")
    if ahead := context.read(lambda db: queue_queries.ahead_of(db, context.app, row.id, place)):
        yield f"It stands behind {counted(ahead, 'job')} in the queue {queue}."
    serving = [
        node
        for node in context.nodes
        if (not node["queues"] or queue in node["queues"])
        and Host(node["host"], frozenset(node["labels"])).matches(place.lane.hosts)
    ]
    for node in serving:
        if node["no_worker"]:
            yield sentence(f"Node {node['id']} can start no worker: {node['no_worker']}")
    are_all_busy = all(node["running"] >= (node["workers"] or 1) for node in serving)
    if serving and are_all_busy and not found:
        running = counted(sum(node["running"] for node in serving), "job")
        yield (
            f"Every worker is busy, with {running} in all. "
            f"{context.command('jobs', '--state', 'running')} lists them."
        )


def _running(context: Context, row: JobRow, place: Place) -> Iterator[str]:
    node = next((node for node in context.nodes if node["id"] == row.owner), None)
    if node is None:
        advice = "" if context.nodes else f" {context.command('run')} starts one."
        yield (
            f"{_name(row)} started {context.at(row.started or 0)} on node {row.owner}, which has "
            f"died or lost the database. A live node will take the job back.{advice}"
        )
        return
    if place.stop:
        ending = sentence(f"It was told to end: {place.stop}")
    else:
        ending = f"{context.command('cancel', row.id)} ends it."
    yield (
        f"{_name(row)} has been running for {context.span(row.started or 0)} on node {row.owner} "
        f"(PID {node['pid']} on {node['host']}). {ending}"
    )
    for held in context.read(lambda db: problem_queries.held_jobs(db, context.app)):
        if held.id == row.id:
            yield (
                f"Its attempt has been over for {context.span(held.since)}, but it keeps its place "
                f"and is not retried until these have ended: {held.by}."
            )
    task = context.read(lambda db: catalog.find(db, context.app, row.task))
    if task and task.options.get("resident"):
        yield (
            "Its command is resident, so it ends only with a reply. The program must read one line "
            "and not all of its input, and must print the reply and flush it."
        )
    attempts = context.read(lambda db: job_queries.attempts(db, row, with_output=False))
    if attempts and (beat := attempts[-1].beat):
        note = f": {attempts[-1].note}" if attempts[-1].note else ""
        yield sentence(f"Its last heartbeat was {context.span(beat)} ago{note}")


def _waiting(context: Context, row: JobRow, place: Place, reason: WaitReason) -> Iterator[str]:
    name, due = _name(row), context.at(_due(context, row))
    run_now = f"{context.command('retry', row.id)} runs it now."
    match reason:
        case WaitReason.DELAY:
            yield f"{name} waits for its time: it is due {due}. {run_now}"
        case WaitReason.RETRY:
            yield sentence(f"{name} failed on attempt {row.attempts}: {first_line(row.error)}")
            yield f"Its next attempt is due {due}. {run_now}"
        case WaitReason.SNOOZE:
            yield f"{name} has snoozed, and asked to run again {due}. {run_now}"
        case WaitReason.LOOP_PAUSE:
            yield f"{name} belongs to a loop, which rests before its next call {due}."
        case WaitReason.WINDOW:
            yield (
                f"{name} may not start outside its schedule's window, which opens {due}. {run_now}"
            )
        case WaitReason.PROBATION:
            yield (
                f"{name} is on probation: it was running each of the last {place.suspect} times "
                "that its node or worker died. A node starts such jobs one at a time, to find the "
                "one that is the cause, and this one waits for its turn."
            )
        case WaitReason.SHORTAGE:
            yield (
                f"{name} could not start: its machine was short of processes, memory or open "
                "files, or its resident command keeps dying, and the node's log says which. "
                f"It is tried again {due}, and has used no attempt."
            )
        case WaitReason.BATCH:
            yield from _in_batch(context, row, place)
            yield run_now
        case WaitReason.GATE:
            yield from _at_gate(context, row, place)
        case WaitReason.RESOURCE:
            yield from why_flow.for_resources(context, name, row, place)
        case WaitReason.ORDER:
            yield from why_flow.for_order(context, name, row)
        case WaitReason.DEBOUNCE:
            yield from why_flow.for_calls(context, name, row, place)
        case WaitReason.DEPENDENCIES:
            yield from _after_others(context, row)
        case WaitReason.SLEEP | WaitReason.SIGNAL | WaitReason.CHILDREN:
            yield from _in_durable_wait(context, row)
        case WaitReason.DUPLICATE_RUNNING:
            key = place.unique_key or ""
            other = context.read(lambda db: problem_queries.running_duplicate(db, key))
            earlier = f"job {other}" if other else "an earlier job"
            yield f"{name} waits for the end of {earlier}, which has the same unique key."
        case WaitReason.OVERLAP:
            running = context.read(lambda db: problem_queries.running_run(db, row.schedule or 0))
            ahead = f"job {running}" if running else "a job"
            yield f"{name} waits for the end of {ahead}, which is another run of its schedule."
        case _:
            assert_never(reason)


def _in_durable_wait(context: Context, row: JobRow) -> Iterator[str]:
    for step in context.read(lambda db: steps.waiting(db, [row.id])):
        waited = f"{_name(row)} has waited {context.span(step.started)}"
        if (task := context.task(row.task)) and task.pipeline:
            yield from _in_pipeline(context, row, step)
        elif step.kind == StepKind.SIGNAL:
            names = step.awaited
            end = f"It gives up {context.at(step.due)}." if step.due else "It has no timeout."
            yield f"{waited} for the signal {' or '.join(names)}. {end}"
            yield f"{context.command('signal', names[0])} sends it."
        elif step.kind == StepKind.CHILDREN:
            yield f"{waited} for the children of its step {step.name!r}."
            yield from _children_left(context, step.awaited)
        elif row.wait_reason == WaitReason.SLEEP:
            yield f"{_name(row)} sleeps in its step {step.name!r}, and wakes {context.at(row.due)}."
            yield f"{context.command('retry', row.id)} wakes it now."
            return
        else:
            yield f"It sleeps in its step {step.name!r}, which ends {context.at(step.due or 0)}."


def _in_pipeline(context: Context, row: JobRow, step: StepRow) -> Iterator[str]:
    if step.kind == StepKind.SLEEP:
        yield f"Its timeout comes {context.at(step.due or 0)}."
        return
    yield f"{_name(row)} has been at its step {step.name} for {context.span(step.started)}."
    yield from _children_left(context, step.awaited)
    if context.read(lambda db: control.first_ending(db, [row.id])):
        yield f"It ends after its `always` step. {context.command('cancel', row.id)} ends it now."


def _children_left(context: Context, children: list[int]) -> Iterator[str]:
    if left := context.read(lambda db: step_queries.unfinished(db, children)):
        yield (
            f"{len(left):,} of {len(children):,} have not ended yet. "
            f"{context.command('why', left[0])} explains the first."
        )
    else:
        yield "They have all ended, and a node has yet to release it."


def _in_batch(context: Context, row: JobRow, place: Place) -> Iterator[str]:
    def read(db: Session) -> Filling | None:
        items = Items(db, context.app, place.lane, row.task)
        return items.filling([place.limit_key]).get(place.limit_key)

    filling, task = context.read(read), context.task(row.task)
    ends = context.at(filling.ends if filling else _due(context, row))
    yield f"{_name(row)} waits for its batch, which starts when it is full, or else {ends}."
    if filling and task and task.batch:
        yield f"The batch has {filling.items:,} of {counted(task.batch.size, 'item')}."


def _after_others(context: Context, row: JobRow) -> Iterator[str]:
    needs = context.read(lambda db: job_queries.needs(db, row.id))
    left = [other for other, is_done in needs if not is_done]
    yield f"{_name(row)} has waited {context.span(row.created)} for other jobs to finish."
    if left:
        yield (
            f"{len(left):,} of {len(needs):,} are not done yet. "
            f"{context.command('why', left[0])} explains the first."
        )
    else:
        yield "They are all done, and a node has yet to release it."


def _at_gate(context: Context, row: JobRow, place: Place) -> Iterator[str]:
    terms = why_flow.terms_of(context, row.task, place.options)
    gate = terms.gate or Gate(row.task)
    scope = f"{gate.name} with its key" if place.limit_key else gate.name
    blocked = f"{_name(row)} has been blocked for {context.span(_due(context, row))}"
    gate_id = place.gate or 0
    holders = context.read(lambda db: queue_queries.gate_holders(db, gate_id, _MOST_HOLDERS))
    if terms.needs_key:  # Jobs that began before their task had a key count against every key.
        keyless = gate.id(context.app, UNKNOWN_KEY)
        holders += context.read(lambda db: queue_queries.gate_holders(db, keyless, _MOST_HOLDERS))
    if run := context.read(lambda db: step_queries.run_in_place(db, gate_id)):
        yield f"{blocked}: job {run} of {scope} is still under way, and runs may not overlap."
        yield f"{context.command('why', run)} says what that one waits for."
    elif gate.limit and len(holders) >= min(gate.limit, _MOST_HOLDERS):
        yield f"{blocked}: at most {counted(gate.limit, 'job')} of {scope} may run at once."
        yield _behind(context, holders)
    elif gate.rate:
        count, period = parse_rate(gate.rate)
        yield (
            f"{blocked}: {scope} may start {counted(count, 'job')} every {format_duration(period)}."
        )
        use = context.read(lambda db: problem_queries.rate_use(db, gate_id, context.now))
        if use.starts >= count:
            yield f"The rate is used up, and allows the next start {context.at(use.first_expiry)}."
        elif holders:
            yield "The starts that the rate allows now go to jobs that are ahead of it."
        else:
            yield "The rate allows a start now, and a node has yet to let the job through."
    else:
        yield f"{blocked}. Its limit has room, and a node has yet to let the job through."


def _behind(context: Context, holders: list[queue_queries.GateHolder]) -> str:
    named = "; ".join(
        f"job {job}, {states.NAMES[state]} for {context.span(since)}"
        for job, state, since in holders[:_JOBS_NAMED]
    )
    if len(holders) > _JOBS_NAMED:
        named += " and more"
    return f"It waits behind {named}. {context.command('cancel', holders[0].job)} frees a place."


def _finished(context: Context, row: JobRow) -> Iterator[str]:
    assert row.end_reason is not None
    reason = EndReason(row.end_reason)
    yield sentence(f"{_name(row)} {_ending(context, row, reason)}")
    again = f"{context.command('retry', row.id)} runs it again."
    if row.replaced_by:
        yield f"{context.command('why', row.replaced_by)} explains the job that does its work."
    elif reason is EndReason.DEPENDENCY_FAILED:
        yield "Retry the job that it waited for, and this one follows."
    elif reason is EndReason.MALFORMED:
        yield "Correct the program that inserted it, and insert it again."
    elif row.state == states.FAILED and (parent := _failed_parent(context, row)):
        yield f"{context.command('show', row.id)} has the details."
        yield (
            f"It is a step of job {parent.id} ({parent.task}), which has failed too. "
            f"{context.command('retry', parent.id)} runs this step again, and goes on after it."
        )
    elif row.state == states.FAILED:
        yield f"{context.command('show', row.id)} has the details, and {again}"
    elif row.state == states.CANCELLED:
        yield again


def _failed_parent(context: Context, row: JobRow) -> JobRow | None:
    """The failed job that waited for this one. A retry of the child alone would not resume it."""

    def read(db: Session) -> JobRow | None:
        parent = step_queries.parent(db, row.id)
        if parent is None or row.id not in steps.children_of(db, [parent]):
            return None
        found = job_queries.these(db, [parent])
        return next((job for job in found if job.state == states.FAILED), None)

    return context.read(read)


def _ending(context: Context, row: JobRow, reason: EndReason) -> str:
    """The rest of a sentence that begins with the job's name."""
    at = context.at(row.finished or 0)
    error = f": {first_line(row.error)}" if row.error else ""
    failed = f"failed for good {at}"
    cancelled = f"was cancelled {at}"
    match reason:
        case EndReason.SUCCEEDED:
            took = format_duration(((row.finished or 0) - (row.started or 0)) / SECOND)
            attempt = f", on attempt {row.attempts}" if row.attempts > 1 else ""
            where = f" on {row.host}" if row.host else ""
            return f"was done {at}{where}{attempt}. It took {took}"
        case EndReason.SKIPPED:
            return f"was skipped {at}, because its condition was not met{error}"
        case EndReason.RESULT_REFUSED:
            return f"did its work {at}, but its result could not be stored{error}"
        case EndReason.RETRIES_SPENT:
            return f"{failed}, after {counted(row.attempts, 'attempt')}{error}"
        case EndReason.ABORTED:
            return f"{failed}, with an error that rules out a retry{error}"
        case EndReason.CRASHED:
            return f"{failed}, because the process that ran it kept dying{error}"
        case EndReason.NOT_REPEATED:
            return f"{failed}, because it may start only once and did not succeed{error}"
        case EndReason.MALFORMED:
            return f"{failed}, without starting, because it was not inserted correctly{error}"
        case EndReason.BY_HAND:
            return f"{cancelled}, on request{error}"
        case EndReason.EXPIRED:
            return f"{cancelled}, because it could not start within its `expires`{error}"
        case EndReason.TOO_LATE:
            return f"{cancelled}, because its schedule allows no start that late{error}"
        case EndReason.STOPPED:
            return f"{cancelled}, which is no failure, because of its schedule's `stop_at`"
        case EndReason.DEPENDENCY_FAILED:
            return f"{cancelled}, because a job that it needs did not succeed{error}"
        case EndReason.DUPLICATE:
            return f"{cancelled} as a duplicate: job {row.replaced_by} had the same unique key"
        case EndReason.MERGED:
            return f"was merged {at} into job {row.replaced_by}, which had the same unique key"
        case EndReason.DEBOUNCED:
            return f"was merged {at} into job {row.replaced_by}, which was waiting with its key"
        case EndReason.REPLACED:
            return f"was replaced {at} by job {row.replaced_by}, a later one with its unique key"
        case EndReason.PARENT_CANCELLED:
            return f"{cancelled}, along with the job whose child it is{error}"
        case EndReason.WITHDRAWN:
            return f"{cancelled}, because what it was made for has changed{error}"
    assert_never(reason)
