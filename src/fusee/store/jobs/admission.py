"""Takes in jobs that name only a task: SQL inserts, enqueues by name, and manual retries."""

import random
import re
from typing import Any, NamedTuple

import msgspec

from fusee.errors import UsageError
from fusee.model import keys, limits, payload, states
from fusee.model import options as opts
from fusee.model.tasks import COMMAND, TaskSpec
from fusee.model.text import printable, storable
from fusee.store.catalog import canonical
from fusee.store.change import Change
from fusee.store.db.dialects.server import unless_locked
from fusee.store.db.schema import whole_args
from fusee.store.jobs import archive, twins, waiting
from fusee.store.jobs.enqueue import KEPT_OPTIONS, placement, times_of
from fusee.store.schedules import schedule_rows
from fusee.store.schedules.schedule_rows import PLACED
from fusee.timing.moments import SECOND

_BATCH = 500
_BYTES = 1 << 24  # of payloads in one turn
_LAST_TIME = 253_000_000_000_000_000  # in the year 9987: Python's dates end with 9999
_NO_OPTIONS = (None, "", "[]")  # the last is what PHP makes of an empty array
_COUNTERS = ("attempt", "failures", "crashes", "suspect")
_split = msgspec.json.Decoder(list[msgspec.Raw] | dict[str, msgspec.Raw]).decode
_COLUMNS = (*PLACED, "due", "expires", "size", "options", "gate", "unique_key")
_MALFORMED = (ValueError, TypeError, OverflowError, RecursionError, msgspec.MsgspecError)


class _New(NamedTuple):
    id: int
    task: Any  # SQLite keeps whatever another program has put in a column
    queue: Any
    priority: Any
    created: Any
    due: Any
    expires: Any
    options: Any
    schedule: int | None
    unique_key: str | None
    attempt: Any
    failures: Any
    crashes: Any
    suspect: Any
    size: int


def admit(change: Change, lane: str) -> None:
    db = change.db
    rows = db.query(
        f"SELECT {', '.join(_New._fields[:-1])}, COALESCE({db.dialect.byte_length}, 0) "
        f"FROM fusee_job INDEXED BY fusee_job_ready WHERE state = {states.READY} AND app = ? "
        f"AND lane = ? ORDER BY place, id LIMIT {_BATCH} FOR UPDATE SKIP LOCKED",
        change.app,
        lane,
    )
    jobs, total = [], 0
    for job in map(_New._make, rows):
        if (total := total + min(job.size, limits.PAYLOAD)) > _BYTES:
            break
        jobs.append(job)
    sql = f"SELECT id, {whole_args('fusee_job')} FROM fusee_job NOT INDEXED WHERE id IN ?"
    payloads = dict(db.query(sql, [job.id for job in jobs if job.size <= limits.PAYLOAD]))
    admitted, unknown = {}, []
    for job in jobs:
        try:
            name = opts.check_name(job.task, "task")
            text = _checked(payloads.get(job.id), job.size)
            if task := change.known.get(name):
                admitted[job] = _columns(change, job, task, text) | _as_before(change, job)
            else:
                unknown.append((job.id, keys.side_lane(lane, name)))
            if text != payloads[job.id]:
                db.update("fusee_job", ["id", "args"], [(job.id, text)])
        except _MALFORMED as error:
            _refuse(change, job, payloads.get(job.id), error)
    db.update("fusee_job", ["id", "lane"], unknown)
    _drop_duplicates(change, admitted)
    db.update(
        "fusee_job",
        ["id", *_COLUMNS],
        [(job.id, *(found[name] for name in _COLUMNS)) for job, found in admitted.items()],
    )
    waiting.release(change, [(job.id, found["gate"]) for job, found in admitted.items()])
    change.readied |= bool(jobs)


def _checked(args: object, size: int) -> str:
    if size > limits.PAYLOAD:
        raise UsageError(f"args has {size:,} bytes, and the limit is {limits.PAYLOAD:,}")
    data = args if isinstance(args, bytes) else str("{}" if args is None else args).encode()
    payload.check_size(data, "args")
    try:
        _split(data)
    except msgspec.MsgspecError as error:
        raise UsageError(f"args must be a JSON object or array: {error}") from None
    return data.decode()


def _options(text: Any) -> dict[str, Any]:
    if len(str(text)) > limits.TEXT * 2:
        raise UsageError(f"options is longer than {limits.TEXT * 2:,} characters")
    try:
        return msgspec.json.decode("{}" if text in _NO_OPTIONS else text, type=dict)
    except msgspec.MsgspecError as error:
        raise UsageError(f"options must be a JSON object: {error}") from None


def _in_range(numbers: tuple[object, ...], most: int) -> bool:
    return all(n is None or (isinstance(n, int) and 0 <= n <= most) for n in numbers)


def _columns(change: Change, job: _New, task: TaskSpec, args: str) -> dict[str, Any]:
    allowed = (*opts.JOB, *opts.CALL, *((*opts.RULE, *opts.LOOP) if job.schedule else ()))
    written = _options(job.options)
    carried = written.pop(keys.CARRIED, "")  # the key of a `using`, which no worker can compute
    if not re.fullmatch(r"[A-Za-z0-9_-]{0,20}", carried):
        raise UsageError(f"{keys.CARRIED} is Fusee's own option; leave it out")
    given = opts.parse(written, allowed)
    given |= opts.parse(opts.merged({"queue": job.queue, "priority": job.priority}), allowed)
    if not _in_range((job.created, job.due, job.expires), _LAST_TIME):
        raise UsageError("a time must be whole microseconds since 1970; use options for a delay")
    if not _in_range((job.schedule, *(getattr(job, name) for name in _COUNTERS)), 1 << 53):
        raise UsageError("it sets a column that is Fusee's own; give task, args and options")
    options = opts.merged(task.options, given)
    due, expires = times_of(options, job.created)
    unique, key = options.get("unique"), job.unique_key
    if unique and not key and (unique is not True or task.kind == COMMAND):
        same = msgspec.json.decode(args) if unique is True else unique
        key = keys.unique_key(change.app, task.name, same, options.get("unique_until"))
    elif key and options.get("unique_until") == "started":  # its producer may lack the task
        key = key.removesuffix(keys.UNSTARTED) + keys.UNSTARTED
    unkeyed = (unique and not key) or (task.keyed and keys.is_gated(task, options))
    own_unique = ["unique"] if unkeyed or given.get("unique") is False else []
    kept = opts.only(given, (*KEPT_OPTIONS, *opts.RULE, *opts.LOOP, *own_unique))
    return placement(task, options, job.schedule is not None) | {
        "due": due if job.due is None else job.due,
        "expires": job.expires or expires,
        "size": len(args),
        "options": canonical(kept) if kept else None,
        "gate": keys.UNKEYED if unkeyed else keys.job_gate(task, options, carried),
        "unique_key": key,
    }


def _as_before(change: Change, job: _New) -> dict[str, Any]:
    """What its task cannot say of a retried job: its schedule's edits, or that it is an alert."""
    if job.schedule and (rows := schedule_rows.select(change.db, "WHERE id = ?", job.schedule)):
        return dict(zip(PLACED, rows[0].placement, strict=True), gate=rows[0].gate)
    return {"lane": keys.SCHEDULES} if job.attempt and job.queue == keys.ALERTS else {}


def _drop_duplicates(change: Change, admitted: dict[_New, dict[str, Any]]) -> None:
    keyed = {job: columns["unique_key"] for job, columns in admitted.items()}
    keyed = {job: key for job, key in keyed.items() if key and key != job.unique_key}
    if not keyed:
        return
    holders = twins.holders(change, list(keyed.values()))
    earlier = list(holders.values())
    firsts = [(j.id, key) for j, key in keyed.items() if holders.setdefault(key, j.id) == j.id]

    def take_keys() -> None:
        archive.lock(change, earlier)
        change.db.update("fusee_job", ["id", "unique_key"], firsts)

    if not unless_locked(change.db, take_keys):
        # A caller's open transaction has one of the keys. Waiting for it would stop the node, so
        # these come back later, each at its own time, and all but that one get through.
        later = []
        for job in keyed:
            pause = change.now + random.randrange(SECOND, 3 * SECOND)
            later.append((job.id, states.SCHEDULED, max(admitted.pop(job)["due"], pause)))
        change.db.update("fusee_job", ["id", "state", "due"], later)
        return
    for job, key in keyed.items():
        if holders[key] != job.id:
            del admitted[job]
            twins.give_way(change, job.id, holders[key], twins.duplicate_of(holders[key]))


def _refuse(change: Change, job: _New, args: object, error: Exception) -> None:
    """Fails one row, first made fit for listings to read."""
    task = printable(storable(str(job.task), limits.NAME - 10))
    args = None if args is None else storable(str(args), limits.ERROR)
    clean: dict[str, Any] = {"id": job.id, "task": task, "args": args, "created": change.now}
    clean |= dict.fromkeys(("queue", "priority", "due", "options", "schedule", "gate"))
    clean |= dict.fromkeys(_COUNTERS, 0)
    change.db.update("fusee_job", list(clean), [list(clean.values())])
    reason = f"the row is malformed: {error}"
    archive.end_waiting(change, archive.lock(change, [job.id]), states.FAILED, reason)
    change.note("", "malformed", f"job {job.id} failed: {reason}", job.id)
