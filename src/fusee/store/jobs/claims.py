"""Takes ready jobs for a node."""

from collections.abc import Callable, Iterator
from typing import Protocol

from fusee.model import keys, states
from fusee.model.outcome import Claim
from fusee.model.settle import EXPIRED
from fusee.model.tasks import TaskSpec
from fusee.store.change import Change
from fusee.store.db.dialects.base import Session
from fusee.store.db.schema import whole_args
from fusee.store.jobs import archive, gates, twins, waiting
from fusee.store.jobs.enqueue import INLINE
from fusee.timing.moments import SECOND

COLUMNS = (
    f"id, task, CASE WHEN size <= {INLINE} THEN args END, size, attempt + 1, "
    "COALESCE(due, created), queue, options, gate, unique_key, schedule, suspect, expires, "
    "CASE WHEN schedule IS NOT NULL THEN created END"
)
SOLO = 2  # a job that was near this many deaths runs with no other suspect on its node
READY_ROWS = f"FROM fusee_job INDEXED BY fusee_job_ready WHERE state = {states.READY} AND app = ?"
_FRONT = f"{READY_ROWS} AND lane = ? ORDER BY place, id LIMIT ? FOR UPDATE SKIP LOCKED"


class Seats(Protocol):
    """The room that a node has in this turn."""

    def wanted(self, lane: str) -> int:
        """How many of the lane's jobs are worth reading."""

    def place(self, lane: str, claims: list[Claim]) -> list[Claim]:
        """Seats as many of the jobs as it can, in order."""

    def may_start_suspect(self) -> bool:
        """True at most once, and only if no suspect runs here."""


def claim_lane(change: Change, owner: int, lane: str, seats: Seats) -> list[Claim]:
    taken: list[Claim] = []
    set_aside = 0
    while set_aside < waiting.BATCH and (wanted := seats.wanted(lane)):
        limit = wanted + set_aside
        rows = change.db.records(Claim, COLUMNS, _FRONT, change.app, lane, limit)
        claims = _runnable(change, lane, rows, seats)
        set_aside += len(rows) - len(claims)
        placed = seats.place(lane, claims)
        if placed:
            _take(change, owner, placed)
            taken += placed
        if len(rows) < limit or len(placed) < len(claims):
            break
    change.readied |= set_aside > 0
    return taken


def _runnable(change: Change, lane: str, claims: list[Claim], seats: Seats) -> list[Claim]:
    """Moves out of the lane what must not start now, so that it holds up nothing behind it."""
    known = change.known
    plain = {name for name in {c.task for c in claims} if _is_plain(known.get(name))}
    odd = [c for c in claims if c.task not in plain or c.expires or c.unique_key or c.suspect]
    if not odd:
        return claims
    unknown = [(c.id, keys.side_lane(lane, c.task)) for c in odd if c.task not in known]
    change.db.update("fusee_job", ["id", "lane"], unknown)
    expired = [c.id for c in odd if c.expires and c.expires <= change.now]
    archive.end_waiting(change, archive.lock(change, expired), states.CANCELLED, EXPIRED)
    gone = {job for job, _ in unknown} | set(expired)
    gone |= gates.catch_up(change, [c for c in odd if c.gate is None and c.id not in gone])
    if unique := [c for c in odd if c.unique_key and c.id not in gone]:
        gone |= twins.wait_for_ending(change, unique)
    successors = [c for c in odd if _is_successor(c) and c.id not in gone]
    if successors:
        gone |= twins.clear_way(change, successors)
    suspects = [c for c in odd if c.suspect >= SOLO and c.id not in gone]
    later = [(c.id, c.gate) for c in suspects if not seats.may_start_suspect()]
    waiting.postpone(change, later, change.now + SECOND // 5, None)
    gone.update(job for job, _ in later)
    return [claim for claim in claims if claim.id not in gone] if gone else claims


def _is_plain(task: TaskSpec | None) -> bool:
    return task is not None and not keys.is_gated(task, task.options)


def _is_successor(claim: Claim) -> bool:
    unstarted = claim.unique_key is not None and claim.unique_key[-1] == keys.UNSTARTED
    return unstarted and claim.gate != keys.UNKEYED


def _take(change: Change, owner: int, claims: list[Claim]) -> None:
    db = change.db
    where, values = db.among("id", [claim.id for claim in claims])
    db.send(
        f"UPDATE fusee_job NOT INDEXED SET state = {states.RUNNING}, owner = ?, started = ?, "
        f"attempt = attempt + 1 WHERE {where}",
        owner,
        change.now,
        *values,
    )
    odd = [claim for claim in claims if claim.args is None or claim.gate or claim.unique_key]
    if large := {claim.id: claim for claim in odd if claim.args is None}:
        sql = f"SELECT id, {whole_args('fusee_job')} FROM fusee_job NOT INDEXED WHERE id IN ?"
        for job, args in db.query(sql, list(large)):
            large[job].args = args
    if successors := [claim for claim in odd if _is_successor(claim)]:
        twins.mark_started(change, successors)
    gates.charge(change, odd)


def expire(change: Change) -> None:
    rows = change.db.query(
        f"SELECT {archive.WAITING_COLUMNS} FROM fusee_job INDEXED BY fusee_job_expires "
        f"WHERE expires <= ? AND app = ? AND state <> {states.RUNNING} "
        f"ORDER BY expires LIMIT {waiting.BATCH} FOR UPDATE SKIP LOCKED",
        change.now,
        change.app,
    )
    archive.end_waiting(change, [archive.Waiting(*row) for row in rows], states.CANCELLED, EXPIRED)


class Lanes:
    """Walks the lanes that have a ready job, with one index lookup for each."""

    def __init__(self, db: Session, app: str, first: str | None, last: str | None) -> None:
        self._next: Callable[[str], str | None] = lambda after: db.value(
            f"SELECT lane {READY_ROWS} AND lane > ? ORDER BY lane LIMIT 1", app, after
        )
        self._first, self._last = first or "", last or ""

    def after(self, name: str) -> str | None:
        if name >= self._last:
            return None
        return self._first if name < self._first else self._next(name)

    def of_kind(self, kind: str, served_last: str = "") -> Iterator[str]:
        """Each lane of one kind, beginning after the one that was served last."""
        begin = max(kind, served_last)
        lane = self._first_of(kind) if begin == kind else self.after(begin)
        while lane and lane[0] == kind:
            yield lane
            lane = self.after(lane)
        lane = self._first_of(kind) if begin != kind else None
        while lane and lane <= begin:
            yield lane
            lane = self.after(lane)

    def _first_of(self, kind: str) -> str | None:
        return self.after(chr(ord(kind) - 1) + "\U0010ffff")


def lanes(db: Session, app: str) -> Lanes:
    return Lanes(db, app, *db.query(f"SELECT {LANE_BOUNDS}", app, app)[0])


LANE_BOUNDS = (
    f"(SELECT lane {READY_ROWS} ORDER BY lane LIMIT 1), "
    f"(SELECT lane {READY_ROWS} ORDER BY lane DESC LIMIT 1)"
)
