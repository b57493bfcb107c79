"""The tasks that nodes have declared and operators have stored, and the rules for their jobs."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.declarations.tasks import WITHOUT_CODE, TaskSpec
from fusee.model.jobs import gates
from fusee.model.jobs.flow import NO_FLOW, Flow, flow_of
from fusee.model.jobs.gates import NO_KEY, UNKNOWN_KEY, Gate
from fusee.model.jobs.lanes import Lane, LaneFacts
from fusee.model.jobs.resources import Resource
from fusee.model.nodes.coverage import Coverage, Reach
from fusee.model.nodes.maintenance import NO_MAINTENANCE
from fusee.model.schedules.plans import Plan, plan_of
from fusee.store import fleet, resources
from fusee.store.db.dialects.base import Session
from fusee.store.resources import ResourceRow

DECLARED, STORED = "declared", "stored"  # in code or a file; or only in the database
DATA = "data"  # a schedule that is only in the database, and calls a task of another name
EACH_HOST = "each host"  # one host's copy of a schedule
RETIRED = "retired"  # a command that was declared, and that no live node has any more

_MOST_TERMS = 10_000  # beyond one for each task: jobs' own options come in endless variety

decode_task = msgspec.json.Decoder(TaskSpec).decode


def canonical(data: object) -> str:
    return msgspec.json.encode(data, order="sorted").decode()


def find(db: Session, app: str, name: str) -> TaskSpec | None:
    found = lookup(db, app, name)
    return found[0] if found else None


def lookup(db: Session, app: str, name: str) -> tuple[TaskSpec, str] | None:
    """The task and its origin."""
    sql = "SELECT spec, origin FROM fusee_task WHERE app = ? AND name = ?"
    rows = db.query(sql, app, name) if name.isprintable() else []
    return (decode_task(rows[0][0]), rows[0][1]) if rows else None


def stored(db: Session, app: str) -> list[TaskSpec]:
    sql = "SELECT spec FROM fusee_task WHERE app = ? AND origin = ? ORDER BY name"
    return [decode_task(spec) for spec in db.column(sql, app, STORED)]


def unscheduled(db: Session, app: str) -> list[tuple[TaskSpec, str]]:
    """The commands and pipelines that have no schedule and have not retired, with their origins."""
    rows = db.query(
        "SELECT spec, origin FROM fusee_task t WHERE app = ? AND origin <> ? AND NOT EXISTS "
        "(SELECT 1 FROM fusee_schedule s WHERE s.app = t.app AND s.name = t.name) ORDER BY name",
        app,
        RETIRED,
    )
    tasks = [(decode_task(spec), origin) for spec, origin in rows]
    return [(task, origin) for task, origin in tasks if task.kind in WITHOUT_CODE]


def names(db: Session, app: str) -> list[str]:
    return db.column("SELECT name FROM fusee_task WHERE app = ? ORDER BY name", app)


def stored_texts(db: Session, app: str, names: list[str]) -> dict[str, str]:
    return dict(
        db.query("SELECT name, spec FROM fusee_task WHERE app = ? AND name IN ?", app, names)
    )


def save(db: Session, app: str, tasks: Sequence[TaskSpec], origin: str) -> set[str]:
    """The names of those that are new or have changed."""
    sql = "SELECT name, origin, spec FROM fusee_task WHERE app = ? AND name IN ?"
    have = {tuple(row) for row in db.query(sql, app, [task.name for task in tasks])}
    rows = [
        (task.name, origin, canonical(task if origin == STORED else _public(task)))
        for task in tasks
    ]
    fresh = sorted((app, *row) for row in rows if row not in have)
    db.upsert("fusee_task", ["app", "name", "origin", "spec"], fresh)
    return {name for _, name, _, _ in fresh}


def _public(task: TaskSpec) -> TaskSpec:
    """A declared command runs from its node's own copy, so its secrets need not be stored."""
    if "env" not in task.options:
        return task
    return task._replace(options=task.options | {"env": dict.fromkeys(task.options["env"], "")})


class StartRules(NamedTuple):
    """What decides when a task's jobs may start. It is the same for every node and producer."""

    task: TaskSpec
    plan: Plan | None = None  # of its schedule

    @classmethod
    def of_schedule(cls, name: str, plan: Plan) -> "StartRules":
        shared = opts.only(plan.options, ("uses", "group"))
        return cls(TaskSpec(name, "", shared, gate=gates.of_schedule(name, plan.options)), plan)


class Terms(NamedTuple):
    """The same for one job, with its own options on top of its task's."""

    name: str  # of its task, never an alias
    gate: Gate | None = None
    gate_id: int = 0  # for a job with no key
    flow: Flow = NO_FLOW
    resources: tuple[Resource, ...] = ()
    group: str | None = None  # one of those
    holds_gate_in_waits: bool = False  # A schedule's run or a pipeline is under way all the while.
    needs_key: bool = False
    needs_unique_key: bool = False  # only a worker can compute it
    former_gate_ids: tuple[int, ...] = ()  # `gate_id` under each of its task's aliases

    @property
    def is_plain(self) -> bool:
        return self.gate is None and self.flow == NO_FLOW and not self.resources

    def key_of(self, limit_key: int | None) -> int:
        if limit_key is None:
            return UNKNOWN_KEY if self.needs_key else NO_KEY
        return limit_key

    def lacks_keys(self, limit_key: int | None, unique_key: str | None) -> bool:
        lacks_limit_key = self.needs_key and limit_key is None
        return lacks_limit_key or (self.needs_unique_key and not unique_key)


class Catalog:
    """Remembers what was read of the tasks. A node keeps one until the app's version changes."""

    def __init__(
        self,
        app: str,
        known: Mapping[str, TaskSpec] | None = None,
        version: int | None = None,
        reach: Reach | None = None,
        released: int = 0,
    ) -> None:
        """A node gives the tasks that it can run, its reach, and when it loaded its code."""
        self.app = app
        self.known = known or {}
        self.version = version
        self.reach = reach
        self.released = released
        self.paused: Collection[str] = ()
        self.maintenance = NO_MAINTENANCE
        self._stored: dict[str, TaskSpec | None] = {}
        self._rules: dict[str, StartRules | None] = {}
        self._terms: dict[tuple[str, str | None], Terms] = {}
        self._resources: dict[str, ResourceRow] | None = None
        self._nodes: list[Reach] | None = None
        self._covered: dict[tuple[object, ...], bool] = {}

    def forget(self) -> None:
        self._stored.clear()
        self._rules.clear()
        self._terms.clear()
        self._covered.clear()
        self._nodes = self._resources = None

    def is_current(self, db: Session) -> bool:
        version: int | None = db.value("SELECT version FROM fusee_app WHERE app = ?", self.app)
        return version == self.version

    def task(self, db: Session, name: str) -> TaskSpec | None:
        """The task as this node knows it, or else as some other has declared it."""
        if found := self.known.get(name):
            return found
        if name not in self._stored:
            self._stored[name] = find(db, self.app, name)
        return self._stored[name]

    def start_rules(self, db: Session, name: str) -> StartRules | None:
        """None if nobody has declared the task."""
        if name not in self._rules:
            self._read_rules(db, [name])
        return self._rules[name]

    def start_rules_of(self, db: Session, names: set[str]) -> dict[str, StartRules]:
        self.read_ahead(db, names)
        return {name: rules for name in names if (rules := self._rules[name])}

    def read_ahead(self, db: Session, names: set[str]) -> None:
        """Reads in one go the rules that are about to be asked for."""
        if unread := names.difference(self._rules):
            self._read_rules(db, list(unread))

    def ruled_tasks(self, db: Session, names: set[str]) -> set[str]:
        """Those of the tasks that some rule is about, or that this node does not know."""
        declared = self.start_rules_of(db, names)
        ruled = {name for name in declared if not self.terms(db, name, None).is_plain}
        return ruled | {name for name in names if name not in self.known or self.known[name].batch}

    def terms(self, db: Session, task: str, own_options: str | None) -> Terms:
        """As they are declared and edited now, which the job's producer may not have known."""
        terms = self._terms.get((task, own_options))
        if terms is None:
            if len(self._terms) > _MOST_TERMS + len(self._rules):
                self._terms.clear()
            terms = self._terms[task, own_options] = self._terms_of(db, task, own_options)
        return terms

    def _terms_of(self, db: Session, name: str, own_options: str | None) -> Terms:
        if not (rules := self.start_rules(db, name)):
            return Terms(name)
        task, own = rules.task, msgspec.json.decode(own_options or "{}")
        options = opts.merged(task.options, own)
        gate, flow, group = task.gate_for(options), flow_of(options), options.get("group")
        used = {resource: self.resource(db, resource) for resource in flow.uses}
        if group:
            used[group] = self.resource(db, group, {"limit": 1})
            may_overlap = rules.plan and rules.plan.options.get("overlap") == "allow"
            if may_overlap and group not in self.resources(db):  # A limit that was given holds.
                used[group] = used[group]._replace(shared_by=name)
        return Terms(
            task.own_name,
            gate,
            gate.id(self.app, None) if gate else 0,
            flow,
            tuple(used[resource] for resource in sorted(used)),
            group=group if group in used else None,
            holds_gate_in_waits=rules.plan is not None or task.pipeline is not None,
            needs_key=task.needs_key(options),
            needs_unique_key=own.get("unique") is True,
            former_gate_ids=tuple(
                gate._replace(name=alias).id(self.app, None) for alias in task.names[1:] if gate
            ),
        )

    def resource(
        self, db: Session, name: str, implied: Mapping[str, Any] | None = None
    ) -> Resource:
        return self.resources(db).get(name, ResourceRow(name, {}, {})).over(implied)

    def resources(self, db: Session) -> dict[str, ResourceRow]:
        if self._resources is None:
            self._resources = resources.read(db, self.app)
        return self._resources

    def remember_schedule(self, name: str, plan: Plan) -> None:
        """Saves a read for a schedule whose row is at hand."""
        if name not in self._rules:
            self._rules[name] = StartRules.of_schedule(name, plan)

    def _read_rules(self, db: Session, names: list[str]) -> None:
        """The stored declaration decides, since this node's own may be an older release's."""
        tasks = {name: self.known.get(name) for name in names}
        where = "WHERE app = ? AND name IN ?"
        for name, spec in stored_texts(db, self.app, names).items():
            tasks[name] = decode_task(spec)
        self._rules |= {name: task and StartRules(task) for name, task in tasks.items()}
        sql = f"SELECT name, retired, declared, edits, zone FROM fusee_schedule {where}"
        for name, retired, *stored in db.query(f"{sql} AND task IS NULL", self.app, names):
            if retired and not self._is_abandoned(db, name):
                continue
            with contextlib.suppress(UsageError):  # firing it reports that
                self._rules[name] = StartRules.of_schedule(name, plan_of(*stored))

    def _is_abandoned(self, db: Session, name: str) -> bool:
        """A schedule that a deploy has removed may still have a run, which keeps its places."""
        is_unknown_here = self.reach is not None and name not in self.known
        return is_unknown_here and name not in fleet.declared(db, self.app).all()

    def coverage(self, db: Session) -> Coverage:
        if self._nodes is None:
            self._nodes = list(fleet.reaches(db, self.app).values())
        return Coverage(self._nodes, self.paused, self.maintenance)

    @property
    def own_coverage(self) -> Coverage:
        """What this node can start by itself."""
        return Coverage([self.reach] if self.reach else [], self.paused, self.maintenance)

    def is_covered(self, db: Session, facts: LaneFacts) -> bool:
        """Whether some live node would start such a job."""
        _, queue, task, *_ = facts
        key = (facts, queue in self.paused)
        if key not in self._covered:
            lane = Lane.of_row(*facts)._replace(task=task)
            self._covered[key] = self.own_coverage.covers(lane) or self.coverage(db).covers(lane)
        return self._covered[key]
