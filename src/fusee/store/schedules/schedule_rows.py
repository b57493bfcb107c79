"""A schedule's row: what is declared, what an operator wished, and what was observed.

A deploy writes only the first part, an operator the second, and the runs the third. The pure
functions `plan_of` and `switch_of` merge them into what the schedule does.
"""

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Struct

from fusee.errors import NotFound, suggest
from fusee.model import limits
from fusee.model.jobs import gates
from fusee.model.jobs.lanes import decode_placement, encode_placement, placement_key
from fusee.model.nodes.hosts import Host, placement_of
from fusee.model.schedules import each_host
from fusee.model.schedules.plans import ON, Plan, plan_of, switch_of
from fusee.store.db.dialects.base import Session

TEMPLATES = -1  # This is their placement key. No node fires them.


class ScheduleRow(Struct, array_like=True, gc=False):
    id: int
    name: str
    # Declared.
    origin: str
    zone: str
    declared: str
    template: str | None
    retired: int
    created: int
    changed: int
    task: str | None  # These three are set only for a data schedule.
    args: str | None
    call_options: str | None
    # Wished.
    wish: str | None
    edits: str | None
    # Observed.
    halted: int
    failures: int  # runs in a row
    backoff: int  # it makes no job before this time
    skip_kind: str | None  # while times are being skipped: why, and since when
    skip_since: int | None
    booted: int | None
    last_job: int | None
    last_run: int | None
    last_end: int | None
    last_success: int | None
    reason: str | None
    recent_jobs: str | None
    # Derived.
    switch: str
    hosts: str | None
    placement: int
    next_run: int | None
    aimed: int | None

    @property
    def plan(self) -> Plan:
        return plan_of(self.declared, self.edits, self.zone)

    @property
    def description(self) -> str | None:
        """Read without the time rule, which is slow to parse."""
        options = msgspec.json.decode(self.declared) | msgspec.json.decode(self.edits or "{}")
        description: str | None = options.get("description")
        return description

    @property
    def active(self) -> bool:
        return self.switch == ON and not self.retired and not self.halted

    @property
    def is_data(self) -> bool:
        return self.task is not None

    @property
    def task_name(self) -> str:
        return self.task or self.name

    @property
    def recent(self) -> list[int]:
        """The last runs of a data schedule that have started, oldest first."""
        return msgspec.json.decode(self.recent_jobs or "[]", type=list[int])

    def remember_run(self, job: int) -> None:
        jobs = [*(other for other in self.recent if other != job), job]
        self.recent_jobs = msgspec.json.encode(jobs[-limits.RECENT_RUNS :]).decode()

    def gate(self, app: str) -> int | None:
        if self.is_data:  # its runs pass the gate of their task
            return None
        gate = gates.of_schedule(self.name, self.plan.options)
        return gate.id(app, None) if gate else None

    def update_switch(self) -> None:
        """Must follow each change of the declaration or the wish."""
        self.switch = switch_of(msgspec.json.decode(self.declared), self.wish)

    def update_placement(self) -> None:
        """Must follow each change of the declaration or the edits."""
        self.hosts, self.placement = placement_columns(self.plan.options)

    def aim(self, now: int, after: int | None = None) -> None:
        """Sets the cursor afresh. Times that passed while it was off are not made up for."""
        self.next_run = self.plan.next_after(self.name, after or now) if self.active else None
        self.aimed = now

    def rewind(self, now: int) -> None:
        """After a step back of the clock, an interval or back-off lasts its length at most."""
        if self.last_end and self.last_end > now:
            self.backoff = min(self.backoff, now + max(0, self.backoff - self.last_end))
        rule = self.plan.rule
        if rule and rule.every and self.retired:  # It goes on from here if it comes back.
            self.changed = min(self.changed, now)
        if rule and rule.every and self.next_run and self.aimed and self.aimed > now:
            cursor = self.next_run
            # The first time on the grid that is not so near as to repeat the last run at once.
            self.aim(now, after=now + max(0, min(cursor - self.aimed, rule.every // 2) - 1))
            self.next_run = min(cursor, self.next_run or cursor)

    def forget_future(self, now: int, future: int) -> None:
        """What lies beyond `future` was stored by a wrong clock, and nothing must wait for it."""
        if self.plan.rule and self.next_run and (self.aimed or 0) > future:
            self.aim(now)
        if self.changed > future:
            self.changed = now
        if (self.last_success or 0) > future:
            self.last_success = now
        if (self.booted or 0) > future:
            self.booted = now


COLUMNS = ScheduleRow.__struct_fields__


def placement_columns(options: Mapping[str, Any]) -> tuple[str | None, int]:
    """The columns `hosts` and `placement`."""
    placement = placement_of(options)
    key = TEMPLATES if each_host.is_template(options) else placement_key(placement)
    return encode_placement(placement), key


def placements_of(db: Session, app: str, host: Host) -> list[int]:
    """The placement keys of the schedules that this host may run, and therefore fires."""
    rows = db.query(
        "SELECT DISTINCT placement, hosts FROM fusee_schedule WHERE app = ? AND placement > 0", app
    )
    own = [key for key, hosts in rows if host.matches(decode_placement(hosts))]
    return [placement_key(()), *sorted(own)]


def copies_of(db: Session, app: str, template: str) -> list[str]:
    """The names of a template's copies on the hosts that match it now."""
    sql = "SELECT name FROM fusee_schedule WHERE app = ? AND placement > 0 AND retired = 0"
    return sorted(db.column(f"{sql} AND template = ?", app, template))


def select(db: Session, rest: str, *values: object) -> list[ScheduleRow]:
    rows = db.query(f"SELECT {', '.join(COLUMNS)} FROM fusee_schedule {rest}", *values)
    return msgspec.convert(rows, list[ScheduleRow])


def locked(db: Session, ids: list[int]) -> list[ScheduleRow]:
    return select(db, "NOT INDEXED WHERE id IN ? ORDER BY id FOR UPDATE", ids) if ids else []


def find(db: Session, app: str, name: str, lock: bool = False) -> ScheduleRow | None:
    # With `=`, a plan that PostgreSQL has made while the table was small may use the other index.
    rest = f"WHERE app = ? AND name BETWEEN ? AND ? ORDER BY name{' FOR UPDATE' if lock else ''}"
    rows = select(db, rest, app, name, name) if name.isprintable() else []
    return rows[0] if rows else None


def named(db: Session, app: str, name: str, lock: bool = False) -> ScheduleRow:
    if row := find(db, app, name, lock):
        return row
    hint = suggest(name, names(db, app, limit=2000)) or " `fusee status` lists them."
    raise NotFound(f"There is no schedule {name!r} in {db.dialect.shown}.{hint}")


def names(db: Session, app: str, limit: int = 1 << 62) -> list[str]:
    sql = "SELECT name FROM fusee_schedule WHERE app = ? AND retired = 0 LIMIT ?"
    return db.column(sql, app, limit)


def save(db: Session, rows: Iterable[ScheduleRow], columns: Sequence[str] = COLUMNS[1:]) -> None:
    values = attrgetter("id", *columns)
    db.update("fusee_schedule", ["id", *columns], [values(row) for row in rows])


def names_of_copies(db: Session, app: str, name: str) -> list[str]:
    """The hosts' copies of the schedule with this name, if it is one with `each_host`."""
    names = "SELECT name FROM fusee_schedule WHERE app = ?"
    if not db.column(f"{names} AND name = ? AND placement = {TEMPLATES}", app, name):
        return []
    return db.column(f"{names} AND placement > 0 AND template = ?", app, name)
