"""The moves of jobs that are not running. Each takes a batch, and tells every rule.

A job's other moves are in insert.py, admission.py, claims.py and outcomes.py. `states.MOVES` lists
them all.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from fusee.model import limits, states
from fusee.model.jobs.lanes import Lane, LaneFacts, LaneKind
from fusee.model.states import BLOCKED, READY, SCHEDULED, EndReason, Transition, WaitReason
from fusee.model.text.cleaning import storable
from fusee.store.catalog import canonical
from fusee.store.db.dialects.base import Session
from fusee.store.db.dialects.rows import Row
from fusee.store.db.schema import in_state
from fusee.store.jobs.change import BATCH, Change
from fusee.store.jobs.hooks import Ending, Job
from fusee.store.todo import Todo, TodoKind


class Locked(NamedTuple):
    """An unfinished job whose row this transaction has locked."""

    id: int
    task: str
    queue: str | None
    options: str | None
    gate: int | None
    limit_key: int | None
    unique_key: str | None
    parent: int | None
    state: int
    wait_reason: int | None
    lane_kind: int
    refused_by: str | None
    hosts: str | None
    priority: int | None

    @property
    def lane_facts(self) -> LaneFacts:
        return self.lane_kind, self.queue, self.task, self.refused_by, self.hosts

    @property
    def lane(self) -> Lane:
        return Lane.of_row(*self.lane_facts)

    @property
    def waits_for_room(self) -> bool:
        """It lacks only a worker, or room under a limit."""
        is_held = self.wait_reason in (WaitReason.GATE, WaitReason.RESOURCE)
        return self.lane_kind != LaneKind.NEW and (self.state == READY or is_held)


_SEARCHED = 25 * BATCH
_LOCKED = f"SELECT {', '.join(Locked._fields)} FROM fusee_job"
_GATED_STATE = f"CASE WHEN gate IS NULL THEN {READY} ELSE {BLOCKED} END"
_GATED_REASON = f"CASE WHEN gate IS NULL THEN NULL ELSE {WaitReason.GATE:d} END"


def select(change: Change, rest: str, *values: object) -> list[Locked]:
    """`rest` is the query past its table."""
    return list(map(Locked._make, change.db.query(f"{_LOCKED} {rest}", *values)))


def lock(change: Change, ids: list[int], to: Transition | None = None) -> list[Locked]:
    """Those of the jobs that are unfinished; with `to`, only those that may make that move."""
    if not ids:
        return []
    where, value = change.db.one_of("id", ids)
    rest = f"NOT INDEXED WHERE {where} AND app = ? ORDER BY id FOR UPDATE"
    jobs = select(change, rest, value, change.app)
    return [job for job in jobs if to is None or job.state in to.sources]


def try_lock(change: Change, ids: list[int]) -> list[Locked]:
    """The same, without those that another transaction is changing."""
    rest = "NOT INDEXED WHERE id IN ? FOR UPDATE SKIP LOCKED"
    return select(change, rest, ids) if ids else []


def peek(change: Change, ids: list[int]) -> list[Locked]:
    """The same without the locks, to find out which jobs are worth locking."""
    return select(change, "NOT INDEXED WHERE id IN ?", ids) if ids else []


def newest_id(db: Session) -> int:
    """The highest id of an unfinished job, or 0."""
    return int(db.value("SELECT max(id) FROM fusee_job") or 0)


def review_of(change: Change, tasks: Collection[str]) -> list[Todo]:
    """The todo that has the rules look again at all the jobs that these tasks have now."""
    last = newest_id(change.db)
    return [Todo(TodoKind.REVIEW_JOBS, last, message=canonical(sorted(tasks)))] if last else []


def next_of_tasks(change: Change, tasks: list[str], todo: Todo) -> list[int]:
    """A batch of these tasks' jobs, by id from where the todo has got to. It leaves the next todo.

    No index finds a task's jobs, so one transaction looks through only so many rows.
    """
    db = change.db
    first = db.value("SELECT min(id) FROM fusee_job WHERE id > ?", todo.reached)
    if first is None:
        return []
    last = min(first + _SEARCHED, todo.subject)
    sql = "SELECT id FROM fusee_job NOT INDEXED WHERE id >= ? AND id <= ? AND task IN ? ORDER BY id"
    ids = db.column(f"{sql} LIMIT {BATCH}", first, last, tasks)
    reached = ids[-1] if len(ids) == BATCH else last
    if reached < todo.subject:
        change.todos.append(todo._replace(reached=reached))
    return ids


def release(change: Change, jobs: Sequence[Job]) -> None:
    """Ends the jobs' wait. Each becomes ready, or goes on to wait at its gate."""
    if jobs:
        where, ids = change.db.one_of("id", [job.id for job in jobs])
        change.db.send(
            f"UPDATE fusee_job NOT INDEXED SET state = {_GATED_STATE}, "
            f"wait_reason = {_GATED_REASON}, waiting_since = NULL WHERE {where}",
            ids,
        )
        announce_release(change, jobs)


def release_when_due(change: Change, jobs: Sequence[Job]) -> None:
    """The same for jobs that may have a time of their own, which they then go on to wait for."""
    if jobs:
        now = change.now
        # MySQL's assignments see the earlier ones, so `due` comes last.
        change.db.send(
            "UPDATE fusee_job NOT INDEXED SET "
            f"state = CASE WHEN due > ? THEN {SCHEDULED} ELSE {_GATED_STATE} END, "
            f"wait_reason = CASE WHEN due > ? THEN {WaitReason.DELAY:d} ELSE {_GATED_REASON} END, "
            "waiting_since = CASE WHEN due > ? THEN waiting_since END, "
            "due = CASE WHEN due > ? THEN due ELSE ? END WHERE id IN ?",
            *(now, now, now, now, now),
            [job.id for job in jobs],
        )
        announce_release(change, jobs)


def announce_release(change: Change, jobs: Sequence[Job]) -> None:
    change.readied = True
    for rule in change.rules:
        rule.on_release(jobs)


def announce_arrival(change: Change, jobs: Sequence[Job]) -> None:
    if change.by_terms(jobs):
        change.readied = True
        for rule in change.rules:
            rule.on_arrive(jobs)


def release_due(change: Change) -> None:
    """Releases a batch of the scheduled jobs whose time has come."""
    rest = (
        f"INDEXED BY fusee_job_due WHERE {in_state(SCHEDULED)} AND app = ? AND due <= ? "
        f"ORDER BY due LIMIT {BATCH} FOR UPDATE SKIP LOCKED"
    )
    release(change, select(change, rest, change.app, change.now))


def let_through(change: Change, jobs: Sequence[Job], *, with_place: bool) -> None:
    """Makes waiting jobs ready. Without a place, they meet their gate again at the claim."""
    _make_ready(change, [job.id for job in jobs], "" if with_place else ", gate = NULL")


def let_through_early(change: Change, jobs: Sequence[Job]) -> None:
    """Makes scheduled jobs ready for a worker to compute their keys, and not to run.

    They keep a `waiting_since`, which tells that their wait is not over. `due` cannot, since the
    clock may step back. For a time that was named it is 0, which no such step moves.
    """
    more = ", gate = NULL, waiting_since = COALESCE(waiting_since, 0)"
    _make_ready(change, [job.id for job in jobs], more)


def _make_ready(change: Change, ids: list[int], more: str = "") -> None:
    if ids:
        where, values = change.db.among("id", sorted(ids))
        sql = f"UPDATE fusee_job NOT INDEXED SET state = {READY}, wait_reason = NULL{more}"
        change.db.send(f"{sql} WHERE {where}", *values)
        change.readied = True


def unblock(change: Change, ids: list[int], reason: WaitReason) -> bool:
    """Undoes `block_in_place`. False if some job was locked by another, or had moved meanwhile."""
    if not ids:
        return True
    db, count = change.db, len(ids)
    if db.dialect.is_server:
        rest = f"NOT INDEXED WHERE id IN ? AND wait_reason = {reason:d} FOR UPDATE SKIP LOCKED"
        ids = db.column(f"SELECT id FROM fusee_job {rest}", ids)
    _make_ready(change, ids)
    return len(ids) == count


def postpone(
    change: Change, jobs: Sequence[Job], reason: WaitReason, until: int, *, is_duration: bool
) -> None:
    """Makes jobs wait for a time. One that came from a duration follows a step of the clock."""
    since = change.now if is_duration else None
    _hold(change, jobs, reason, {"due": until, "waiting_since": since})


def wait_for_batch(
    change: Change, items: Sequence[Job], ends: Mapping[int, int], batch: int
) -> None:
    """The same for items, each of which waits until the time at which its own batch `ends`."""
    reason = WaitReason.BATCH
    columns = ["id", "due", "batch_ends", "state", "wait_reason", "waiting_since", "batch"]
    rows = [
        (item.id, ends[item.id], ends[item.id], reason.state, int(reason), change.now, batch)
        for item in items
    ]
    change.db.update("fusee_job", columns, rows)
    announce_leave(change, items)


def block(change: Change, jobs: Sequence[Job], reason: WaitReason) -> None:
    """Makes jobs wait until a rule releases them. They leave their gates meanwhile."""
    _hold(change, jobs, reason, {} if reason is WaitReason.GATE else {"gate": None})


def block_in_place(change: Change, jobs: Sequence[Job], reason: WaitReason) -> None:
    """Makes ready jobs wait, and lets them keep the places that they were given at their gates."""
    _set(change, jobs, {"state": reason.state, "wait_reason": int(reason)})


def _hold(
    change: Change, jobs: Sequence[Job], reason: WaitReason, columns: Mapping[str, Any]
) -> None:
    _set(change, jobs, {"state": reason.state, "wait_reason": int(reason), **columns})
    announce_leave(change, jobs)


def set_aside(change: Change, jobs: Sequence[Job], lane: Lane) -> None:
    """Moves ready jobs to a lane where they wait for a node that can take them."""
    _set(change, jobs, {"state": READY, "wait_reason": None, "gate": None, **lane.columns})
    change.readied = True
    announce_leave(change, jobs)


def move_to_queue(change: Change, jobs: Sequence[Job], lane: Lane, priority: int) -> None:
    _set(
        change, jobs, {"queue": lane.queue, "priority": priority, "place": -priority} | lane.columns
    )
    announce_release(change, jobs)  # either queue may be paused, which matters at a gate


def rename_runs(change: Change, ids: list[int], task: str, schedule: int) -> None:
    """No node will know the runs' old name any more. A lane may be named after its task."""
    _set(change, lock(change, ids), {"task": task, "schedule": schedule})
    lanes = [(job.id, job.lane.key) for job in lock(change, ids)]
    change.db.update("fusee_job", ["id", "lane_key"], lanes)


def set_queue(change: Change, unadmitted: Job, queue: str, priority: int) -> None:
    _set(change, [unadmitted], {"queue": queue, "priority": priority})


def _set(change: Change, jobs: Sequence[Job], columns: Mapping[str, Any]) -> None:
    if jobs:
        assignments = ", ".join(f"{name} = ?" for name in columns)
        sql = f"UPDATE fusee_job NOT INDEXED SET {assignments} WHERE id IN ?"
        change.db.send(sql, *columns.values(), [job.id for job in jobs])


def announce_leave(change: Change, jobs: Sequence[Job]) -> None:
    if jobs:
        for rule in change.rules:
            rule.on_leave(jobs)


def announce_finish(change: Change, jobs: Sequence[Job], reason: EndReason) -> None:
    announce_leave(change, jobs)
    ids = [job.id for job in jobs]
    for rule in change.rules:
        if reason.state != states.DONE:
            rule.on_give_up(jobs, reason)
        rule.on_finish(ids, reason)


def end(change: Change, jobs: Sequence[Job], reason: EndReason, message: str) -> None:
    """Fails or cancels jobs that are not running."""
    end_each(change, [Ending(job, message) for job in jobs], reason)


def end_each(change: Change, endings: Sequence[Ending], reason: EndReason) -> None:
    for rule in change.rules if endings else ():
        endings = rule.may_end(endings, reason)
    if not endings:
        return
    rows = [(job.id, storable(message, limits.ERROR), by) for job, message, by in endings]
    shared = {"state": reason.state, "end_reason": int(reason), "finished": change.now}
    archive(change, ["id", "error", "replaced_by"], rows, shared)
    for job, message, _ in endings:
        change.tallies.count(job.task, job.queue, reason.state)
        if reason.state == states.FAILED:
            change.note_failure(job, message)
    announce_finish(change, [ending.job for ending in endings], reason)


def discard(change: Change, ids: list[int]) -> None:
    """Deletes jobs that this very transaction has inserted, and that nobody has heard of."""
    if ids:
        change.db.delete("fusee_payload", "job", ids)
        change.db.delete("fusee_job", "id", ids)


def archive(
    change: Change,
    columns: Sequence[str],
    rows: Sequence[Row],
    shared: Mapping[str, Any],
    token: int | None = None,
) -> int:
    """Moves rows to the history, and counts them. Columns that are not given are copied.

    With a claim token, only the jobs that still have that owner move.
    """
    db = change.db
    db.copy("fusee_job", "fusee_history", columns, rows, shared, token)
    ids = [row[0] for row in rows]
    if token is None:
        db.delete("fusee_job", "id", ids)
        return len(ids)
    where, values = db.among("id", ids)
    sql = f"DELETE FROM fusee_job NOT INDEXED WHERE {where} AND owner = ?"
    return db.execute(sql, *values, token)


def stop(change: Change, jobs: Sequence[Job], reason: EndReason, message: str) -> None:
    """Asks running jobs' nodes to end them. An earlier request stands."""
    if jobs:
        change.db.send(
            "UPDATE fusee_job NOT INDEXED SET stop_reason = ?, stop = ? "
            "WHERE id IN ? AND stop_reason IS NULL",
            int(reason),
            storable(message, limits.ERROR),
            [job.id for job in jobs],
        )
        change.signals = True
        for rule in change.rules:
            rule.on_stop(jobs)


_REVIVED = (
    *("id", "app", "task", "queue", "priority", "lane_kind", "created", "attempt", "schedule"),
    *("hosts", "parent", "limit_key", "unique_key", "options", "meta", "args"),
)


def revive(change: Change, ids: list[int], *, keep_time: bool) -> None:
    """Brings jobs back from the history, with all their retries. Their rows there are locked."""
    if not ids:
        return
    db, history = change.db, "FROM fusee_history NOT INDEXED WHERE id IN ?"
    columns = ", ".join((*_REVIVED, "due") if keep_time else _REVIVED)
    # The size only has to say whether the row holds all of the arguments.
    size = (
        "COALESCE((SELECT length(p.args) FROM fusee_payload p WHERE p.job = fusee_history.id), "
        "length(args), 0)"
    )
    place = "CASE WHEN lane_kind > 0 THEN -COALESCE(priority, 0) ELSE 0 END"  # admission goes by id
    db.execute(
        f"INSERT INTO fusee_job ({columns}, size, place, by_hand) "
        f"SELECT {columns}, {size}, {place}, 1 {history}",
        ids,
    )
    for state, count in db.query(f"SELECT state, count(*) {history} GROUP BY state", ids):
        change.tallies.kept.count(state, -count)
    db.delete("fusee_history", "id", ids)
    jobs = lock(change, ids)
    db.update("fusee_job", ["id", "lane_key"], [(job.id, job.lane.key) for job in jobs])
    for job in jobs:
        if job.lane_kind == LaneKind.SCHEDULES:
            _follow_schedule(change, job)
    change.readied = True
    for rule in change.rules:
        rule.on_revive(jobs)


def _follow_schedule(change: Change, run: Locked) -> None:
    """Its schedule may have moved to another queue while the run lay in the history."""
    rules = change.catalog.start_rules(change.db, run.task)
    if rules and rules.plan and rules.plan.lane != run.lane:
        move_to_queue(change, [run], rules.plan.lane, rules.plan.priority)
