"""Records how attempts ended: each job finishes, waits again, or is handed back unstarted.

Every write carries the claim token, so one from a node that has lost its jobs does nothing.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from fusee.model import limits, states
from fusee.model.declarations.tasks import JobRules, job_rules
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.gates import NO_KEY
from fusee.model.jobs.lanes import Lane
from fusee.model.jobs.outcome import Attempt, Claim, Outcome, Streak
from fusee.model.jobs.settle import Settled, Standing, Stop, settle
from fusee.model.states import EndReason, WaitReason
from fusee.model.text.cleaning import storable
from fusee.store.jobs import attempts as attempt_rows
from fusee.store.jobs import further_jobs, transitions
from fusee.store.jobs.change import Change
from fusee.store.jobs.claims import under_rules
from fusee.store.jobs.hooks import Admitted
from fusee.store.measures import bucket_of

BULK = 16  # a streak this long is moved as one; jobs that ran back to back then share its times
_ANY_RULES = JobRules()
_FAULTS = (kinds.FAILED, kinds.TIMEOUT, kinds.STALLED, kinds.CRASHED)

_RulesOf = dict[tuple[str, str | None], JobRules]  # by a job's task and its own options
Amend = Callable[[Settled], Standing]  # lets a run's schedule change what becomes of it


class _Running(NamedTuple):
    """What a running job's row says now. A cancel, an edit or a merge may have changed it."""

    id: int
    attempt: int
    failures: int
    crashes: int
    suspect: int
    error: str | None
    stop_reason: int | None
    stop: str | None
    created: int
    started: int
    due: int | None
    waiting_since: int | None
    expires: int | None
    gate: int | None
    checked: int | None
    lane_kind: int
    refused_by: str | None
    hosts: str | None


class _Alike(NamedTuple):
    """Successes that are counted as one. Their times are summed."""

    task: str
    queue: str
    jobs: int
    ran: int
    waited: int


def record(
    change: Change, owner: int, attempts: Sequence[Attempt], streaks: Sequence[Streak], amend: Amend
) -> list[Settled]:
    """Attempts without an outcome only bring their output and heartbeat up to date."""
    attempts = list(attempts)
    for streak in streaks:
        if len(streak.claims) < BULK:
            attempts += streak.attempts()
        else:
            _record_streak(change, owner, streak)
    if not attempts:
        return []
    where, ids = change.db.one_of("id", [attempt.claim.id for attempt in attempts])
    sql = (
        f"SELECT {', '.join(_Running._fields)} FROM fusee_job NOT INDEXED "
        f"WHERE {where} AND owner = ? FOR UPDATE"
    )
    found = change.db.query(sql, ids, owner)
    rows = {row[0]: _Running(*row) for row in found}
    attempts = [attempt for attempt in attempts if attempt.claim.id in rows]
    for attempt in attempts:
        row = rows[attempt.claim.id]
        attempt.claim.gate = row.gate
        attempt.started = attempt.started or row.started
        if attempt.outcome:
            attempt.finished = max(attempt.finished or change.now, attempt.started)
    for rule in change.rules:
        rule.on_outcomes(attempts)
    rules_of = _rules_of_unsuccessful(change, attempts)
    settled = [
        _settle(change, attempt, attempt.outcome, rows[attempt.claim.id], rules_of, amend)
        for attempt in attempts
        if attempt.outcome
    ]
    attempt_rows.save(change.db, owner, attempts)
    _count(change, settled)
    _announce_unclaimed(change, settled)
    unfinished = [one for one in settled if one.after.end_reason is None]
    _wait(change, unfinished, rows)
    _finish(change, [one for one in settled if one.after.end_reason is not None])
    # Last, so that no call is merged into a job that this batch finishes.
    _store_keys(change, [one for one in unfinished if one.outcome.kind == kinds.KEYED], rows)
    further_jobs.insert(change, settled, lambda job: rows[job].started)
    change.settled += settled
    return settled


def _record_streak(change: Change, owner: int, streak: Streak) -> None:
    """The bulk path, for jobs that have all succeeded. It reads no row."""
    claims = streak.claims
    ids = [claim.id for claim in claims]
    own: dict[str, Sequence[Any]] = {"id": ids}
    shared = {"state": states.DONE, "end_reason": int(EndReason.SUCCEEDED), "error": None}
    if streak.results:
        own["result"] = list(map(streak.results.get, ids))
    if streak.own_starts:
        own |= {"started": streak.own_starts, "finished": streak.times[1:]}
        samples = _samples_side_by_side(streak)
    else:
        started = streak.times[0]
        finished = max(started, streak.times[-1])  # The clock may have stepped back meanwhile.
        shared |= {"started": started, "finished": finished}
        samples = _samples_back_to_back(claims, started, finished)
    rows = list(zip(*own.values(), strict=True))
    if not transitions.archive(change, list(own), rows, shared, owner):
        return  # The node was taken for dead, and lost all its jobs at once.
    attempt_rows.save(change.db, owner, streak.told.values())
    for task, queue, jobs, ran, waited in samples:
        change.tallies.count(task, queue, states.DONE, jobs, ran, waited)
    transitions.announce_leave(change, under_rules(change, claims))
    for rule in change.rules:
        rule.on_finish(ids, EndReason.SUCCEEDED)


def _samples_back_to_back(claims: list[Claim], started: int, finished: int) -> Iterator[_Alike]:
    ran = (finished - started) // len(claims)
    waited = max(0, started - sum([claim.due for claim in claims]) // len(claims))
    for (task, queue), count in Counter([(claim.task, claim.queue) for claim in claims]).items():
        yield _Alike(task, queue, count, ran * count, waited * count)


def _samples_side_by_side(streak: Streak) -> Iterator[_Alike]:
    """Their times may differ widely, so only those that a histogram cannot tell apart are added."""
    groups = defaultdict(list)
    for claim, start, end in zip(streak.claims, streak.own_starts, streak.times[1:], strict=True):
        ran, waited = end - start, max(0, start - claim.due)
        groups[claim.task, claim.queue, bucket_of(ran), bucket_of(waited)].append((ran, waited))
    for (task, queue, _, _), times in groups.items():
        runs, waits = zip(*times, strict=True)
        yield _Alike(task, queue, len(times), sum(runs), sum(waits))


def _settle(
    change: Change,
    attempt: Attempt,
    outcome: Outcome,
    row: _Running,
    rules_of: _RulesOf,
    amend: Amend,
) -> Settled:
    claim = attempt.claim
    if outcome.kind == kinds.UNFIT and not (row.checked or outcome.newer_code):
        # No code is known to accept these arguments, and they do not look like a later version's.
        outcome = attempt.outcome = Outcome(kinds.ABORTED, outcome.error)
    if outcome.error:
        outcome.error = storable(outcome.error, limits.ERROR)
    before = Standing(
        states.RUNNING, claim.due, row.attempt, row.failures, row.crashes, row.suspect, row.error
    )
    if claim.resumes:
        before = replace(before, resumes=claim.resumes)
    stop = Stop(EndReason(row.stop_reason), row.stop or "") if row.stop_reason else None
    rules = _ANY_RULES if outcome.kind == kinds.DONE else rules_of[claim.task, claim.options]
    expires = None if claim.schedule else row.expires  # A run's is its stop_at, which can wait.
    after = settle(before, outcome, rules, change.now, stop=stop, expires=expires)
    if claim.keys_only and after.state == states.READY:
        after = _with_rest_of_wait(after, outcome, row, change.now)
    settled = Settled(attempt, outcome, after)
    return Settled(attempt, outcome, amend(settled)) if claim.schedule else settled


def _with_rest_of_wait(after: Standing, outcome: Outcome, row: _Running, now: int) -> Standing:
    """An ordered job goes to a worker for its key before its time has come."""
    is_early = after.due > now and row.waiting_since is not None
    if not is_early:
        return after
    after = replace(after, waiting_since=row.waiting_since)
    if outcome.kind != kinds.KEYED:
        return after
    reason = WaitReason.RETRY if after.failures else WaitReason.DELAY
    return replace(after, state=reason.state, wait_reason=reason)


def _rules_of_unsuccessful(change: Change, attempts: list[Attempt]) -> _RulesOf:
    claims = [one.claim for one in attempts if one.outcome and one.outcome.kind != kinds.DONE]
    found = {}
    for name, options in {(claim.task, claim.options) for claim in claims}:
        task = change.catalog.task(change.db, name)
        # A command that was removed meanwhile would never be run again.
        found[name, options] = job_rules(task.options if task else {"retry": 0}, options)
    return found


def _count(change: Change, settled: list[Settled]) -> None:
    for attempt, outcome, after in settled:
        claim, started, finished = attempt.claim, attempt.started or 0, attempt.finished or 0
        if after.end_reason or outcome.kind in _FAULTS:
            # The clock may have stepped back while the attempt was in a durable wait.
            ran, waited = max(0, finished - started), max(0, started - claim.due)
            change.tallies.count(claim.task, claim.queue, after.state, 1, ran, waited)
        if after.state == states.FAILED and claim.schedule is None:
            change.note_failure(claim, after.error or "")


def _announce_unclaimed(change: Change, settled: list[Settled]) -> None:
    unstarted = [one.attempt.claim for one in settled if one.outcome.kind in kinds.NOT_STARTED]
    if unstarted:
        for rule in change.rules:
            rule.on_unclaim(unstarted)


_WAITING_COLUMNS = (
    *("id", "owner", "started", "state", "wait_reason"),
    *("due", "waiting_since", "attempt", "failures", "crashes", "suspect", "error", "resumes"),
)


def _wait(change: Change, settled: list[Settled], rows: dict[int, _Running]) -> None:
    if not settled:
        return
    # Jobs that ended alike share most of their new values, which then are sent only once.
    updates = defaultdict(list)
    for attempt, outcome, after in settled:
        state, reason = after.state, after.wait_reason
        if state == states.READY and attempt.claim.gate is not None:
            state, reason = states.BLOCKED, WaitReason.GATE
        updates[outcome.kind].append(
            (
                *(attempt.claim.id, None, attempt.started, state, reason and int(reason)),
                *(after.due, after.waiting_since, after.attempt, after.failures, after.crashes),
                *(after.suspect, after.error, after.resumes),
            )
        )
    suspended = [one.attempt for one in settled if one.outcome.kind == kinds.WAITING]
    # They have started, so only a run's stop_at can still end them. They come to their gates anew.
    rows_to_clear = [
        (claim.id, None, rows[claim.id].expires if claim.schedule else None)
        for claim in (attempt.claim for attempt in suspended)
    ]
    change.db.update("fusee_job", ["id", "gate", "expires"], rows_to_clear)
    for alike in updates.values():
        change.db.update("fusee_job", _WAITING_COLUMNS, alike)
    change.readied = True
    transitions.announce_leave(change, [one.attempt.claim for one in settled])
    for rule in change.rules if suspended else ():
        rule.on_suspend(suspended)
    _set_aside_unfit(change, [one for one in settled if one.outcome.kind == kinds.UNFIT], rows)


def _set_aside_unfit(change: Change, unfit: list[Settled], rows: dict[int, _Running]) -> None:
    """Notes that this node's code has refused them, so that only other code tries them again."""
    catalog, by_lane = change.catalog, defaultdict(list)
    for claim in (one.attempt.claim for one in unfit):
        row = rows[claim.id]
        if catalog.reach is None or row.started < catalog.released:
            continue  # it was the code before a reload that refused it
        lane = Lane.of_row(row.lane_kind, claim.queue, claim.task, row.refused_by, row.hosts)
        live = {node.release for node in catalog.coverage(change.db).nodes}
        refused_by = tuple(sorted({catalog.reach.release, *live.intersection(lane.refused_by)}))
        by_lane[lane._replace(task=claim.task, refused_by=refused_by)].append(claim)
    for lane, claims in by_lane.items():
        transitions.set_aside(change, claims, lane)


def _store_keys(change: Change, keyed: list[Settled], rows: dict[int, _Running]) -> None:
    """A worker has computed what admission could not."""
    limit_keys, admitted = [], []
    for attempt, outcome, _ in keyed:
        claim, row, keys = attempt.claim, rows[attempt.claim.id], outcome.keys
        assert keys is not None
        # Where the task has no key, its other jobs have none either, and batch with this one.
        rules = change.catalog.start_rules(change.db, claim.task)
        if claim.limit_key is None and (keys.limit is not None or (rules and rules.task.keyed)):
            limit_keys.append((claim.id, NO_KEY if keys.limit is None else keys.limit))
        terms = change.catalog.terms(change.db, claim.task, claim.options)
        if terms.needs_unique_key and not claim.unique_key:
            admitted.append(Admitted(claim.id, keys, row.created, row.expires, has_follower=False))
    change.db.update("fusee_job", ["id", "limit_key"], limit_keys)
    if admitted:
        for rule in change.rules:
            rule.on_admit(admitted)
    transitions.announce_arrival(
        change, transitions.lock(change, [one.attempt.claim.id for one in keyed])
    )


_FINISHED_COLUMNS = (
    "id",
    "state",
    "end_reason",
    "attempt",
    "error",
    "started",
    "finished",
    "result",
)


def _finish(change: Change, settled: list[Settled]) -> None:
    rows = []
    by_reason: dict[EndReason, list[Claim]] = defaultdict(list)
    for attempt, outcome, after in settled:
        assert after.end_reason is not None
        rows.append(
            (
                *(attempt.claim.id, after.state, int(after.end_reason), after.attempt, after.error),
                *(attempt.started, attempt.finished, outcome.result),
            )
        )
        by_reason[after.end_reason].append(attempt.claim)
    if rows:
        transitions.archive(change, _FINISHED_COLUMNS, rows, {})
    for reason, claims in by_reason.items():
        transitions.announce_finish(change, claims, reason)
