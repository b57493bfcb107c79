"""Completes the jobs that were only inserted: by SQL, name, transaction or data schedule.

Another program may have written anything into such a row, so each is checked by itself, and a bad
one fails alone.
"""

import re
from collections import defaultdict
from typing import Any, NamedTuple

import msgspec

from fusee.errors import UsageError
from fusee.model import limits, states
from fusee.model import options as opts
from fusee.model.calls import payload
from fusee.model.calls.keys import CallKeys
from fusee.model.declarations.handler import Handler
from fusee.model.declarations.tasks import COMMAND, WITHOUT_CODE, TaskSpec
from fusee.model.jobs.lanes import Lane, LaneKind
from fusee.model.schedules.data import run_defaults
from fusee.model.states import EndReason
from fusee.model.text.cleaning import printable, storable
from fusee.store.catalog import canonical
from fusee.store.db.schema import whole_args
from fusee.store.jobs import data_runs, transitions, unique_keys
from fusee.store.jobs.change import Change
from fusee.store.jobs.durable import steps
from fusee.store.jobs.hooks import Admitted
from fusee.store.jobs.insert import Draft, Times

_BATCH = 500
_BYTES = 1 << 24  # of payloads in one turn
_LAST_TIME = 253_000_000_000_000_000  # in the year 9987: Python's dates end with 9999
_NO_OPTIONS = (None, "", "[]")  # the last is what PHP makes of an empty array
_UNIQUE_KEY = re.compile(r"[A-Za-z0-9._-]{1,64}")
_COUNTERS = ("attempt", "failures", "crashes", "suspect")
_FLAGS = ("checked", "by_hand", "holds_key")
_MALFORMED = (ValueError, TypeError, OverflowError, RecursionError, msgspec.MsgspecError)
_split = msgspec.json.Decoder(list[msgspec.Raw] | dict[str, msgspec.Raw]).decode


class _New(NamedTuple):
    """SQLite keeps whatever another program has put in a column, so none has a sure type."""

    id: int
    task: Any
    queue: Any
    priority: Any
    created: Any
    due: Any
    waiting_since: Any
    expires: Any
    options: Any
    meta: Any
    schedule: Any
    limit_key: Any
    unique_key: Any
    holds_key: Any
    checked: Any
    by_hand: Any
    attempt: Any
    failures: Any
    crashes: Any
    suspect: Any
    stop_reason: Any
    parent: Any
    resumes: Any
    size: int


class _Call(NamedTuple):
    task: TaskSpec
    given: opts.Options
    draft: Draft


class _Complete(NamedTuple):
    job: _New
    columns: dict[str, Any]
    keys: CallKeys


def admit(change: Change, lane: Lane) -> None:
    """Admits a batch from the front of a lane of the NEW kind."""
    jobs = _read_front(change, lane)
    sql = f"SELECT id, {whole_args('fusee_job')} FROM fusee_job NOT INDEXED WHERE id IN ?"
    payloads = dict(change.db.query(sql, [job.id for job in jobs if job.size <= limits.PAYLOAD]))
    schedules = data_runs.existing(change.db, [job.schedule for job in jobs])
    schedules |= data_runs.removed(change.db, [job.schedule for job in jobs if job.by_hand])
    parents = list({job.parent for job in jobs if type(job.parent) is int})
    children = set(steps.children_of(change.db, parents)) if parents else set()
    complete: list[_Complete] = []
    unknown: dict[str, list[int]] = defaultdict(list)
    # Most rows differ only in their arguments and times, and the rest is slow to work out.
    calls: dict[_New, _Call | None] = {}
    for job in jobs:
        try:
            if not _are_whole((job.created, job.due, job.waiting_since, job.expires), _LAST_TIME):
                raise UsageError(
                    "a time must be whole microseconds since 1970; use options for a delay"
                )
            if job.id in children:  # No other row may name a parent.
                job = job._replace(parent=None)
            sort = job._replace(id=0, created=0, size=0)
            if sort not in calls:
                calls[sort] = _checked_call(change, job, schedules)
            args = _checked_args(payloads.get(job.id), job.size)
            if call := calls[sort]:
                complete.append(_complete(change, job, args, call))
            else:
                unknown[job.task].append(job.id)
            if args != payloads[job.id]:
                change.db.update("fusee_job", ["id", "args"], [(job.id, args)])
        except _MALFORMED as error:
            _refuse(change, job, payloads.get(job.id), error)
    for name, ids in unknown.items():
        transitions.set_aside(change, transitions.lock(change, ids), Lane(LaneKind.NEW, task=name))
    if complete:
        _place(change, complete)
    change.readied |= bool(jobs)


def _read_front(change: Change, lane: Lane) -> list[_New]:
    db = change.db
    rows = db.query(
        f"SELECT {', '.join(_New._fields[:-1])}, COALESCE({db.dialect.byte_length}, 0) "
        f"FROM fusee_job INDEXED BY fusee_job_ready WHERE state = {states.READY} AND app = ? "
        f"AND lane_key = ? ORDER BY place, id LIMIT {_BATCH} FOR UPDATE SKIP LOCKED",
        change.app,
        lane.key,
    )
    jobs, total = [], 0
    for job in map(_New._make, rows):
        total += min(job.size, limits.PAYLOAD)
        if total > _BYTES:
            break
        jobs.append(job)
    return jobs


def _checked_args(args: object, size: int) -> str:
    if size > limits.PAYLOAD:
        raise UsageError(f"args has {size:,} bytes, and the limit is {limits.PAYLOAD:,}")
    data = args if isinstance(args, bytes) else str("{}" if args is None else args).encode()
    payload.check_size(data, "args")
    try:
        _split(data)
    except msgspec.MsgspecError as error:
        raise UsageError(f"args must be a JSON object or array: {error}") from None
    return data.decode()


def _checked_options(job: _New, data_schedules: set[int]) -> opts.Options:
    """The options that the row gives, in its `options` and in its other columns."""
    has_good_key = job.unique_key is None or (
        isinstance(job.unique_key, str) and _UNIQUE_KEY.fullmatch(job.unique_key)
    )
    if not (
        has_good_key
        and (job.schedule is None or job.schedule in data_schedules)
        and job.stop_reason is None
        and job.parent is None
        and job.resumes is None
        and _are_whole((job.limit_key,), (1 << 63) - 1)
        and _are_whole(tuple(getattr(job, name) for name in _COUNTERS), 1 << 53)
        and _are_whole(tuple(getattr(job, name) for name in _FLAGS), 1)
    ):
        raise UsageError("it sets a column that is Fusee's own; give task, args and options")
    if len(str(job.options)) > limits.TEXT * 2:
        raise UsageError(f"options is longer than {limits.TEXT * 2:,} characters")
    try:
        written = msgspec.json.decode(
            "{}" if job.options in _NO_OPTIONS else job.options, type=dict
        )
    except msgspec.MsgspecError as error:
        raise UsageError(f"options must be a JSON object: {error}") from None
    in_columns = opts.merged({"queue": job.queue, "priority": job.priority, "meta": job.meta})
    allowed = (*opts.JOB, *opts.CALL, *(["group"] if job.schedule else []))
    return opts.parse(written, allowed) | opts.parse(in_columns, allowed)


def _are_whole(numbers: tuple[object, ...], most: int) -> bool:
    return all(n is None or (isinstance(n, int) and 0 <= n <= most) for n in numbers)


def _checked_call(change: Change, job: _New, data_schedules: set[int]) -> _Call | None:
    """None if this node does not know the task."""
    name, given = opts.check_name(job.task, "task"), _checked_options(job, data_schedules)
    if (task := change.catalog.known.get(name)) is None:
        return None
    if job.schedule:
        given = run_defaults(task) | given
    return _Call(task, given, Draft(change.app, task.name, task, given))


def _complete(change: Change, job: _New, args: str, call: _Call) -> _Complete:
    task, given, draft = call
    kept, unique = draft.kept_options, draft.options.get("unique")
    limit_key = job.limit_key
    if limit_key is None and task.kind == COMMAND and task.needs_key(draft.options):
        handler, options = Handler(task), draft.options | {"unique": False}
        limit_key = handler.keys(change.app, options, *handler.signature.decode(args)).limit
    keys = CallKeys(limit_key, job.unique_key)
    if unique and not job.unique_key:
        handler = Handler(task)
        if unique is not True:
            keys = handler.keys_for(change.app, unique, limit_key)
        elif task.kind in WITHOUT_CODE:
            keys = handler.keys(change.app, draft.options, *handler.signature.decode(args))
        else:  # only the function's signature says which calls are the same, so a worker is asked
            kept = kept | {"unique": True}
    elif task.names and isinstance(text := given.get("unique"), str):
        # A caller without the code took the key under one name, and did not know the others.
        unique_keys.release(change.db, [job.id])
        keys = Handler(task).keys_for(change.app, text, limit_key)
    # A row that was inserted before the clock stepped back counts from now.
    times = draft.times(min(job.created, change.now))
    if job.by_hand:  # it was cancelled before a node saw it, and a retry has no delay or expiry
        times = Times(None, None, None)
    if job.due is not None:
        times = times._replace(due=job.due, waiting_since=job.waiting_since)
    has_keys = (keys.limit is not None or not task.needs_key(draft.options)) and not kept.get(
        "unique"
    )
    has_gate = has_keys and not draft.needs_arrival  # other rules come first for such a job
    columns = opts.only(draft.columns, ("queue", "priority", "place", "lane_key", "lane_kind"))
    columns |= times._replace(expires=job.expires or times.expires)._asdict()
    columns |= {
        **dict.fromkeys(("refused_by", "error", "started", "stop")),
        "hosts": draft.columns.get("hosts"),
        "batch": draft.columns.get("batch"),
        "size": len(args),
        "meta": draft.columns.get("meta"),
        "options": canonical(kept) if kept else None,
        "gate": draft.gate.id(change.app, keys.limit) if draft.gate and has_gate else None,
        "limit_key": limit_key,
    }
    return _Complete(job, columns, keys)


def _place(change: Change, complete: list[_Complete]) -> None:
    rows = [(one.job.id, *one.columns.values()) for one in complete]
    change.db.update("fusee_job", ["id", *complete[0].columns], rows)
    admitted = [
        Admitted(job.id, keys, job.created, columns["expires"], job.unique_key is not None)
        for job, columns, keys in complete
    ]
    for rule in change.rules:
        rule.on_admit(admitted)
    waiting = [one.job.id for one in complete if one.columns["due"] or one.columns["gate"]]
    transitions.release_when_due(change, transitions.lock(change, waiting))
    terms = change.catalog.terms
    arriving = [
        one.job.id
        for one in complete
        if not terms(change.db, one.job.task, one.columns["options"]).is_plain
    ]
    transitions.announce_arrival(change, transitions.lock(change, arriving))


def _refuse(change: Change, job: _New, args: object, error: Exception) -> None:
    """Fails one row, first made fit for listings to read."""
    clean: dict[str, Any] = {
        "id": job.id,
        "task": printable(storable(str(job.task), limits.NAME - 10)),
        "args": None if args is None else storable(str(args), limits.ERROR),
        "created": change.now,
        **dict.fromkeys(("queue", "priority", "due", "started", "options", "schedule", "error")),
        **dict.fromkeys(("limit_key", "unique_key", "refused_by", "hosts", "parent", *_FLAGS)),
        "meta": None,
        **dict.fromkeys((*_COUNTERS, "lane_key", "lane_kind"), 0),
    }
    change.db.update("fusee_job", list(clean), [list(clean.values())])
    reason = f"the row is malformed: {error}"
    transitions.end(change, transitions.lock(change, [job.id]), EndReason.MALFORMED, reason)
    change.note("", "malformed", f"job {job.id} failed: {reason}", job.id)
