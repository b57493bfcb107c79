"""What the API takes and gives. Answers are the admin records, which these types only describe."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct, field

Duration = Annotated[str | float, Meta(description="Seconds, or text such as 90s or 1h30m.")]
Id = Annotated[int, Meta(ge=1, lt=1 << 62)]
State = Literal["scheduled", "blocked", "ready", "running", "done", "failed", "cancelled"]
Key = Annotated[str, Meta(description="The same as the Idempotency-Key header.")]
_ARGS = Meta(
    description="An object of keyword arguments, or an array of positional ones.",
    extra_json_schema={"type": ["object", "array"]},
)


def _no_arguments() -> Raw:
    return Raw(b"{}")


class NewJob(Struct, forbid_unknown_fields=True):
    task: str
    args: Annotated[Raw, _ARGS] = field(default_factory=_no_arguments)
    queue: str | None = None
    priority: int | None = None
    delay: Duration | None = None
    at: Annotated[str, Meta(description="ISO 8601, with an offset.")] | None = None
    expires: Duration | None = None
    unique: bool | str | None = None
    idempotency_key: Key | None = None


class Selection(Struct, forbid_unknown_fields=True):
    """Either `ids`, or a `state` that the other fields narrow down."""

    ids: list[Id] | None = None
    state: Literal[State, "retrying"] | None = None
    task: str | None = None
    queue: str | None = None
    q: str | None = None
    after: str | None = None


class Changed(Struct):
    count: int
    after: Annotated[str, Meta(description="Repeat the call with this, until it is null.")] | None


class Enqueued(Struct):
    id: int
    created: Annotated[bool, Meta(description="False if an earlier job stands for this one.")]
    url: Annotated[str, Meta(description="The path at which this token can follow the job.")]


class Progress(Struct):
    done: float
    total: float | None


class Attempt(Struct):
    number: int
    node: int | None
    started: datetime | None
    finished: datetime | None
    outcome: str
    exit_code: int | None
    error: str | None
    heartbeat: datetime | None
    note: str | None
    progress: Progress | None


class JobSummary(Struct):
    id: int
    task: str
    queue: str
    state: State
    priority: int
    attempts: int
    created: datetime | None
    due: datetime | None
    started: datetime | None
    finished: datetime | None
    node: int | None
    error: str | None


class Job(JobSummary):
    """`progress`, `note` and `output` are those of its last attempt."""

    args: Any
    result: Any
    progress: Progress | None
    note: str | None
    output: str
    history: list[Attempt]


class ScheduleSummary(Struct):
    name: str
    status: Literal["ON", "OFF", "RUNNING", "ERROR", "STOP"]
    description: str | None
    rule: str
    next_run: datetime | None
    last_run: datetime | None
    last_success: datetime | None
    heartbeat: datetime | None
    note: str | None
    progress: Progress | None
    reason: str | None
    job: int | None


class Schedule(ScheduleSummary):
    options: dict[str, Any]
    why: list[str]


class NewCommand(Struct, forbid_unknown_fields=True):
    name: str
    options: Annotated[dict[str, Any], Meta(examples=[{"command": "date", "every": "1h"}])]


Edits = Annotated[
    dict[str, Any],
    Meta(
        description="Options and their new values, or `next_run`. Null takes an option away.",
        examples=[{"every": "5m", "overlap": "wait"}, {"cron": "0 7 * * *", "timeout": None}],
    ),
]


class Named(Struct):
    name: str


class Triggered(Struct):
    job: int
    created: bool


class Switched(Named):
    paused: bool


class Queue(Switched):
    ready: int
    running: int
    scheduled: int
    blocked: int
    waiting_since: datetime | None


class Node(Struct):
    id: int
    host: str
    pid: int
    alive: bool
    started: datetime
    seen: datetime
    running: int


class Lock(Struct):
    name: str
    scope: Literal["machine", "cluster"]
    host: str | None
    pid: int | None
    since: datetime | None


class Alive(Struct):
    ok: bool


class Health(Alive):
    problems: list[dict[str, str]]
    notes: list[str]


class Error(Struct):
    error: str
