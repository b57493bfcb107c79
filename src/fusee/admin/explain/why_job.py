"""Explains one job."""

from collections.abc import Iterator

from fusee.admin.explain.situation import Situation, counted, sentence
from fusee.model import states
from fusee.model.gates import Gate
from fusee.model.states import WaitReason
from fusee.model.text import first_line
from fusee.store.catalog import Catalog
from fusee.store.queries import job_queries, queue_queries
from fusee.store.queries.job_queries import JobRow
from fusee.store.queries.queue_queries import Place
from fusee.timing.durations import format_duration
from fusee.timing.moments import SECOND

_NAMED = 3  # jobs that a sentence names


def explain(situation: Situation, job: int) -> list[str]:
    """What it is doing, and then whatever keeps all jobs like it from starting."""
    row, place = _read(situation, job)
    found = list(_own(situation, row, place))
    if place and row.state != states.RUNNING:
        set_aside = place.lane.task is not None
        found += situation.obstacles(str(row.task), row.queue, set_aside)
        if isinstance(place.expires, int):
            found.append(f"It expires {situation.at(place.expires)}, unless it has started.")
    return found


def _read(situation: Situation, job: int) -> tuple[JobRow, Place | None]:
    database = situation.database
    place = database.read(lambda db: queue_queries.place_of(db, job))
    row = database.read(lambda db: job_queries.get(db, database.app, job, whole=False))
    if row.state in states.FINISHED:
        return row, None
    return (row, place) if place else _read(situation, job)  # retried between the two reads


def _own(situation: Situation, row: JobRow, place: Place | None) -> Iterator[str]:
    name = f"Job {row.id} ({row.task})"
    due = row.due if isinstance(row.due, int) else situation.now
    if place is None:
        yield from _finished(situation, name, row)
    elif row.state == states.RUNNING:
        yield from _running(situation, name, row, place)
    elif row.state == states.SCHEDULED:
        now = f"{situation.command('retry', row.id)} runs it now."
        if place.failures:
            yield sentence(f"{name} failed on attempt {row.attempts}: {first_line(row.error)}")
            yield f"Its next attempt is due {situation.at(due)}. {now}"
        else:
            yield f"{name} waits for its time: it is due {situation.at(due)}. {now}"
    elif row.wait_reason == WaitReason.DEPENDENCIES:
        needs = situation.database.read(lambda db: job_queries.needs(db, row.id))
        left = [other for other, done in needs if not done]
        yield f"{name} has waited {situation.span(row.created)} for other jobs to finish."
        if left:
            yield (
                f"{len(left):,} of {len(needs):,} are not done yet. "
                f"{situation.command('why', left[0])} explains the first."
            )
    elif row.wait_reason == WaitReason.DUPLICATE_RUNNING:
        yield f"{name} waits for the end of an earlier job with the same unique key."
    elif row.state == states.BLOCKED:
        start = f"{name} has been blocked for {situation.span(due)}"
        yield from _blocked(situation, start, row, place)
    else:
        yield f"{name} is ready, and has waited {situation.span(due)} to start."
        yield from _crowd(situation, row, place)


def _finished(situation: Situation, name: str, row: JobRow) -> Iterator[str]:
    at, error = situation.at(row.finished or 0), first_line(row.error)
    again = f"{situation.command('retry', row.id)} runs it again"
    if row.state == states.DONE:
        took = format_duration(((row.finished or 0) - (row.started or 0)) / SECOND)
        tries = f", on attempt {row.attempts}" * (row.attempts > 1)
        yield f"{name} was done {at}{tries}. It took {took}."
        if error:
            yield sentence(f"It noted: {error}")
    elif row.state == states.FAILED:
        yield sentence(
            f"{name} failed for good {at}, after {counted(row.attempts, 'attempt')}: {error}"
        )
        yield f"{situation.command('show', row.id)} has the details, and {again}."
    else:
        yield sentence(f"{name} was cancelled {at}: {error}")
        yield f"{again}."


def _running(situation: Situation, name: str, row: JobRow, place: Place) -> Iterator[str]:
    node = next((node for node in situation.nodes if node["id"] == row.owner), None)
    if node is None:
        start = "" if situation.nodes else f" {situation.command('run')} starts one."
        yield (
            f"{name} started {situation.at(row.started or 0)} on node {row.owner}, which has died "
            f"or lost the database. A live node will take the job back.{start}"
        )
        return
    ending = f"{situation.command('cancel', row.id)} ends it."
    yield (
        f"{name} has been running for {situation.span(row.started or 0)} on node {row.owner} "
        f"(PID {node['pid']} on {node['host']}). "
        + (sentence(f"It was told to end: {place.stop}") if place.stop else ending)
    )
    for last in situation.database.read(lambda db: job_queries.attempts(db, row))[-1:]:
        if last.beat:
            note = f": {last.note}" if last.note else ""
            yield sentence(f"Its last heartbeat was {situation.span(last.beat)} ago{note}")


def _blocked(situation: Situation, start: str, row: JobRow, place: Place) -> Iterator[str]:
    database = situation.database
    rules = database.read(lambda db: Catalog(database.app).start_rules(db, row.task))
    gate = (rules and rules.gate(place.options)) or Gate(row.task)
    limit, rate = gate.limit, gate.rate
    holders = database.read(lambda db: queue_queries.gate_holders(db, place.gate or 0, 1000))
    if gate.is_group:
        scope = f"the group {gate.name}"
    else:
        scope = f"{gate.name} with its key" if place.limit_key else gate.name
    if limit and len(holders) >= min(int(limit), 1000):
        named = "; ".join(
            f"job {job}, {states.NAMES[state]} for {situation.span(since)}"
            for job, state, since in holders[:_NAMED]
        )
        yield f"{start}: at most {counted(int(limit), 'job')} of {scope} may run at once."
        yield (
            f"It waits behind {named}{' and more' * (len(holders) > _NAMED)}. "
            f"{situation.command('cancel', holders[0][0])} frees a place."
        )
    elif rate and situation.nodes:
        count, _, period = rate.partition("/")
        every = format_duration(float(period.removesuffix("s")))
        yield f"{start}: {scope} may start {counted(int(count), 'job')} every {every}."
    else:
        yield f"{start}, until a node lets it through."


def _crowd(situation: Situation, row: JobRow, place: Place) -> Iterator[str]:
    database, nodes = situation.database, situation.nodes
    if ahead := database.read(lambda db: queue_queries.ahead_of(db, database.app, row.id, place)):
        yield f"It stands behind {counted(ahead, 'job')} in the queue {row.queue or 'default'}."
    if nodes and all(node["running"] >= (node["workers"] or 1) for node in nodes):
        running = counted(sum(node["running"] for node in nodes), "job")
        yield (
            f"Every worker is busy, with {running} in all. "
            f"{situation.command('jobs', '--state', 'running')} lists them."
        )
