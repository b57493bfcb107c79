"""The tasks that nodes have declared and operators have stored."""

from collections.abc import Sequence

import msgspec

from fusee.model.tasks import COMMAND, TaskSpec
from fusee.store.db.dialects.base import Session

DECLARED, STORED = "declared", "stored"  # in code or a file; or only in the database
RETIRED = "retired"  # a command that was declared, and that no live node has any more

_decode = msgspec.json.Decoder(TaskSpec).decode


def canonical(data: object) -> str:
    return msgspec.json.encode(data, order="sorted").decode()


def find(db: Session, app: str, name: str) -> TaskSpec | None:
    found = lookup(db, app, name)
    return found[0] if found else None


def lookup(db: Session, app: str, name: str) -> tuple[TaskSpec, str] | None:
    """The task and its origin."""
    sql = "SELECT spec, origin FROM fusee_task WHERE app = ? AND name = ?"
    rows = db.query(sql, app, name) if name.isprintable() else []
    return (_decode(rows[0][0]), rows[0][1]) if rows else None


def stored(db: Session, app: str) -> list[TaskSpec]:
    sql = "SELECT spec FROM fusee_task WHERE app = ? AND origin = ? ORDER BY name"
    return [_decode(spec) for spec in db.column(sql, app, STORED)]


def unscheduled(db: Session, app: str) -> list[tuple[TaskSpec, str]]:
    """The commands that have no schedule and have not retired, each with its origin."""
    rows = db.query(
        "SELECT spec, origin FROM fusee_task t WHERE app = ? AND origin <> ? AND NOT EXISTS "
        "(SELECT 1 FROM fusee_schedule s WHERE s.app = t.app AND s.name = t.name) ORDER BY name",
        app,
        RETIRED,
    )
    return [(task, origin) for spec, origin in rows if (task := _decode(spec)).kind == COMMAND]


def names(db: Session, app: str) -> list[str]:
    return db.column("SELECT name FROM fusee_task WHERE app = ? ORDER BY name", app)


def save(db: Session, app: str, tasks: Sequence[TaskSpec], origin: str) -> bool:
    """Whether anything changed."""
    sql = "SELECT name, origin, spec FROM fusee_task WHERE app = ? AND name IN ?"
    have = {tuple(row) for row in db.query(sql, app, [task.name for task in tasks])}
    rows = [
        (task.name, origin, canonical(task if origin == STORED else _public(task)))
        for task in tasks
    ]
    fresh = sorted((app, *row) for row in rows if row not in have)
    db.upsert("fusee_task", ["app", "name", "origin", "spec"], fresh)
    return bool(fresh)


def _public(task: TaskSpec) -> TaskSpec:
    """A declared command runs from its node's own copy, so its secrets need not be stored."""
    if "env" not in task.options:
        return task
    return task._replace(options=task.options | {"env": dict.fromkeys(task.options["env"], "")})
