"""Records how attempts ended. Each write carries the claim token, so a stale one does nothing."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from fusee.model import keys, limits, states
from fusee.model import outcome as kinds
from fusee.model.outcome import Attempt, Beat, Claim, Outcome, Streak
from fusee.model.settle import Settled, Standing, settle
from fusee.model.tasks import JobRules, job_rules
from fusee.model.text import storable
from fusee.store.change import Change
from fusee.store.jobs import archive, links, twins
from fusee.store.schedules import schedule_runs

BULK = 16  # a longer streak is moved as one, and its jobs share its start and end times
_ANY_RULES = JobRules()
_NO_BEAT = (None, None, None, None)
_SILENT = (kinds.DONE, kinds.AGAIN, kinds.RETURNED, kinds.KEYED)  # need no attempt row
_FAULTS = (kinds.FAILED, kinds.TIMEOUT, kinds.STALLED, kinds.CRASHED)
_WAITING_COLUMNS = ["id", *Standing._fields, "owner", "started"]
_FINISHED_COLUMNS = ["id", "state", "attempt", "error", "started", "finished", "result"]
_ATTEMPT_COLUMNS = [
    *("job", "number", "owner", "started", "finished", "outcome", "error", "exit_code", "output"),
    *Beat.__struct_fields__[1:],
    "beat",
]


def record(
    change: Change, owner: int, attempts: Sequence[Attempt], streaks: Sequence[Streak] = ()
) -> list[Settled]:
    """Attempts without an outcome only bring their output and heartbeat up to date."""
    attempts = list(attempts)
    schedules = schedule_runs.lock(change, [a.claim.schedule for a in attempts if a.outcome])
    for streak in streaks:
        if len(streak.claims) < BULK:
            attempts += streak.attempts()
        else:
            _record_streak(change, owner, streak)
    if not attempts:
        return []
    sql = (
        "SELECT id, attempt, failures, crashes, suspect, error, stop, started, gate, unique_key "
        "FROM fusee_job NOT INDEXED WHERE id IN ? AND owner = ? FOR UPDATE"
    )
    rows = {row[0]: row for row in change.db.query(sql, [a.claim.id for a in attempts], owner)}
    attempts = [attempt for attempt in attempts if attempt.claim.id in rows]
    settled = []
    for attempt in attempts:
        claim, outcome = attempt.claim, attempt.outcome
        _, number, failures, crashes, suspect, error, stop, started, *now_has = rows[claim.id]
        attempt.started = attempt.started or started
        if outcome is None:
            continue
        attempt.finished = attempt.finished or change.now
        if outcome.error:
            outcome.error = storable(outcome.error, limits.ERROR)
        before = Standing(states.RUNNING, claim.due, number, failures, crashes, suspect, error)
        own = _ANY_RULES if outcome.kind == kinds.DONE else _rules(change, claim)
        after = settle(before, outcome, own, change.now, stop=stop, expires=claim.expires)
        if claim.schedule in schedules:
            after = schedules[claim.schedule].observe(change, attempt, outcome, after)
        claim.gate, claim.unique_key = now_has  # an edit or a cancel may have changed them
        if outcome.kind == kinds.KEYED and after.state == states.READY:
            after = _set_keys(change, attempt, outcome, after)
        settled.append(Settled(attempt, outcome, after))
    _write_attempts(change, owner, attempts)
    _write_jobs(change, owner, settled)
    schedule_runs.save(change, schedules.values())
    change.settled += settled
    return settled


def _rules(change: Change, claim: Claim) -> JobRules:
    task = change.task(claim.task)  # one that was removed meanwhile would never be retried
    return job_rules(task.options if task else {"retry": 0}, claim.options)


def _record_streak(change: Change, owner: int, streak: Streak) -> None:
    claims, started, finished = streak.claims, streak.times[0], streak.times[-1]
    ids = [claim.id for claim in claims]
    rows: list[tuple[Any, ...]]
    columns, rows = ["id"], list(zip(ids))
    if streak.results:
        columns, rows = ["id", "result"], list(zip(ids, map(streak.results.get, ids), strict=True))
    ending = {"state": states.DONE, "started": started, "finished": finished, "error": None}
    if not archive.move(change, rows, columns, owner, **ending):
        return
    _write_attempts(change, owner, list(streak.told.values()))
    ran = (finished - started) // len(ids)
    waited = max(0, started - sum([claim.due for claim in claims]) // len(ids))
    for (task, queue), count in Counter([(claim.task, claim.queue) for claim in claims]).items():
        change.count(task, queue, states.DONE, count, ran * count, waited * count)
    if keyed := [claim for claim in claims if claim.gate or claim.unique_key]:
        change.gates.update([claim.gate for claim in keyed if claim.gate])
        twins.wake(change, keyed)
    sql = "SELECT 1 FROM fusee_link INDEXED BY fusee_link_needs WHERE needs BETWEEN ? AND ? LIMIT 1"
    if change.db.query(sql, min(ids), max(ids)):
        links.follow(change, ids, states.DONE)


def _set_keys(change: Change, attempt: Attempt, outcome: Outcome, after: Standing) -> Standing:
    job, key = attempt.claim.id, attempt.claim.unique_key or outcome.unique_key
    if key and (twin := twins.holders(change, [key], lock=True).get(key, job)) != job:
        links.hand_over(change, {job: twin})
        return after._replace(state=states.CANCELLED, error=twins.duplicate_of(twin))
    change.db.update("fusee_job", ["id", "gate", "unique_key"], [(job, outcome.gate, key)])
    return after


def _write_attempts(change: Change, owner: int, attempts: list[Attempt]) -> None:
    rows: dict[int, tuple[Any, ...]] = {}
    for attempt in attempts:
        claim, outcome, beat = attempt.claim, attempt.outcome, attempt.beat
        if outcome is None:
            told: tuple[Any, ...] = (None, None, None)
        elif outcome.kind in _SILENT and not (
            beat or attempt.output or outcome.exit_code is not None
        ):
            continue
        else:
            told = (outcome.kind, outcome.error, outcome.exit_code)
        pulse = (beat.note, beat.done, beat.total, beat.at) if beat else _NO_BEAT
        times = (attempt.started, attempt.finished)
        rows[claim.id] = (claim.id, claim.attempt, owner, *times, *told, attempt.output, *pulse)
        if outcome and claim.attempt > limits.ATTEMPTS:
            sql = "DELETE FROM fusee_attempt WHERE job = ? AND number <= ?"
            change.db.execute(sql, claim.id, claim.attempt - limits.ATTEMPTS)
    change.db.upsert("fusee_attempt", *_filled(_ATTEMPT_COLUMNS, list(rows.values())))


def _filled(names: list[str], rows: list[tuple[Any, ...]]) -> tuple[list[str], list[Any]]:
    """Without the columns that are empty in every row, which is most of the cost of a row."""
    columns = zip(names, zip(*rows, strict=True), strict=False)
    kept = {name: values for name, values in columns if values.count(None) < len(rows)}
    return list(kept), list(zip(*kept.values(), strict=True))


def _write_jobs(change: Change, owner: int, settled: list[Settled]) -> None:
    waiting: list[tuple[Any, ...]] = []
    over: list[tuple[Any, ...]] = []
    finished: dict[int, list[int]] = {}
    for attempt, outcome, after in settled:
        claim, started, ended = attempt.claim, attempt.started or 0, attempt.finished or 0
        gate = outcome.gate if outcome.kind == kinds.KEYED else claim.gate
        if gate:
            change.gates.add(gate)
        if after.state in states.FINISHED:
            ending = (after.state, after.attempt, after.error, started, ended, outcome.result)
            over.append((claim.id, *ending))
            finished.setdefault(after.state, []).append(claim.id)
            if after.state == states.FAILED and claim.schedule is None:
                change.failures[claim.task] = claim.id, after.error or ""
        else:
            if after.state == states.READY and gate and gate != keys.UNKEYED:
                after = after._replace(state=states.BLOCKED)
            waiting.append((claim.id, *after, None, started))
            change.readied = True
        if after.state in states.FINISHED or outcome.kind in _FAULTS:
            ran, waited = max(0, ended - started), max(0, started - claim.due)
            change.count(claim.task, claim.queue, after.state, 1, ran, waited)
    change.db.update("fusee_job", _WAITING_COLUMNS, waiting)
    if over:
        archive.move(change, over, _FINISHED_COLUMNS)
    for state, jobs in finished.items():
        links.follow(change, jobs, state)
    twins.wake(change, (one.attempt.claim for one in settled))
