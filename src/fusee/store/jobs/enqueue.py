"""Adds jobs, in our own transaction or in the caller's."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from fusee.model import keys, states
from fusee.model import options as opts
from fusee.model.tasks import JobRules, TaskSpec
from fusee.store.catalog import canonical
from fusee.store.change import poke
from fusee.store.db.dialects.base import Session
from fusee.store.jobs import guest_twins, links, twins
from fusee.timing.moments import SECOND, to_micros

INLINE = 600  # a payload up to this size stands in its job's row, and is read with the claim
_START = 200  # of a larger one
KEPT_OPTIONS = (*JobRules._fields, "limit", "rate", "unique_until")

Keys = tuple[str | None, str | None]  # gate and unique key


class Draft:
    """What the jobs of one call have in common."""

    def __init__(
        self, app: str, name: str, task: TaskSpec | None, given: Mapping[str, Any]
    ) -> None:
        """Without `task` the jobs wait for a node that knows it to add its defaults."""
        self.app = app
        self.options = opts.merged(task.options if task else {}, given)
        self.timed = not self.options.keys().isdisjoint(opts.CALL)
        self.columns: dict[str, Any] = {"app": app, "task": name}
        if task:
            self.columns |= placement(task, self.options)
            kept = opts.only(given, KEPT_OPTIONS)
            if task.options.get("unique") and not self.options.get("unique"):
                kept["unique"] = False  # a manual retry admits it again, with its task's defaults
        else:
            self.columns |= opts.only(self.options, ("queue", "priority"))
            kept = opts.only(given, (*KEPT_OPTIONS, "unique"))
        if kept:
            self.columns["options"] = canonical(kept)


def placement(
    task: TaskSpec, options: Mapping[str, Any], scheduled: bool = False
) -> dict[str, Any]:
    queue, priority = options.get("queue", "default"), options.get("priority", 0)
    lane = keys.lane(task, queue, scheduled)
    return {"queue": queue, "priority": priority, "lane": lane, "place": -priority}


def times_of(options: Mapping[str, Any], now: int) -> tuple[int, int | None]:
    """When a job is due, and when it expires."""

    def moment(value: float | str) -> int:
        if isinstance(value, str):
            return to_micros(datetime.fromisoformat(value))
        return now + int(value * SECOND)

    due = moment(options.get("at") or options.get("delay", 0))
    return due, moment(options["expires"]) if "expires" in options else None


def insert_jobs(
    db: Session,
    draft: Draft,
    payloads: Sequence[str],
    keyed: Sequence[Keys] = (),
    after: Sequence[int] = (),
) -> list[int]:
    """The id of each job, or of the unfinished twin that stands for it."""
    shared = dict(draft.columns)
    if not db.dialect.is_server:  # the column's default would not follow a test's frozen clock
        shared["created"] = db.now()
    if draft.timed or db.dialect.skew:
        now = db.now()
        shared["due"], shared["expires"] = times_of(draft.options, now)
        if shared["due"] > now:
            shared["state"] = states.SCHEDULED
    if after:
        shared["state"] = states.WAITING
    gates = {gate for gate, _ in keyed if gate}
    if gates:
        shared.setdefault("state", states.BLOCKED)

    size, unique = max(map(len, payloads)), bool(keyed and keyed[0][1])
    table: dict[str, Sequence[Any]] = {"args": payloads}
    if size <= INLINE:
        shared["size"] = size
    else:
        table["size"] = list(map(len, payloads))
        if not unique:  # there we could not tell whose payload a twin's id should get
            table["args"] = [text if len(text) <= INLINE else text[:_START] for text in payloads]
    if gates:
        table["gate"] = [gate for gate, _ in keyed]
    if unique:
        table["unique_key"] = [key for _, key in keyed]
    columns, rows = list(table), list(zip(*table.values(), strict=True))
    if unique:
        ids = _insert_unique(db, shared, columns, rows)
    else:
        ids = db.insert("fusee_job", columns, rows, shared=shared, ids=True)
        if size > INLINE:
            large = [row for row in zip(ids, payloads, strict=True) if len(row[1]) > INLINE]
            db.insert("fusee_payload", ["job", "args"], large)
    if after:
        links.attach(db, draft.app, ids, after)
    if gates:
        poke(db, draft.app, gates)
    return ids


def _insert_unique(
    db: Session, shared: Mapping[str, Any], columns: list[str], rows: list[Any]
) -> list[int]:
    missing = {row[-1]: row for row in reversed(rows)}  # the first of each key stands
    ids: dict[str, int] = {}
    freed: set[int] = set()
    now = 0  # read only if a twin expires at all
    while missing:  # again for a key whose twin finished between the two statements
        fresh: list[Any] = [row for row in rows if missing.get(row[-1]) is row]
        retrying, expired = [], {}
        for key, job, state, failures, ends in _insert_or_find(db, shared, columns, fresh, freed):
            key = key.decode() if isinstance(key, bytes) else key
            # A job that is enqueued too late is still its own call's.
            waits = ends and ends != shared.get("expires") and state != states.RUNNING
            if waits and ends <= (now := now or db.now()):
                expired[job] = key
                continue
            ids[key] = job
            del missing[key]
            if state == states.SCHEDULED and failures:
                retrying.append(job)
        twins.free_expired(db, expired)
        freed.update(expired)
        if retrying:
            db.execute(
                "UPDATE fusee_job NOT INDEXED SET due = NOW "
                f"WHERE id IN ? AND state = {states.SCHEDULED}",
                retrying,
            )
    return [ids[row[-1]] for row in rows]


def _insert_or_find(
    db: Session, shared: Mapping[str, Any], columns: list[str], rows: list[Any], freed: set[int]
) -> Iterator[Any]:
    if db.conflict_locks and db.outside:
        yield from guest_twins.insert(db, db.outside, shared, columns, rows, freed)
        return
    db.insert("fusee_job", columns, rows, shared=shared, ignore=True)
    # A locked twin cannot start before this commit, and so cannot miss the change that caused it.
    lock = " FOR UPDATE" * (db.conflict_locks or rows[0][-1].endswith(keys.UNSTARTED))
    for start in range(0, len(rows), 5000):
        yield from db.query(
            "SELECT unique_key, id, state, failures, expires FROM fusee_job "
            f"INDEXED BY fusee_job_unique WHERE unique_key IN ?{lock}",
            [row[-1] for row in rows[start : start + 5000]],
        )
