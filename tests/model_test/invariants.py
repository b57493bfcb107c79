"""Holds the store against the reference: after each transaction, and when the nodes are at rest."""

import json
from collections import Counter
from math import inf
from typing import NamedTuple

from fusee.model import states
from fusee.model.calls.masks import mask_of
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import with_followers
from fusee.model.states import MOVES, EndReason, Transition, WaitReason
from model_test import program
from model_test.reference import SECOND

_HANDED_OVER = (EndReason.MERGED, EndReason.DUPLICATE, EndReason.REPLACED, EndReason.DEBOUNCED)


class Broken(AssertionError):
    def __init__(self, promise, details):
        super().__init__(f"{promise}: {', '.join(map(str, details))}")
        self.promise = promise


def require(holds, promise, *details):
    if not holds:
        raise Broken(promise, details)


class Row(NamedTuple):
    """What the store shows of a job."""

    id: int
    task: str
    state: int
    is_admitted: bool
    unique_key: str | None
    schedule: int | None
    created: int
    due: int | None
    attempt: int
    owner: int | None
    has_key: bool
    wait_reason: WaitReason | None
    end_reason: EndReason | None
    replaced_by: int | None
    finished: int | None


class Transaction(NamedTuple):
    before: dict  # rows by id
    after: dict
    moves: tuple[Transition, ...]  # what it may do to any job, in this order
    reported: dict  # by job, the outcome that it records
    node: object = None  # if it is a node's turn
    claims: tuple = ()


def follow(reference, change):
    """Judges all that one transaction did, in the order of a turn, and tells the reference."""
    _check_moves(change)
    _follow_outcomes(reference, change)
    _follow_schedules(reference, change)
    if change.node:
        overdue = [job for job in reference.unfinished() if job.stops_at <= reference.now]
        reference.tell_to_end(overdue, EndReason.STOPPED)
    _follow_duplicates(reference, change)
    _follow_endings(reference, change)
    _follow_revivals(reference, change)
    _follow_claims(reference, change)
    _follow_pruning(reference, change)
    _check_rows(reference, change.after)


def _check_moves(change):
    claimed = {claim.id for claim in with_followers(list(change.claims))}
    for job in change.before.keys() | change.after.keys():
        moves = list(change.moves)
        if outcome := change.reported.get(job):
            is_unclaimed = outcome.kind in kinds.NOT_STARTED
            moves[:0] = [Transition.FINISH, Transition.UNCLAIM if is_unclaimed else Transition.WAIT]
        if job in claimed:
            moves.append(Transition.CLAIM)
        old, new = (
            rows[job].state if job in rows else None for rows in (change.before, change.after)
        )
        reachable = {old}
        for move in moves if old != new else ():
            if reachable.intersection(MOVES[move].sources or [None]):
                reachable.update(MOVES[move].targets or [None])
        require(new in reachable, "allowed move", job, old, new, moves)


def _follow_outcomes(reference, change):
    if change.node:
        for job in reference.jobs.values():
            job.is_unseen = False
    last_runs = {}
    for job_id, outcome in change.reported.items():
        job = reference.jobs[job_id]
        reference.attempt_ended(job, outcome)
        goes_on = outcome.kind == kinds.WAITING and not job.stop
        if (
            job.slot is not None
            and outcome.kind not in (kinds.RETURNED, kinds.SKIPPED)
            and not goes_on
        ):
            last_runs.setdefault(job.task, set()).add(job_id)
    for name, runs in last_runs.items():
        reference.schedules[name].last_runs = runs
        if any(change.after[run].state == states.FAILED for run in runs):
            reference.run_failed(name)


def _follow_schedules(reference, change):
    made = [row for row in change.after.values() if row.id not in reference.jobs]
    for row in made:
        require(change.node and row.schedule, "no job from nowhere", row)
    if not change.node:
        return
    for name, schedule in reference.schedules.items():
        options, owed = reference.task_options(name), reference.owed_time(name)
        runs = [row for row in made if row.task == name]
        if not reference.would_fire(change.node, name):
            require(not runs, "hosts and maintenance", change.node, *runs)
            continue
        if owed and reference.now - owed <= (options.get("max_late") or inf) * SECOND:
            sharing = [
                other
                for other in reference.schedules
                if other == name
                or (options.get("group") and reference.task_options(other).get("group"))
            ]
            rows = [*change.before.values(), *made]
            is_busy = any(row.task in sharing and not row.end_reason for row in rows)
            may_skip = is_busy and options["overlap"] in ("skip", "wait")
            require(runs or may_skip, "a due time makes a run", name, owed)
        for row in runs:
            _check_run(reference, change, row)
            reference.add_run(row.id, name, row.created, by_hand=False)
        if schedule.is_active:
            schedule.since = max(schedule.since, reference.now)


def _check_run(reference, change, row):
    name, slot = row.task, row.created
    schedule, overlap = reference.schedules[name], reference.task_options(name)["overlap"]
    require(schedule.is_active, "a switch stands", row, schedule)
    is_its_time = next(reference.times_after(name, slot - 1)) == slot
    require(is_its_time and schedule.served < slot <= reference.now, "one run a time", row)
    earlier = [run for run in reference.runs_of(name) if not change.after[run.id].end_reason]
    if overlap == "wait":
        earlier = [run for run in earlier if not (run.claim or run.resumes)]
    require(overlap in ("allow", "replace") or not earlier, "overlap", row, *earlier)


def _follow_duplicates(reference, change):
    jobs = [(job, change.after[job.id]) for job in reference.unfinished() if job.id in change.after]
    for job, row in jobs:
        if row.is_admitted and row.unique_key and not (job.has_key or row.end_reason):
            for other in reference.duplicates_of(job):
                is_alive = not change.after[other.id].end_reason and job.expires > reference.now
                is_extra = is_alive and reference.must_stand_for(other, job)
                require(not is_extra, "a duplicate is merged", job, other)
                other.takes_calls &= not other.has_key
            job.has_key = True
    for job, row in jobs:
        if row.end_reason in (EndReason.MERGED, EndReason.DUPLICATE, EndReason.DEBOUNCED):
            merge(reference, reference.jobs[row.replaced_by], job)
    for job, row in jobs:
        if row.end_reason is EndReason.REPLACED:
            heir = reference.jobs[row.replaced_by]
            is_true = heir in reference.duplicates_of(job) and not (
                job.claim or heir.claim or job.has_steps
            )
            require(is_true, "true end reason", row, job, heir)
            heir.expires = max(heir.expires, job.expires)


def merge(reference, holder, job):
    if reference.option(job, "debounce"):
        require(reference.may_debounce(holder, job), "a debounced call is not lost", job, holder)
        reference.debounce(holder, job)
        return
    require(reference.may_stand_for(holder, job), "a merge loses no work", job, holder)
    reference.merge(holder, job)


def _follow_endings(reference, change):
    rows = [change.after[job.id] for job in reference.unfinished() if job.id in change.after]
    ended = [row for row in rows if row.end_reason]
    for row in ended:
        reference.end(reference.jobs[row.id], row.end_reason, row.replaced_by)
    reference.update_needs()
    for row in ended:
        job = reference.jobs[row.id]
        is_true = row.end_reason in _HANDED_OVER or row.end_reason in reference.true_endings(job)
        require(is_true, "true end reason", row, job)
    for job in reference.unfinished():
        require(job.claim or not (job.verdicts or job.stop), "a job that must end does", job)


def _follow_revivals(reference, change):
    revived = [
        job
        for job in reference.jobs.values()
        if job.ending and job.id in change.after and not change.after[job.id].end_reason
    ]
    for job in revived:
        require(job.ending is EndReason.DEPENDENCY_FAILED, "a finished job stays so", job)
        reference.revive(job, keep_time=True)
    for job in revived:
        require(not reference.has_broken_need(job), "dependency order", job)
    if revived:
        reference.update_needs()


def _follow_claims(reference, change):
    for leader in change.claims:
        batch = [reference.jobs[claim.id] for claim in leader.with_followers()]
        is_alike = all(reference.batch_of(job) == reference.batch_of(batch[0]) for job in batch)
        require(is_alike and len(batch) <= reference.option(batch[0], "size", 1), "batch", *batch)
    for claim, leader in [(one, lead) for lead in change.claims for one in lead.with_followers()]:
        job, start_by, follows = (
            reference.jobs[claim.id],
            leader.start_by or inf,
            claim is not leader,
        )
        require(not (job.claim or job.ending), "never twice at a time", job)
        require(
            reference.would_take(change.node, job), "queues, hosts and pauses", job, change.node
        )
        meta = json.loads(claim.meta or "null")
        require(meta == job.call.options.get("meta"), "meta travels with its job", job, claim)
        is_masked = mask_of(None, claim.options).covers("n")
        require(is_masked or "secret" not in job.call.options, "a secret stays one", job, claim)
        if not claim.keys_only:
            for rule in reference.broken_start_rules(job, start_by):
                require(follows and rule in ("limit", "rate", "resource"), rule, job, claim)
            require(job.has_key or not reference.identity(job), "uniqueness", job)
            if not program.is_batch(job.task):  # a batch takes items from all over its lane
                _check_order(reference, change, job)
            _check_turns(reference, change, job)
            if "version" in job.call.arguments:
                is_latest = json.loads(claim.args) == job.call.arguments
                require(is_latest, "the last arguments win", job, claim)
        reference.start(job, change.node, start_by, keys_only=claim.keys_only, follows=follows)


def _check_order(reference, change, job):
    """Within a queue, higher runs first and then oldest first."""

    def line(one):
        """Runs, commands and functions each have room of their own. So has what a node refused."""
        is_everywhere = all(one.task in release for release in program.RELEASES.values())
        if not is_everywhere or "width" in one.call.arguments:
            return one.id
        kind = one.slot is None, reference.option(one, "command")
        return reference.queue_of(one), reference.option(one, "hosts"), kind

    def place(one):
        return -reference.option(one, "priority", 0), one.id

    for other in reference.unfinished():
        rows = change.before.get(other.id), change.after[other.id]
        if all(row and row.is_admitted and row.state == states.READY for row in rows):
            is_ahead = place(other) < place(job)
            if reference.option(other, "fair") or reference.option(job, "fair"):
                is_ahead = place(other)[0] < place(job)[0]
            is_overtaken = line(other) == line(job) and is_ahead
            # A limited job that was paused has lost its place, and takes a turn to get one again.
            is_held = reference.gate_of(other) or reference.resources_of(other)
            is_held = is_held or reference.option(other, "ordered") or program.is_batch(other.task)
            require(not is_overtaken or is_held, "priority", job, other)


def _check_turns(reference, change, job):
    """A key's only job does not wait behind another key's backlog."""
    jobs = [other for other in reference.jobs.values() if other.task == job.task]
    is_only_fair = all(other.call.options.keys() <= {"priority"} for other in jobs)
    if job.task != "tenants" or job.has_started or not is_only_fair:
        return
    key = reference.key_of(job)
    firsts = {reference.key_of(other): other for other in reversed(jobs)}
    for other in [other for own, other in firsts.items() if own != key]:
        row = change.before.get(other.id)
        is_waiting = row and row.state == states.READY and row.is_admitted and row.has_key
        is_later = other.id > job.id and other.call.options == job.call.options
        if is_waiting and is_later and not other.has_started:
            other.overtaken_by[key] += 1
            require(other.overtaken_by[key] <= 1, "keys take turns", job, other)


def _follow_pruning(reference, change):
    for job in reference.jobs.values():
        if not job.is_pruned and job.id not in change.after:
            require(job.ending and job.id in change.before, "nothing is lost", job)
            job.is_pruned = True
            needing = [other for other in reference.unfinished() if job.id in other.needs]
            require(not needing, "inputs are kept", job, *needing)
    for name, schedule in reference.schedules.items():
        is_kept = not schedule.last_runs or schedule.last_runs & change.after.keys()
        require(is_kept, "the last run is kept", name)


def _check_rows(reference, rows):
    for row in rows.values():
        job = reference.jobs[row.id]
        require((row.end_reason, row.attempt) == (job.ending, job.attempts), "history", row, job)
        if not row.end_reason:
            require(row.owner == (job.claim and job.claim.node), "one owner", row, job)


def check_pruned(reference, before, after, oldest_kept):
    """Only old jobs go, and all of them but those that are spared."""
    for job in before.keys() - after.keys():
        require(before[job].finished < oldest_kept, "only old history is pruned", before[job])
    old = {row.id for row in before.values() if row.end_reason and row.finished < oldest_kept}
    for job in old:  # an old job no longer keeps its inputs, so a retry runs it without them
        reference.jobs[job].needs = []
    spared = {need for job in reference.jobs.values() for need in job.needs}
    spared.update(
        job.id for job in reference.jobs.values() if job.holds_order or job.may_hold_order
    )
    spared.update(*(schedule.last_runs for schedule in reference.schedules.values()))
    require(old & after.keys() <= spared, "old history is pruned", (old & after.keys()) - spared)


def check_tallies(reference, rows, kept, totals):
    in_history = Counter(row.state for row in rows.values() if row.end_reason)
    require(Counter(kept) == in_history, "tallies", kept, in_history)
    require(Counter(totals) == reference.endings, "tallies", totals, reference.endings)


def check_switches(reference, schedule_rows):
    for name, schedule in reference.schedules.items():
        row = schedule_rows[name]
        stored = row.switch, bool(row.halted), row.next_run is not None
        expected = schedule.switch, schedule.is_halted, schedule.is_active
        require(stored == expected, "a switch stands", name, stored, schedule)


def check_at_rest(reference, rows, with_room):
    """No live node has anything left to do. Those in `with_room` would take another job."""
    jobs = {job: rows[job.id] for job in reference.unfinished() if not job.claim}
    bursts = Counter(
        (job.task, reference.key_of(job))
        for job, row in jobs.items()
        if row.wait_reason is WaitReason.DEBOUNCE and not job.has_seen_step_back
    )
    require(max(bursts.values(), default=1) == 1, "calls are debounced", bursts)
    for job, row in jobs.items():
        if row.wait_reason:
            is_true = reference.is_true_wait(job, row.wait_reason, jobs)
            require(is_true, "true wait reason", row, job)
        elif row.is_admitted:
            is_due = job.due <= reference.now or not row.has_key  # a worker may have to compute it
            require(job.is_released and is_due, "true wait reason", row, job)
            is_wanted = any(reference.would_take(node, job) for node in with_room)
            require(not is_wanted, "a job that could start does", row, job)
        else:
            is_known = any(reference.knows(node, job) for node in reference.nodes)
            require(not is_known, "a job that could start does", row, job)
        if row.is_admitted:  # until then, a row from SQL has its expiry only as text
            require(job.expires > reference.now, "a job that must end does", row, job)
    for job in reference.jobs.values():
        if job.ending is EndReason.DEPENDENCY_FAILED and job.needs:
            require(reference.has_broken_need(job), "a workflow resumes", job)
    for name in reference.schedules:
        if any(reference.would_fire(node, name) for node in reference.nodes):
            require(reference.owed_time(name) is None, "a due time makes a run", name)
