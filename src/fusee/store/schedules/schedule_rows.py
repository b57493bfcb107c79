"""A schedule's row."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

import msgspec
from msgspec import Struct

from fusee.errors import NotFound, suggest
from fusee.model import keys
from fusee.model.schedules import ON, Plan, gate_of, plan_of
from fusee.store.db.dialects.base import Session

PLACED = ("queue", "priority", "lane", "place")  # the columns that say where a job waits


class ScheduleRow(Struct, array_like=True, gc=False):
    id: int
    name: str
    origin: str
    zone: str
    wish: str
    retired: int
    halted: int
    next_run: int | None
    failures: int  # runs in a row
    backoff: int  # it makes no job before this time
    skip_kind: str | None  # while times are being skipped: why, and since when
    skip_since: int | None
    booted: int | None
    created: int
    changed: int
    last_job: int | None
    last_run: int | None
    last_end: int | None
    last_success: int | None
    reason: str | None
    declared: str
    edits: str | None

    @property
    def plan(self) -> Plan:
        return plan_of(self.declared, self.edits, self.zone)

    @property
    def gate(self) -> str | None:
        return gate_of(self.name, self.plan.options)

    @property
    def placement(self) -> tuple[str, int, str, int]:
        """Its runs' values for `PLACED`."""
        options = self.plan.options
        queue, priority = options.get("queue", "default"), options.get("priority", 0)
        return queue, priority, keys.SCHEDULES + queue, -priority

    @property
    def active(self) -> bool:
        return self.wish == ON and not self.retired and not self.halted

    def aim(self, now: int) -> None:
        """Sets the cursor afresh. Times that passed while it was off are not made up for."""
        self.next_run = self.plan.next_after(self.name, now) if self.active else None


COLUMNS = ScheduleRow.__struct_fields__


def select(db: Session, rest: str, *values: object) -> list[ScheduleRow]:
    rows = db.query(f"SELECT {', '.join(COLUMNS)} FROM fusee_schedule {rest}", *values)
    return msgspec.convert(rows, list[ScheduleRow])


def locked(db: Session, ids: list[int]) -> list[ScheduleRow]:
    return select(db, "NOT INDEXED WHERE id IN ? ORDER BY id FOR UPDATE", ids) if ids else []


def find(db: Session, app: str, name: str, lock: bool = False) -> ScheduleRow | None:
    rest = "WHERE app = ? AND name = ?" + " FOR UPDATE" * lock
    rows = select(db, rest, app, name) if name.isprintable() else []
    return rows[0] if rows else None


def named(db: Session, app: str, name: str, lock: bool = False) -> ScheduleRow:
    if row := find(db, app, name, lock):
        return row
    hint = suggest(name, names(db, app)[:2000]) or " `fusee status` lists them."
    raise NotFound(f"There is no schedule {name!r} in {db.dialect.shown}.{hint}")


def names(db: Session, app: str) -> list[str]:
    return db.column("SELECT name FROM fusee_schedule WHERE app = ? AND retired = 0", app)


def save(db: Session, rows: Iterable[ScheduleRow], columns: Sequence[str] = COLUMNS[1:]) -> None:
    values = attrgetter("id", *columns)
    db.update("fusee_schedule", ["id", *columns], [values(row) for row in rows])
