"""Opens a job's waits, suspends the job, and releases it once one of them has ended."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from fusee.model.jobs.outcome import Attempt, Claim
from fusee.model.jobs.steps import WAIT_REASONS, StepKind, StepRow, StepStatus, StoredStep
from fusee.model.nodes.messages import OpenWait
from fusee.model.states import WaitReason
from fusee.store.catalog import canonical
from fusee.store.db.schema import TIMEOUTS
from fusee.store.jobs import gate_lines, transitions
from fusee.store.jobs.change import BATCH, Change
from fusee.store.jobs.durable import children, signals, steps

_ONLY_ITS_GROUP = 0  # stands for the gate of a waiting run that keeps no place but its group's


def find(change: Change, job: int, wait: OpenWait) -> StepRow | None:
    return next(iter(steps.select(change.db, "job = ? AND name_key = ?", job, wait.key)), None)


def open_new(change: Change, job: int, wait: OpenWait, child_ids: list[int]) -> StoredStep:
    step = StepRow(
        *(job, wait.key, int(wait.kind), int(StepStatus.WAITING)),
        *(wait.place, change.now, wait.name),
        due=_due(change, wait),
        duration=wait.duration,
        awaits=canonical(wait.signals or child_ids),
    )
    steps.add(change.db, step)
    return step.stored if child_ids else _end_or_listen(change, step)


def open_again(change: Change, step: StepRow, wait: OpenWait) -> StoredStep:
    """A replay has come to a wait that it had begun. That keeps its time and its children."""
    if step.stored.is_replayed:
        return step.stored
    if step.status == StepStatus.FATAL:
        if step.kind == StepKind.CHILDREN:
            children.retry_failed(change, step)
        step = step._replace(started=change.now, due=_due(change, wait), duration=wait.duration)
    if step.status != StepStatus.WAITING:
        step = step._replace(status=StepStatus.WAITING, finished=None, error=None)
        steps.save(change.db, step)
    return _end_or_listen(change, step)


def _due(change: Change, wait: OpenWait) -> int | None:
    return wait.until if wait.duration is None else change.now + wait.duration


def _end_or_listen(change: Change, step: StepRow) -> StoredStep:
    if ended := _try_to_end(change, step):
        return ended.stored
    if step.kind == StepKind.SIGNAL:
        signals.listen(change, step.job, step.awaited)
    return step.stored


def _try_to_end(change: Change, step: StepRow) -> StepRow | None:
    is_due = step.due is not None and step.due <= change.now
    if step.kind == StepKind.CHILDREN:
        ended = children.ending(change, step)
    elif step.kind == StepKind.SIGNAL:
        ended = _signal_ending(change, step, is_due=is_due)
    else:
        ended = step._replace(status=StepStatus.DONE) if is_due else None
    if ended:
        steps.save(change.db, ended._replace(finished=change.now))
    return ended


def _signal_ending(change: Change, step: StepRow, *, is_due: bool) -> StepRow | None:
    if signal := signals.next_for(change, step):
        if signal.newest_job is None:
            return None
        result = f"[{canonical(signal.name)},{signal.value}]"
        return step._replace(status=StepStatus.DONE, signal_id=signal.id, result=result)
    if is_due:
        names = " or ".join(map(repr, step.awaited))
        return step._replace(status=StepStatus.FAILED, error=f"No signal {names} came in time.")
    return None


def suspend(change: Change, attempts: Sequence[Attempt]) -> None:
    """The jobs wait now. This sets their times, and releases those whose wait is over already."""
    db, by_job = change.db, defaultdict(list)
    outcomes = {one.claim.id: one.outcome for one in attempts if one.outcome}
    for step in steps.waiting(db, list(outcomes)):
        if step.name_key in (outcomes[step.job].waits or ()):
            by_job[step.job].append(step)
        else:
            steps.set_status(db, step.job, step.name_key, StepStatus.DROPPED)
    sleepers, rows = [], []
    for claim in (attempt.claim for attempt in attempts):
        first, timeout = _first_due(by_job[claim.id]), None
        if first and outcomes[claim.id].wait_reason is WaitReason.SLEEP:
            sleepers.append((claim.id, first.due, None if first.duration is None else change.now))
        elif first:
            timeout = first.due
        gate = claim.gate if _keeps_its_place(change, claim) else None
        if gate is None and change.catalog.terms(db, claim.task, claim.options).group:
            gate = _ONLY_ITS_GROUP
        if timeout or gate is not None:
            rows.append((claim.id, change.app, timeout, gate))
    db.update("fusee_job", ["id", "due", "waiting_since"], sleepers)
    db.insert("fusee_wait", ["job", "app", "due", "gate"], rows)
    gate_lines.keep_at_front(db, [job for job, _, _, gate in rows if gate])
    over = {job for job in outcomes if not by_job[job] or _any_ends(change, by_job[job])}
    _release(change, transitions.lock(change, list(over)))


def _first_due(waits: Iterable[StepRow]) -> StepRow | None:
    timed = [step for step in waits if step.due is not None]
    return min(timed, key=lambda step: step.due or 0, default=None)


def _keeps_its_place(change: Change, claim: Claim) -> bool:
    """A waiting job has no place under a limit. But it is still a run, which no other overlaps."""
    if (task := change.catalog.known.get(claim.task)) and task.pipeline:
        return True  # It does all its work while it waits.
    rules = change.catalog.start_rules(change.db, claim.task)
    return bool(rules and rules.plan and rules.plan.options.get("overlap") != "allow")


def _any_ends(change: Change, waits: list[StepRow]) -> bool:
    ended = [step for step in waits if _try_to_end(change, step)]
    return bool(ended)


def review(change: Change, ids: Iterable[int]) -> None:
    """A job that is not waiting is passed over: it looks for itself when it comes to its wait."""
    locked = transitions.lock(change, sorted(set(ids)))
    jobs = [job for job in locked if job.wait_reason in WAIT_REASONS]
    by_job = defaultdict(list)
    for step in steps.waiting(change.db, [job.id for job in jobs]):
        by_job[step.job].append(step)
    _release(change, [job for job in jobs if _any_ends(change, by_job[job.id])])


def wake(change: Change, job: int) -> None:
    """Has a waiting job look at its waits again, although none has ended."""
    locked = transitions.lock(change, [job])
    _release(change, [one for one in locked if one.wait_reason in WAIT_REASONS])


def rewind(change: Change, after: int, last: int | None, future: int) -> None:
    """In this range of jobs, begins again the timeouts that seem to have begun in the future."""
    db = change.db
    sql = "SELECT job FROM fusee_wait WHERE job > ? AND job <= ? AND app = ? AND due IS NOT NULL"
    ids = db.column(sql, after, last or transitions.newest_id(db), change.app)
    by_job = defaultdict(list)
    for step in steps.waiting(db, [job.id for job in transitions.lock(change, ids)]):
        if step.duration is not None and step.started > future:
            step = step._replace(started=change.now, due=change.now + step.duration)
            steps.save(db, step)
        by_job[step.job].append(step)
    for first in filter(None, map(_first_due, by_job.values())):
        db.send("UPDATE fusee_wait SET due = ? WHERE job = ?", first.due, first.job)


def _release(change: Change, jobs: list[transitions.Locked]) -> None:
    if jobs:
        change.db.update("fusee_job", ["id", "due"], [(job.id, change.now) for job in jobs])
        forget(change, [job.id for job in jobs])
        # The wait has been dealt with here, so the rules are told of a job that has none.
        transitions.release(change, [job._replace(wait_reason=None) for job in jobs])


def end_sleeps(change: Change, ids: list[int]) -> None:
    """Their time or a person has released these sleeping jobs, which ends a sleep of each."""
    by_job = defaultdict(list)
    for step in steps.waiting(change.db, ids):
        by_job[step.job].append(step)
    for first in filter(None, map(_first_due, by_job.values())):
        steps.save(change.db, first._replace(status=StepStatus.DONE, finished=change.now))
    forget(change, ids)


def skip_first_sleep(change: Change) -> int | None:
    """For tests: ends the sleep that would end first, and returns its job."""
    sleeps = steps.select(
        change.db,
        f"kind = {StepKind.SLEEP:d} AND status = {StepStatus.WAITING:d} AND job IN "
        "(SELECT id FROM fusee_job WHERE app = ? AND wait_reason IN ?)",
        *(change.app, list(map(int, WAIT_REASONS))),
    )
    if (first := _first_due(sleeps)) is None:
        return None
    steps.save(change.db, first._replace(due=change.now))
    review(change, [first.job])
    return first.job


def forget(change: Change, ids: list[int]) -> None:
    """The jobs wait no longer. A replay registers anew the waits that it still has."""
    change.db.delete("fusee_wait", "job", ids)
    change.db.delete("fusee_listener", "job", ids, index="fusee_listener_job")


def kept_gates(change: Change, ids: list[int]) -> list[int]:
    return change.db.column("SELECT gate FROM fusee_wait WHERE job IN ? AND gate > 0", ids)


def deliver_signals(change: Change) -> None:
    review(change, signals.take_listeners(change))


def time_out(change: Change) -> None:
    sql = f"SELECT job FROM fusee_wait {TIMEOUTS} AND due <= ? ORDER BY due LIMIT {BATCH}"
    review(change, change.db.column(sql, change.app, change.now))
