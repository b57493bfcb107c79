"""Deletes old history, one small batch at a time.

A finished job is spared for as long as it is its schedule's last run, holds back a strict order,
or a job that waited for it is itself unfinished or not yet old, or its parent is still there.
"""

import time
from dataclasses import dataclass, field
from typing import NamedTuple

from fusee.model import states
from fusee.store import audit, measures, tallies
from fusee.store.hosts import known_hosts
from fusee.store.jobs import barriers, latest
from fusee.store.jobs.change import Change
from fusee.store.jobs.durable import children, signals, steps
from fusee.store.jobs.rules import ordering
from fusee.store.tallies import MINUTE
from fusee.timing.moments import SECOND

BATCH = 1000
_DAY = 86400.0
_SPARED_A_SECOND = 100  # the pace at which spared rows are looked at again


class Retention(NamedTuple):
    done: float = 7 * _DAY  # events too
    failed: float = 90 * _DAY  # cancelled jobs and the record of changes too
    rows: int = 1_000_000  # of each finished state


@dataclass
class _Pass:
    """A walk from the oldest row on. It remembers how far it is, so as to read no row twice."""

    began: float = field(default_factory=time.monotonic)
    reached: int = 0  # all rows that finished earlier were spared
    spared_there: set[int] = field(default_factory=set)  # and so were these, of that very time
    spared: int = 0
    has_freed: bool = False  # a row that was spared may no longer be needed


class Pruner:
    def __init__(self, retention: Retention) -> None:
        self._retention = retention
        self._passes = {state: _Pass() for state in states.FINISHED}

    def prune(self, change: Change) -> int:
        """Returns how far behind it is: 0 when nothing more is due, else at least a batch."""
        # Two nodes that both deleted the excess would delete twice as much.
        if not tallies.lock(change.db, change.app):
            return 0
        behind = _prune_records(change, self._retention)
        for state, count in tallies.kept(change.db, change.app).items():
            excess = count - self._retention.rows
            if self._prune_state(change, state, excess):
                behind = max(behind, BATCH, excess - self._passes[state].spared)
        return behind

    def _prune_state(self, change: Change, state: int, excess: int) -> bool:
        """Says whether there is more to do."""
        db, walk = change.db, self._passes[state]
        age = self._retention.done if state == states.DONE else self._retention.failed
        # Spared rows do not count against the cap, or they would push out every newer one.
        excess -= walk.spared
        wanted = min(excess, BATCH) if excess > 0 else BATCH
        rows = db.query(
            "SELECT id, finished, schedule, parent "
            "FROM fusee_history INDEXED BY fusee_history_state "
            "WHERE app = ? AND state = ? AND finished >= ? AND finished < ? "
            "ORDER BY finished LIMIT ? FOR UPDATE SKIP LOCKED",
            *(change.app, state, walk.reached),
            change.now + 1 if excess > 0 else change.now - int(age * SECOND),
            wanted + len(walk.spared_there),
        )
        rows = [row for row in rows if row[0] not in walk.spared_there][:wanted]
        spared = self._delete_unneeded(change, state, rows) if rows else set()
        for job, finished, *_ in rows:
            if job in spared:
                if finished > walk.reached:
                    walk.reached, walk.spared_there = finished, set()
                walk.spared_there.add(job)
        walk.spared += len(spared)
        if len(rows) == wanted and (spared or wanted == BATCH):
            return True
        if walk.has_freed or time.monotonic() - walk.began > walk.spared / _SPARED_A_SECOND:
            self._passes[state] = _Pass()
        return walk.has_freed and walk.spared > 0

    def _delete_unneeded(self, change: Change, state: int, rows: list[tuple[int, ...]]) -> set[int]:
        """Returns the ids of the others."""
        db, ids = change.db, [job for job, *_ in rows]
        if barriers.detach(db, ids):
            self._note_freed()
        spared = barriers.needed(db, ids)
        spared |= children.with_living_parent(db, {row[0]: row[3] for row in rows if row[3]})
        if state == states.FAILED:
            spared |= ordering.holding_back(db, ids)
        if schedules := {schedule for _, _, schedule, _ in rows if schedule}:
            sql = "SELECT last_job FROM fusee_schedule NOT INDEXED WHERE id IN ?"
            spared.update(set(db.column(sql, list(schedules))).intersection(ids))
        if ids := [job for job in ids if job not in spared]:
            db.execute("DELETE FROM fusee_attempt WHERE job IN ?", ids)
            db.execute("DELETE FROM fusee_output WHERE job IN ?", ids)
            db.delete("fusee_dependent", "job", ids)
            if durable := steps.having_any(db, ids):
                steps.forget(db, list(durable))
                self._note_freed()  # they may have had children
                self._passes[state].has_freed |= bool(spared)
            db.delete("fusee_payload", "job", ids)
            latest.forget(db, ids)
            db.delete("fusee_history", "id", ids)
            change.tallies.kept.count(state, -len(ids))
        return spared

    def _note_freed(self) -> None:
        for walk in self._passes.values():
            walk.has_freed |= walk.spared > 0


def _prune_records(change: Change, retention: Retention) -> int:
    db, app = change.db, change.app
    minute = (change.now - int(max(retention.done, 2 * _DAY) * SECOND)) // MINUTE
    oldest = db.value("SELECT min(minute) FROM fusee_tally WHERE app = ? AND minute > 0", app)
    if oldest and oldest < minute:
        sql = "DELETE FROM fusee_tally WHERE app = ? AND minute > 0 AND minute < ?"
        db.execute(sql, app, min(minute, oldest + 60))
    times = db.column(
        "SELECT last_at FROM fusee_event INDEXED BY fusee_event_last WHERE app = ? AND last_at < ? "
        f"ORDER BY last_at LIMIT {BATCH}",
        app,
        change.now - int(retention.done * SECOND),
    )
    if times:
        db.execute("DELETE FROM fusee_event WHERE app = ? AND last_at <= ?", app, times[-1])
    done_before, failed_before = (change.now - int(age * SECOND) for age in retention[:2])
    pruned_signals = signals.prune(change, done_before, failed_before, BATCH)
    has_more = BATCH in (len(times), pruned_signals) or (oldest or minute) + 60 < minute
    oldest_job = change.now - int((max(retention.done, retention.failed) + _DAY) * SECOND)
    has_more |= known_hosts.prune(db, app, change.now, oldest_job)
    has_more |= tallies.fold(db, app)
    has_more |= measures.prune(db, app, change.now)
    has_more |= audit.prune(db, app, change.now - int(retention.failed * SECOND))
    return BATCH if has_more else 0
