"""Adds jobs, in a transaction of our own or in the caller's.

On a server, a caller's transaction only inserts here. It locks no shared row and meets no unique
index, so nothing waits for it however long it stays open. A node does the rest after the commit.
On SQLite the caller has the whole file anyway, and everything is done at once.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from fusee.model import options as opts
from fusee.model import states
from fusee.model.calls.keys import CallKeys
from fusee.model.calls.masks import mask_for, secret_option_for
from fusee.model.declarations.tasks import COMMAND, PIPELINE, JobRules, TaskSpec
from fusee.model.environment import secrets
from fusee.model.jobs import batches, flow
from fusee.model.jobs.gates import Gate
from fusee.model.jobs.lanes import UNADMITTED, Lane, LaneKind, encode_placement
from fusee.model.nodes.hosts import placement_of
from fusee.model.states import WaitReason
from fusee.store import catalog, todo
from fusee.store.catalog import canonical
from fusee.store.db.dialects.base import Session
from fusee.store.db.dialects.rows import split_shared
from fusee.store.jobs import gate_lines, unique_keys
from fusee.store.todo import TodoKind
from fusee.timing.moments import SECOND, to_micros

INLINE = 600  # a payload up to this size stands in its job's row, and is read with the claim
_PREVIEW = 200  # what the row holds of a larger one
_LANE_KINDS = {COMMAND: LaneKind.COMMANDS, PIPELINE: LaneKind.PIPELINES}
_TIMES = ("delay", "at", "expires")
_KEPT_OPTIONS = (
    *JobRules._fields,
    "hosts",
    "limit",
    "rate",
    "unique_until",
    *flow.OPTIONS,
    "group",
    *opts.RULE,
    *opts.LOOP,
)


class Times(NamedTuple):
    due: int | None
    waiting_since: int | None
    expires: int | None


class Draft:
    """What the jobs of one call have in common. Every way of adding a job goes through one."""

    def __init__(
        self,
        app: str,
        name: str,
        task: TaskSpec | None,
        given: Mapping[str, Any],
        kind: LaneKind | None = None,
    ) -> None:
        """Without `task`, the jobs wait for a node that knows it to admit them."""
        self.app = app
        self.options = opts.merged(task.options if task else {}, given)
        self.is_timed = not self.options.keys().isdisjoint(_TIMES)
        self.task = task
        flow.check_job(name, self.options)
        # Where such a job waits depends on other jobs, or on what is declared now. Whether a call's
        # own limit differs from its task's is not for a producer to say, whose code may be old.
        has_own_gate = (
            bool(task) and kind is None and not given.keys().isdisjoint(("limit", "rate"))
        )
        self.needs_arrival = has_own_gate or flow.flow_of(self.options) != flow.NO_FLOW
        self.gate = task.gate_for(self.options) if task else None
        kept = opts.only(given, _KEPT_OPTIONS)
        if secret := mask_for(task, given.get("secret") or ()).as_option():
            kept["secret"] = secret  # No node may have declared the task yet, and code changes.
        self.columns: dict[str, Any] = {"app": app, "task": name}
        if task:
            queue, priority = self.options.get("queue", "default"), self.options.get("priority", 0)
            own_kind = _LANE_KINDS.get(task.kind, LaneKind.FUNCTIONS)
            lane = Lane(kind or own_kind, queue, hosts=placement_of(self.options))
            self.columns |= {"queue": queue, "priority": priority, "place": -priority}
            self.columns |= {"lane_key": lane.key, "lane_kind": int(lane.kind), "checked": 1}
            if task.batch:
                batches.check_item_options(name, given)
                self.columns["batch"] = batches.batch_id(app, name)
            if lane.hosts:
                self.columns["hosts"] = encode_placement(lane.hosts)
        else:
            self.columns |= opts.only(self.options, ("queue", "priority"))
            kept |= opts.only(given, ["unique"])
        if meta := opts.merged(given.get("meta") or {}):
            self.columns["meta"] = canonical(meta)
        if self.needs_arrival and not given.get("unique", True):
            kept["unique"] = False  # Admission would otherwise give the job its task's.
        self.kept_options = kept
        if kept:
            self.columns["options"] = canonical(kept)

    def times(self, now: int) -> Times:
        options, due, since, expires = self.options, None, None, None
        if "at" in options:
            due = _moment(options["at"], now)
        elif options.get("delay"):
            due, since = _moment(options["delay"], now), now
        if "expires" in options:
            expires = _moment(options["expires"], now)
        return Times(due, since, expires)


def _moment(value: float | str, now: int) -> int:
    if isinstance(value, str):
        return to_micros(datetime.fromisoformat(value))
    return now + int(value * SECOND)


def insert_jobs(
    db: Session,
    draft: Draft,
    payloads: Sequence[str],
    keys: Sequence[CallKeys] = (),
    *,
    has_dependencies: bool = False,
    parent: int | None = None,
    will_arrive: bool = False,
) -> list[int]:
    """The id of each job, or of the unfinished duplicate that stands for it.

    Jobs that have dependencies are blocked, and the caller must go on to `barriers.attach`.
    Jobs under flow control await admission, unless the caller sees to it that they `will_arrive`.
    """
    shared = dict(draft.columns)
    if secrets.of_process and (secret := secret_option_for(payloads, secrets.of_process)):
        kept = draft.kept_options
        shared["options"] = canonical(kept | {"secret": [*kept.get("secret", ()), *secret]})
    if parent:
        shared["parent"] = parent
    is_unique = bool(keys) and keys[0].unique is not None
    if not db.dialect.is_server:  # the column's default would not follow a test's frozen clock
        shared["created"] = db.now()
    reason = None
    if draft.is_timed or db.dialect.skew:
        now = shared["created"] = db.now()
        times = draft.times(now)
        shared |= times._asdict()
        if times.due is not None and times.due > now:
            reason = WaitReason.DELAY

    own: dict[str, Sequence[Any]] = {"args": payloads}
    size = max(map(len, payloads))
    if size <= INLINE:
        shared["size"] = size
    else:
        own["size"] = list(map(len, payloads))
        if not is_unique:  # there we could not tell whose payload a duplicate's id should get
            own["args"] = [text if len(text) <= INLINE else text[:_PREVIEW] for text in payloads]
    if keys and keys[0].limit is not None:
        own["limit_key"] = [call.limit for call in keys]

    gates: set[int] = set()
    if (is_unique and db.may_only_insert) or (draft.needs_arrival and not will_arrive):
        shared |= UNADMITTED.columns | {"place": 0}
        reason = None  # a node sees to its time too
    elif reason and not draft.task and _is_ordered(db, draft.app, shared["task"]):
        reason = None  # it must take its place now, and not when its time has come
    if has_dependencies:
        reason = WaitReason.DEPENDENCIES
    elif draft.gate and not draft.needs_arrival and shared["lane_kind"] != LaneKind.NEW:
        limit_keys = own.get("limit_key") or [None] * len(payloads)
        own["gate"] = [draft.gate.id(draft.app, key) for key in limit_keys]
        if reason is None:
            own["wait_reason"], gates = _queue_at_gates(db, draft.gate, own["gate"])
            own["state"] = [states.BLOCKED if at else states.READY for at in own["wait_reason"]]
    if reason:
        shared |= {"state": reason.state, "wait_reason": int(reason)}

    if is_unique:
        own["unique_key"] = unique_keys.in_use(db, keys)
    columns, rows = list(own), list(zip(*own.values(), strict=True))
    if is_unique and not db.may_only_insert:
        ids = unique_keys.insert_or_merge(db, shared, columns, rows)
    else:
        ids = db.insert("fusee_job", columns, rows, shared=shared, ids=True)
    if size > INLINE and not is_unique:
        large = [row for row in zip(ids, payloads, strict=True) if len(row[1]) > INLINE]
        db.insert("fusee_payload", ["job", "args"], large)
    if gates:
        todo.add_each(db, draft.app, TodoKind.OPEN_GATE, list(gates))
    return ids


def _is_ordered(db: Session, app: str, name: str) -> bool:
    read = db.read_elsewhere or (lambda work: work(db))
    task = read(lambda own: catalog.find(own, app, name))
    return bool(task and task.options.get("ordered"))


def _queue_at_gates(
    db: Session, gate: Gate, ids: Sequence[int]
) -> tuple[list[int | None], set[int]]:
    """Each new job's wait reason, and the gates that a node must be told to look at."""
    at_gate: int = int(WaitReason.GATE)
    if db.may_only_insert:
        return [at_gate] * len(ids), set(ids)
    # The first job at a gate can be ready at once, unless jobs that are gone have used up a rate.
    free = set() if gate.rate else gate_lines.deserted(db, set(ids))
    reasons: list[int | None] = []
    for one in ids:
        reasons.append(None if one in free else at_gate)
        free.discard(one)
    blocked_at = {one for one, reason in zip(ids, reasons, strict=True) if reason}
    return reasons, blocked_at - gate_lines.sure_to_open(db, blocked_at)


class Run(NamedTuple):
    """A job that a schedule makes."""

    schedule: int
    task: str
    created: int  # the time that it stands for
    lane: Lane
    priority: int
    options: str | None
    gate: int | None
    is_blocked: bool  # another job is at its gate already


_RUN_COLUMNS = (
    *("schedule", "task", "created", "queue", "lane_key", "priority", "place", "options", "gate"),
    *("hosts", "state", "wait_reason"),
)


def insert_runs(db: Session, app: str, runs: Sequence[Run], *, by_hand: bool) -> list[int]:
    """The same for many schedules at once, each of which makes a job or a few."""
    if not runs:
        return []
    blocked, ready = (WaitReason.GATE.state, int(WaitReason.GATE)), (states.READY, None)
    rows = [
        (
            *(run.schedule, run.task, run.created, run.lane.queue, run.lane.key),
            *(run.priority, -run.priority, run.options, run.gate, encode_placement(run.lane.hosts)),
            *(blocked if run.is_blocked else ready),
        )
        for run in runs
    ]
    same, columns, own = split_shared(_RUN_COLUMNS, rows)
    shared = {"app": app, "args": "{}", "lane_kind": int(LaneKind.SCHEDULES), "checked": 1}
    shared |= opts.merged(same, {"by_hand": 1 if by_hand else None})
    ids = db.insert("fusee_job", columns, own, shared=shared, ids=True)
    gates = {run.gate for run in runs if run.gate is not None and run.is_blocked}
    todo.add_each(db, app, TodoKind.OPEN_GATE, list(gates))
    return ids


class DataRun(NamedTuple):
    """A job that a data schedule makes. Admission completes it, like a job enqueued by name."""

    schedule: int
    task: str
    created: int  # the time that it stands for
    args: str
    options: str | None


def insert_data_runs(db: Session, app: str, runs: Sequence[DataRun], *, by_hand: bool) -> list[int]:
    shared = {"app": app} | ({"by_hand": 1} if by_hand else {})
    return db.insert("fusee_job", DataRun._fields, runs, shared=shared, ids=True)
