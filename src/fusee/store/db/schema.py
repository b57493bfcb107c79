"""The tables, written once. Each dialect spells the types and indexes in its own way.

Times are microseconds since 1970 on the database's clock. A flag is 1 or NULL unless it has a
default. docs/architecture.md explains the tables, and docs/sql-insert.md names the columns of
fusee_job that other programs may write.
"""

from typing import NamedTuple

from fusee.model.states import BLOCKED, CANCELLED, DONE, READY, RUNNING, WaitReason


class Index(NamedTuple):
    name: str
    columns: str
    where: str = ""  # MySQL has no partial indexes, and indexes every row
    unique: bool = False


class Check(NamedTuple):
    name: str
    condition: str


class Table(NamedTuple):
    name: str
    columns: dict[str, str]  # a type (serial, int, real, word, name, text, blob), then constraints
    key: str = ""  # the primary key, unless a serial column is
    indexes: tuple[Index, ...] = ()
    checks: tuple[Check, ...] = ()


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
        "wait_reason": "int",  # a WaitReason
        "lane_key": _COUNT,  # this, `lane_kind`, `refused_by` and `hosts` are a Lane's `columns`
        "lane_kind": _COUNT,
        "place": _COUNT,  # minus the priority: MariaDB 10.6 has no descending index
        "created": "int NOT NULL DEFAULT (NOW)",  # for a run, its schedule's time
        "due": "int",  # NULL: when it was created
        "waiting_since": "int",  # if `due` was given as a duration: when that began; else NULL or 0
        "expires": "int",
        "attempt": _COUNT,
        "failures": _COUNT,
        "crashes": _COUNT,
        "suspect": _COUNT,  # deaths that it was near, since it last ended on its own
        "owner": "int",  # the claim token: the id of the node that runs it, never reused
        "started": "int",
        "schedule": "int",
        "by_hand": "int",  # a person asked for this run, so its schedule's windows do not bind it
        "parent": "int",  # the job whose `job.run` has made it
        "resumes": "int",  # its attempt is not over: the WaitReason of its last durable wait
        "awaits": "int",  # the job in whose `result()` it waits
        "awaits_in": "int",  # and the attempt that said so, since a crash leaves `awaits` set
        "checked": "int",  # code that has its task has accepted its arguments
        "limit_key": "int",  # a hash of what its task's `key` gave; NULL until that is known
        "gate": "int",  # the id of the Gate at which it waits or has a place
        "batch": "int",  # the `batch_id` of its task, if it is an item of a batch
        "batch_ends": "int",  # if this is its `due` too, it has had its wait for further items
        "unique_key": "word",
        "holds_key": "int",  # a new call with its unique key is merged into it
        "size": _COUNT,
        "stop_reason": "int",  # the EndReason of a cancel that came while it ran
        "stop": "text",  # and that cancel's message
        "refused_by": "text",
        "hosts": "text",
        "options": "text",
        "meta": "text",
        "error": "text",
        "args": "text",
    },
    indexes=(
        Index("fusee_job_ready", "app, lane_key, place, id", f"state = {READY}"),
        Index("fusee_job_due", "state, app, due", f"state <> {READY}"),
        Index("fusee_job_gate", "gate, state, wait_reason, place, id", "gate IS NOT NULL"),
        # NULLs are never equal, so a row that does not hold its key conflicts with nothing. They
        # also sort first, which keeps such rows clear of the next-key locks that MySQL takes.
        Index("fusee_job_unique", "holds_key, unique_key", "unique_key IS NOT NULL", unique=True),
        Index("fusee_job_schedule", "schedule", "schedule IS NOT NULL"),
        Index("fusee_job_expires", "expires", "expires IS NOT NULL"),
        Index(
            "fusee_job_batch",
            "batch, wait_reason, state, lane_key, limit_key, place, id",
            f"batch IS NOT NULL AND state <> {RUNNING}",
        ),
    ),
    checks=(
        Check("fusee_job_is_unfinished", f"state BETWEEN {READY} AND {BLOCKED}"),
        Check("fusee_job_runs_iff_owned", f"(state = {RUNNING}) = (owner IS NOT NULL)"),
        Check("fusee_job_waits_with_reason", f"(state > {RUNNING}) = (wait_reason IS NOT NULL)"),
        Check(
            "fusee_job_blocked_at_its_gate",
            f"(state = {BLOCKED} AND gate IS NOT NULL) = "
            f"(COALESCE(wait_reason, 0) = {WaitReason.GATE:d}) "
            f"OR wait_reason = {WaitReason.RESOURCE:d} AND wait_reason IS NOT NULL",
        ),
        Check(
            "fusee_job_has_no_place_until_admitted",
            "lane_kind > 0 OR "
            "(owner IS NULL AND gate IS NULL AND (lane_key = 0) = (refused_by IS NULL))",
        ),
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
        "end_reason": _INT,  # an EndReason
        "replaced_by": "int",  # the job with the same unique key that does its work
        "lane_kind": _COUNT,
        "hosts": "text",
        "created": _INT,
        "due": "int",
        "attempt": _INT,
        "owner": "int",
        "started": "int",
        "finished": _INT,
        "schedule": "int",
        "parent": "int",
        "limit_key": "int",
        "unique_key": "word",
        "options": "text",
        "meta": "text",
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
    (Check("fusee_history_is_finished", f"state BETWEEN {DONE} AND {CANCELLED}"),),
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
        "error_class": "text",
        "beat": "int",
        "done": "real",
        "total": "real",
        "note": "text",
        "error": "text",
        "output": "blob",  # written when it ends; until then it is in fusee_output
        "held_since": "int",  # it was over by then, but for what `held_by` names
        "held_by": "text",
    },
    "job, number",
)

SCHEDULE = Table(
    "fusee_schedule",
    {
        "id": "serial",
        "app": _WORD,
        "name": _NAME,
        # What is declared.
        "origin": _NAME,
        "zone": _NAME,
        "declared": "text NOT NULL",
        "template": "name",  # the schedule with `each_host` of which this is one host's copy
        "retired": _COUNT,
        "created": _INT,
        "changed": _INT,
        # For a data schedule, the call that each run makes. Any other runs the task of its name.
        "task": "name",
        "args": "text",
        "call_options": "text",
        # What an operator wished.
        "wish": "name",  # on, off or stop; NULL while the declaration's `enabled` decides
        "edits": "text",
        # What was observed.
        "halted": _COUNT,
        "failures": _COUNT,
        "backoff": _COUNT,
        "skip_kind": "name",
        "skip_since": "int",
        "booted": "int",  # set for a schedule that runs at boot: the last boot that it served
        "last_job": "int",
        "last_run": "int",
        "last_end": "int",
        "last_success": "int",
        "reason": "text",
        "recent_jobs": "text",  # of a data schedule, which the history has no index to find
        # What follows from the three, stored so that SQL can filter by it.
        "switch": _NAME,  # on, off or stop
        "hosts": "text",
        "placement": _COUNT,  # stands for `hosts` in the index: 0 for any host, -1 for a template
        "next_run": "int",  # the cursor; NULL while it makes no jobs
        "aimed": "int",  # when the cursor was set; NULL if an operator chose it
    },
    indexes=(
        Index("fusee_schedule_name", "app, name", unique=True),
        Index("fusee_schedule_next", "app, placement, next_run"),
    ),
    checks=(Check("fusee_schedule_obeys_wish", "wish IS NULL OR switch = wish"),),
)

# Jobs that wait for the same other jobs stand behind one barrier, so that a group after a group
# costs the sum of their sizes. A barrier has the id of the first job that stood behind it.
DEPENDENCIES = (
    Table("fusee_barrier", {"id": _INT}, "id"),
    Table(
        "fusee_need",  # `status`: 0 met, 1 unmet, 2 broken, 3 not looked up yet
        {"id": "serial", "barrier": _INT, "job": _INT, "status": _INT},
        indexes=(
            Index("fusee_need_job", "job, status"),
            Index("fusee_need_barrier", "barrier, status"),
        ),
    ),
    Table(
        "fusee_dependent",  # `status`: 0 waiting, 1 passed or gone, 2 cancelled by its barrier
        {"job": _INT, "barrier": _INT, "status": _INT},
        "job",
        (Index("fusee_dependent_barrier", "barrier, status, job"),),
    ),
)

HOSTS = (
    Table(
        "fusee_host",  # every host that has had a node, until a person retires it
        {
            "app": _WORD,
            "name": _WORD,
            "labels": "text",
            "seen": _INT,  # when one of its nodes last joined or left
            "successor": "word",  # it was renamed, and this host answers to its name
        },
        "app, name",
    ),
    Table(
        "fusee_node_host",  # it outlives the node, so that the history need not name a host
        {"node": _INT, "app": _WORD, "host": _WORD, "departed": "int"},
        "node",
        (Index("fusee_node_host_departed", "app, departed"),),
    ),
    Table(
        "fusee_maintenance",  # the last period of each host, or of all
        {"app": _WORD, "host": _WORD, "began": _INT, "ends": _INT, "closed": _COUNT},
        "app, host",
    ),
)

# Durable functions. store/jobs/durable/ explains how these work together.
DURABLE = (
    Table(
        "fusee_step",
        {
            "job": _INT,
            "name_key": _INT,  # a hash of its kind and its name
            "kind": _INT,  # a StepKind
            "status": _INT,  # a StepStatus
            "place": _INT,  # in the order in which the job has begun its steps
            "started": _INT,
            "finished": "int",
            "due": "int",  # the end of a sleep, or a signal's timeout
            "duration": "int",  # if `due` was given as a duration
            "signal_id": "int",  # the signal that it has taken
            "name": _NAME,
            "awaits": "text",  # a JSON list: the names of signals, or the ids of children
            "error": "text",
            "result": "text",
        },
        "job, name_key",
    ),
    Table(
        "fusee_signal",
        {
            "id": "serial",
            "app": "word NOT NULL DEFAULT 'default'",
            "name": _NAME,
            "created": "int NOT NULL DEFAULT (NOW)",
            "newest_job": "int",  # jobs up to this id see it; NULL until a node has admitted it
            "reached": "int DEFAULT 0",  # listeners up to this job have been told; NULL once all
            "value": "text",
        },
        indexes=(
            Index("fusee_signal_name", "app, name, newest_job"),
            Index("fusee_signal_new", "app, reached", "reached IS NOT NULL"),
        ),
    ),
    Table(
        "fusee_listener",  # a signal of this name may end a wait of this job
        {"app": _WORD, "name": _NAME, "job": _INT},
        "app, name, job",
        (Index("fusee_listener_job", "job"),),
    ),
    Table(
        "fusee_wait",  # for a job in a durable wait, if it has either of these
        {
            "job": _INT,
            "app": _WORD,
            "due": "int",  # a blocked job's first timeout
            "gate": "int",  # where it keeps its place, since its schedule's runs may not overlap
        },
        "job",
        (
            Index("fusee_wait_due", "app, due", "due IS NOT NULL"),
            Index("fusee_wait_gate", "gate", "gate IS NOT NULL"),
        ),
    ),
)

# These rules keep their facts apart from the jobs, whose table would need an index for each.
FLOW_CONTROL = (
    Table(
        "fusee_resource",  # `declared` and an operator's `edits` each hold a limit and a rate
        {"app": _WORD, "name": _NAME, "declared": "text", "edits": "text"},
        "app, name",
    ),
    Table(
        "fusee_waiter",  # a job that stands in a line for resources, blocked or ready
        {"job": _INT, "app": _WORD, "line": _INT, "place": _INT},
        "job",
        (Index("fusee_waiter_line", "app, line, place, job"),),
    ),
    Table(
        "fusee_order",  # an ordered job's place in the line of its task and key
        {"job": _INT, "line": _INT},
        "job",
        (Index("fusee_order_line", "line, job"),),
    ),
    Table(
        "fusee_latest",  # the latest job with some key, and a number that a rule keeps with it
        {"id": _INT, "job": _INT, "mark": _INT},
        "id",
        (Index("fusee_latest_job", "job"),),
    ),
)

_TALLY = {
    "app": _WORD,
    "minute": _INT,
    "name": _NAME,
    **dict.fromkeys(("done", "failed", "cancelled", "retried", "ran", "waited"), _COUNT),
    "failing": _COUNT,  # attempts that have failed since the last one that succeeded
}

TABLES = (
    # `version` is the format, and `compatible` the oldest format whose code can use this one.
    Table("fusee_meta", {"name": _NAME, "value": _INT}, "name"),
    Table(
        "fusee_app",
        {
            "app": _WORD,
            "version": _COUNT,  # rises when tasks, schedules or nodes change
            "signals": _COUNT,  # rises at a pause or a resume, or when a job must stop
            "departures": _COUNT,  # rises when a node leaves or is found dead
            "clock": _COUNT,  # the latest time that such a node has seen
            "notify": "text",
            "reported": _COUNT,  # the daily reports cover the time up to this
        },
        "app",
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
            "stuck_since": "int",  # it renews its lease, but has got no turn through since then
            "watch_group": "int",  # it watches for new work on behalf of this group of nodes
            "watch_load": "int",
            "info": "text",
        },
    ),
    # What each node's code declares. `precedence` numbers that release of the code: among live
    # nodes that declare one name, the highest decides.
    Table(
        "fusee_declared",
        {"owner": _INT, "app": _WORD, "precedence": _COUNT, "names": "text"},
        "owner",
    ),
    Table(
        "fusee_task", {"app": _WORD, "name": _NAME, "origin": _NAME, "spec": "text"}, "app, name"
    ),
    Table("fusee_queue", {"app": _WORD, "name": _NAME, "paused": _INT}, "app, name"),
    *HOSTS,
    JOB,
    HISTORY,
    # A large payload is written once, here, and its job's row holds only the start of it.
    Table("fusee_payload", {"job": _INT, "args": "text"}, "job"),
    ATTEMPT,
    Table(
        "fusee_output",  # a running attempt's output; `reaches` is the offset at which `data` ends
        {"job": _INT, "number": _INT, "reaches": _INT, "data": "blob"},
        "job, number, reaches",
    ),
    SCHEDULE,
    Table(
        "fusee_schedule_request",  # a caller's transaction has added or removed a data schedule
        {"id": "serial", "app": _WORD, "name": _NAME, "request": "text"},
        indexes=(
            Index("fusee_schedule_request_app", "app, id"),
            Index("fusee_schedule_request_name", "app, name"),
        ),
    ),
    Table("fusee_gate", {"id": _INT}, "id"),  # rows to lock; each stands for many gates
    Table(
        "fusee_start",  # `jobs` starts that count against a gate's rate from `began` until `ends`
        {"id": "serial", "app": _WORD, "gate": _INT, "began": _INT, "ends": _INT, "jobs": _INT},
        indexes=(Index("fusee_start_ends", "app, ends"), Index("fusee_start_gate", "gate, ends")),
    ),
    *DEPENDENCIES,
    *DURABLE,
    *FLOW_CONTROL,
    Table(
        "fusee_todo",  # work that a transaction leaves to a later one
        {
            "id": "serial",
            "app": _WORD,
            "kind": _INT,  # a TodoKind, which says what the other columns mean
            "subject": _COUNT,
            "reached": _COUNT,
            "task": "name",
            "message": "text",
        },
        indexes=(Index("fusee_todo_app", "app, id"),),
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
    Table("fusee_tally", _TALLY, "app, minute, name"),
    Table("fusee_new_tally", {"id": "serial", **_TALLY}),  # still to be added to fusee_tally
    Table(
        "fusee_measure",  # a task's attempts in `minutes` minutes, from `first_minute` on
        {"app": _WORD, "task": _NAME, "minutes": _INT, "first_minute": _INT, "counts": "text"},
        "app, task, minutes, first_minute",
        (Index("fusee_measure_age", "app, minutes, first_minute"),),
    ),
    Table(
        "fusee_audit",  # what people and programs have changed
        {
            "id": "serial",
            "app": _WORD,
            "made": _INT,
            "who": "text NOT NULL",
            "interface": _WORD,
            "subject": _NAME,
            "kind": _WORD,
            "job": "int",
            "detail": "text",
        },
        indexes=(
            Index("fusee_audit_made", "app, made"),
            Index("fusee_audit_subject", "app, subject, id"),
        ),
    ),
    # The dashboard's cookies that were given up before they expired.
    Table("fusee_signed_out", {"sign_in": _WORD, "expires": _INT}, "sign_in"),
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
# A new database has no rows in these. The rows of the other two are part of the schema.
DATA_TABLES = tuple(table for table in TABLES if table.name not in ("fusee_meta", "fusee_gate"))
# The parts of two partial indexes, for the node that looks and for the turn that takes.
NEW_SIGNALS = "INDEXED BY fusee_signal_new WHERE app = ? AND reached IS NOT NULL ORDER BY reached"
TIMEOUTS = "INDEXED BY fusee_wait_due WHERE app = ? AND due IS NOT NULL"


def type_of(table: str, column: str) -> str:
    kind = BY_NAME[table].columns[column].partition(" ")[0]
    return "int" if kind == "serial" else kind


def whole_args(table: str) -> str:
    return f"COALESCE((SELECT p.args FROM fusee_payload p WHERE p.job = {table}.id), args)"


# The jobs whose `expires` has still to be acted on. That of a schedule's run binds it as it runs.
CAN_EXPIRE = f"(state <> {RUNNING} OR (schedule IS NOT NULL AND stop_reason IS NULL))"


def in_state(state: int) -> str:
    """A condition that SQLite can match to a partial index: it does not see that 3 <> 1.

    With `>` in its place, SQLite would search by that range once someone has run ANALYZE.
    """
    return f"state = {state}" if state == READY else f"state <> {READY} AND state = {state}"


RUNNING_JOBS = f"FROM fusee_job INDEXED BY fusee_job_due WHERE {in_state(RUNNING)} AND app = ?"
WAITS_FOR_RESOURCE = f"state = {BLOCKED} AND wait_reason = {WaitReason.RESOURCE:d}"
