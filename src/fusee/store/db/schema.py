"""The tables, written once. Each dialect spells the types and indexes in its own way.

Times are microseconds since 1970 on the database's clock. docs/architecture.md explains the
tables; the columns of fusee_job that have a default are the documented SQL insert.
"""

from typing import NamedTuple

from fusee.model.states import READY


class Index(NamedTuple):
    name: str
    columns: str
    where: str = ""  # MySQL has no partial indexes, and indexes every row
    unique: bool = False


class Table(NamedTuple):
    name: str
    columns: dict[str, str]  # a type (serial, int, real, word, name, text, blob), then constraints
    key: str = ""  # the primary key, unless a serial column is
    indexes: tuple[Index, ...] = ()


_COUNT = "int NOT NULL DEFAULT 0"
_NAME = "name NOT NULL"
_WORD = "word NOT NULL"
_INT = "int NOT NULL"

JOB = Table(
    "fusee_job",  # unfinished jobs only, so that it stays small and hot
    {
        "id": "serial",
        "app": "word NOT NULL DEFAULT 'default'",
        "task": _NAME,
        "queue": "name",
        "priority": "int",
        "state": f"int NOT NULL DEFAULT {READY}",
        "lane": "name NOT NULL DEFAULT 'n'",
        "place": _COUNT,  # minus the priority: MariaDB 10.6 has no descending index
        "created": "int NOT NULL DEFAULT (NOW)",
        "due": "int",  # NULL: when it was created
        "expires": "int",
        "attempt": _COUNT,
        "failures": _COUNT,
        "crashes": _COUNT,
        "suspect": _COUNT,
        "owner": "int",  # the claim token: the id of the node that runs it, never reused
        "started": "int",
        "finished": "int",  # this and `result` stay NULL; they let both tables be read alike
        "schedule": "int",
        "gate": "name",
        "unique_key": "word",
        "size": _COUNT,
        "options": "text",
        "stop": "text",
        "error": "text",
        "result": "text",
        "args": "text",
    },
    indexes=(
        Index("fusee_job_ready", "app, lane, place, id", f"state = {READY}"),
        Index("fusee_job_due", "state, app, due", f"state <> {READY}"),
        Index("fusee_job_gate", "gate, state, place, id", "gate IS NOT NULL"),
        Index("fusee_job_unique", "unique_key", "unique_key IS NOT NULL", unique=True),
        Index("fusee_job_schedule", "schedule", "schedule IS NOT NULL"),
        Index("fusee_job_expires", "expires", "expires IS NOT NULL"),
    ),
)

HISTORY = Table(
    "fusee_history",
    {
        "id": _INT,
        "app": _WORD,
        "task": _NAME,
        "queue": "name",
        "priority": "int",
        "state": _INT,
        "created": _INT,
        "due": "int",
        "attempt": _INT,
        "owner": "int",
        "started": "int",
        "finished": _INT,
        "schedule": "int",
        "gate": "name",
        "unique_key": "word",
        "options": "text",
        "error": "text",
        "result": "text",
        "args": "text",
    },
    "id",
    (
        Index("fusee_history_state", "app, state, finished"),
        Index("fusee_history_task", "app, task, id"),
        Index("fusee_history_unique", "unique_key", "unique_key IS NOT NULL"),
    ),
)

ATTEMPT = Table(
    "fusee_attempt",  # an attempt that succeeded with nothing to tell has no row here
    {
        "job": _INT,
        "number": _INT,
        "owner": "int",
        "started": "int",
        "finished": "int",
        "outcome": "name",
        "exit_code": "int",
        "beat": "int",
        "done": "real",
        "total": "real",
        "note": "text",
        "error": "text",
        "output": "blob",
    },
    "job, number",
)

SCHEDULE = Table(
    "fusee_schedule",
    {
        "id": "serial",
        "app": _WORD,
        "name": _NAME,
        "origin": _NAME,
        "zone": _NAME,
        "wish": _NAME,
        "retired": _COUNT,
        "halted": _COUNT,
        "next_run": "int",  # the cursor; NULL while it makes no jobs
        "failures": _COUNT,
        "backoff": _COUNT,
        "skip_kind": "name",
        "skip_since": "int",
        "booted": "int",  # set for a schedule that runs at boot: the last boot that it served
        "created": _INT,
        "changed": _INT,
        "last_job": "int",
        "last_run": "int",
        "last_end": "int",
        "last_success": "int",
        "reason": "text",
        "declared": "text NOT NULL",
        "edits": "text",
    },
    indexes=(
        Index("fusee_schedule_name", "app, name", unique=True),
        Index("fusee_schedule_next", "app, next_run"),
    ),
)

TABLES = (
    Table("fusee_meta", {"name": _NAME, "value": _INT}, "name"),
    # `version` rises when tasks change, `signals` when a queue is paused or a job must stop.
    Table(
        "fusee_app", {"app": _WORD, "version": _COUNT, "signals": _COUNT, "notify": "text"}, "app"
    ),
    Table(
        "fusee_owner",
        {
            "id": "serial",
            "app": _WORD,
            "presence": _NAME,
            "host": _NAME,
            "pid": _INT,
            "started": _INT,
            "renewed": _INT,
            "expires": _INT,
            "turn": _COUNT,
            "info": "text",
        },
    ),
    Table("fusee_declared", {"owner": _INT, "app": _WORD, "names": "text"}, "owner"),
    Table(
        "fusee_task", {"app": _WORD, "name": _NAME, "origin": _NAME, "spec": "text"}, "app, name"
    ),
    Table("fusee_queue", {"app": _WORD, "name": _NAME, "paused": _INT}, "app, name"),
    JOB,
    HISTORY,
    # A large payload is written once, here, and its job's row holds only the start of it.
    Table("fusee_payload", {"job": _INT, "args": "text"}, "job"),
    ATTEMPT,
    SCHEDULE,
    Table("fusee_gate", {"id": _INT}, "id"),  # rows to lock; each stands for many gates
    Table(
        "fusee_hold",
        {"id": "serial", "app": _WORD, "gate": _NAME, "ends": _INT, "weight": _INT},
        indexes=(
            Index("fusee_hold_ends", "app, ends"),
            Index("fusee_hold_gate", "gate, ends", "weight > 0"),
        ),
    ),
    Table(
        "fusee_link",
        {"job": _INT, "needs": _INT, "met": _COUNT},
        "job, needs",
        (Index("fusee_link_needs", "needs"), Index("fusee_link_met", "job, met")),
    ),
    Table(
        "fusee_event",
        {
            "app": _WORD,
            "subject": _NAME,
            "first_at": _INT,
            "kind": _WORD,
            "last_at": _INT,
            "times": _INT,
            "job": "int",
            "detail": "text",
        },
        "app, subject, first_at, kind",
        (Index("fusee_event_last", "app, last_at"),),
    ),
    Table(
        "fusee_tally",
        {"app": _WORD, "minute": _INT, "name": _NAME}
        | dict.fromkeys(("done", "failed", "cancelled", "retried", "ran", "waited"), _COUNT),
        "app, minute, name",
    ),
    Table(
        "fusee_lock",
        {
            "id": "serial",  # the rising token
            "app": _WORD,
            "name_key": _NAME,
            "since": _INT,
            "expires": _INT,
            "evicted": _COUNT,
            "holder": "text",
        },
        indexes=(Index("fusee_lock_name", "app, name_key", unique=True),),
    ),
    Table(
        "fusee_incident",
        {"app": _WORD, "kind": _WORD, "subject": _NAME, "opened": _INT, "closed": "int"}
        | {"seen": _COUNT, "flaps": _COUNT},
        "app, kind, subject",
    ),
)

BY_NAME = {table.name: table for table in TABLES}
GATE_ROWS = 64


def type_of(table: str, column: str) -> str:
    kind = BY_NAME[table].columns[column].partition(" ")[0]
    return "int" if kind == "serial" else kind


def whole_args(table: str) -> str:
    return f"COALESCE((SELECT p.args FROM fusee_payload p WHERE p.job = {table}.id), args)"


def in_state(state: int) -> str:
    """A condition that SQLite can match to a partial index: it does not see that 3 <> 1.

    With `>` in its place, SQLite would search by that range once someone has run ANALYZE.
    """
    return f"state = {state}" if state == READY else f"state <> {READY} AND state = {state}"
