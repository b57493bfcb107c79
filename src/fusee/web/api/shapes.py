"""What the API takes and gives. Answers are the admin records, which these types only describe."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct, field

from fusee.admin.listings.jobs import reason_name
from fusee.model import options as opts
from fusee.model.options import Option
from fusee.model.schedules import plans
from fusee.model.states import EndReason, WaitReason
from fusee.web.security.changes import EDITABLE

Id = Annotated[int, Meta(ge=1, lt=1 << 62)]
State = Literal["scheduled", "blocked", "ready", "running", "done", "failed", "cancelled"]
Key = Annotated[str, Meta(description="The same as the Idempotency-Key header.")]
_ARGS = Meta(
    description="An object of keyword arguments, or an array of positional ones.",
    extra_json_schema={"type": ["object", "array"]},
)


def _one_of(reasons: type[WaitReason | EndReason]) -> Meta:
    return Meta(extra_json_schema={"enum": [reason_name(reasons, reason) for reason in reasons]})


def _no_arguments() -> Raw:
    return Raw(b"{}")


def _no_value() -> Raw:
    return Raw(b"null")


def _description(option: Option) -> str:
    if option.type.is_duration:
        return f"{option.help} Give seconds, or text such as 90s or 1h30m."
    return option.help


def _option_field(option: Option) -> tuple[str, Any, None]:
    """An optional field for `defstruct`. The option's own type checks the value afterwards."""
    json_type: Any = option.type.json_type | None
    return option.name, Annotated[json_type, Meta(description=_description(option))], None


def _option_properties(options: Mapping[str, Option]) -> dict[str, Any]:
    """The JSON schema of each option, for a body that `options.parse` checks."""
    properties = {}
    for name, option in options.items():
        schema = msgspec.json.schema(option.type.json_type | None)
        if option.type.choices:
            schema["enum"] = [*option.type.choices, None]
        properties[name] = schema | {"description": _description(option)}
    return {"properties": properties}


# Limits, rates, retries and timeouts are the task's own, and no caller's to lift.
ENQUEUE_OPTIONS = {name: option for name, option in opts.OPTIONS.items() if option.web_enqueue}


class _Call(Struct, forbid_unknown_fields=True):
    task: str
    args: Annotated[Raw, _ARGS] = field(default_factory=_no_arguments)
    idempotency_key: Key | None = None


NewJob: type[_Call] = msgspec.defstruct(  # type: ignore[assignment]
    "NewJob", map(_option_field, ENQUEUE_OPTIONS.values()), bases=(_Call,)
)


class Selection(Struct, forbid_unknown_fields=True):
    """Give `ids`; or a selection's `ranges` and `as_of`; or a `state` that the rest narrow down."""

    ids: list[Id] | None = None
    ranges: str | None = None
    as_of: Id | None = None
    state: Literal[State, "retrying"] | None = None
    task: str | None = None
    queue: str | None = None
    host: str | None = None
    since: str | None = None
    internal: bool | None = None
    q: str | None = None
    like: Id | None = None
    after: str | None = None


class Changed(Struct):
    count: int
    after: Annotated[str, Meta(description="Repeat the call with this, until it is null.")] | None
    ranges: Annotated[str, Meta(description="What is left of a selection; repeat with it.")] | None


class SelectedOfTask(Struct):
    task: str
    state: State
    count: int


class Selected(Struct):
    count: int
    tasks: list[SelectedOfTask]
    is_partial: Annotated[bool, Meta(description="More jobs match than one selection holds.")]
    ranges: Annotated[str, Meta(description="The ids, such as `7 12-20`.")]
    as_of: int


class Again(Struct, forbid_unknown_fields=True):
    """A value that is left as the job shows it, such as `***`, stays the job's own."""

    args: dict[str, Any] | list[Any] | None = None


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
    host: str | None
    started: datetime | None
    finished: datetime | None
    outcome: str
    exit_code: int | None
    error: str | None
    heartbeat: datetime | None
    note: str | None
    progress: Progress | None


class Step(Struct):
    name: str
    kind: Literal["call", "sleep", "signal", "children"]
    status: Literal["waiting", "done", "failed", "dropped"]
    started: datetime
    finished: datetime | None
    until: datetime | None
    children: list[int]
    result: Annotated[
        Any,
        Meta(description="A long one comes as text, cut to its start. Children have their own."),
    ]
    error: str | None


class PipelineRun(Struct):
    host: Annotated[str, Meta(description="Where its steps run.")] | None
    not_begun: Annotated[list[str], Meta(description="The steps that it has not come to.")]


class Child(Struct):
    id: int
    step: str
    task: str
    state: State
    attempts: int
    started: datetime | None
    finished: datetime | None
    error: str | None


class Wait(Struct):
    """It ends with any of `signals`, with all of `children`, or at the time `until`."""

    steps: list[str]
    signals: list[str]
    children: list[int]
    until: datetime | None


class NewSignal(Struct, forbid_unknown_fields=True):
    name: str
    value: Annotated[Raw, Meta(description="Any JSON.")] = field(default_factory=_no_value)


class Signalled(Struct):
    id: int
    name: str
    waiting: Annotated[int, Meta(description="How many jobs were already waiting for it.")]


class JobSummary(Struct):
    id: int
    task: str
    queue: str
    state: State
    wait_reason: Annotated[str, _one_of(WaitReason)] | None
    end_reason: Annotated[str, _one_of(EndReason)] | None
    replaced_by: Annotated[int, Meta(description="The job that does this one's work.")] | None
    priority: int
    attempts: int
    created: datetime | None
    due: datetime | None
    started: datetime | None
    finished: datetime | None
    node: int | None
    host: Annotated[str, Meta(description="Where it runs, or last ran.")] | None
    cut_off: Annotated[bool, Meta(description="It is running, but on a node that is gone.")]
    error: str | None


class Job(JobSummary):
    """`progress`, `note` and `output` are those of its last attempt."""

    args: Any
    result: Any
    meta: Any
    progress: Progress | None
    note: str | None
    output: str
    history: list[Attempt]
    parent: int | None
    steps: Annotated[list[Step], Meta(description="The latest of `step_count`.")]
    step_count: int
    children: list[Child]
    waiting_for: Wait | None
    pipeline: PipelineRun | None


class WorkflowJob(JobSummary):
    needs: list[int]
    output: Annotated[str, Meta(description="The end of its last attempt's.")]


class Workflow(Struct):
    stages: list[list[WorkflowJob]]
    is_partial: bool


class ScheduleSummary(Struct):
    name: str
    task: str
    status: Literal["ON", "OFF", "RUNNING", "LOST", "ERROR", "STOP"]
    description: str | None
    rule: str
    hosts: list[str] | None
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
    args: Annotated[Any, Meta(description="Only a data schedule has them.")] = None


class DataSchedule(Struct, forbid_unknown_fields=True):
    task: str
    options: Annotated[
        dict[str, Any],
        Meta(
            examples=[{"cron": "0 8 * * *", "timezone": "Asia/Tokyo"}],
            extra_json_schema=_option_properties(opts.only(opts.OPTIONS, plans.OPTIONS)),
        ),
    ]
    args: Annotated[Raw, _ARGS] = field(default_factory=_no_arguments)


class NewCommand(Struct, forbid_unknown_fields=True):
    name: str
    options: Annotated[
        dict[str, Any],
        Meta(
            examples=[{"command": "date", "every": "1h"}],
            extra_json_schema=_option_properties(opts.COMMAND | opts.SCHEDULE | opts.JOB),
        ),
    ]


Edits = Annotated[
    dict[str, Any],
    Meta(
        description="Options and their new values, or `next_run`. Null takes an option away.",
        examples=[{"every": "5m", "overlap": "wait"}, {"cron": "0 7 * * *", "timeout": None}],
        extra_json_schema=_option_properties(EDITABLE),
    ),
]


class Named(Struct):
    name: str


class Triggered(Struct):
    job: int
    created: bool
    jobs: Annotated[list[int], Meta(description="If each_host makes several.")] | None = None


class Switched(Named):
    paused: bool


class Queue(Switched):
    ready: int
    running: int
    scheduled: int
    blocked: int
    waiting_since: datetime | None


class ResourceUser(Struct):
    job: int
    task: str
    since: datetime | None


class Resource(Named):
    """`holders` and `waiters` have the first twenty of the jobs that are running and waiting."""

    limit: int | None
    rate: str | None
    declared_limit: int | None
    declared_rate: str | None
    edited: list[Literal["limit", "rate"]]
    group: bool
    unknown: Annotated[bool, Meta(description="Nobody has declared it, so its jobs wait.")]
    tasks: list[str]
    running: int
    waiting: int
    recent_starts: int | None
    next_start: Annotated[datetime, Meta(description="Set while its rate is used up.")] | None
    holders: list[ResourceUser]
    waiters: list[ResourceUser]


class ResourceChange(Struct, forbid_unknown_fields=True):
    """Null lifts a limit or a rate. `reset` first goes back to what is declared."""

    limit: int | msgspec.UnsetType | None = msgspec.UNSET
    rate: str | msgspec.UnsetType | None = msgspec.UNSET
    reset: bool = False


class Node(Struct):
    id: int
    host: str
    labels: list[str]
    pid: int
    alive: bool
    retiring: bool
    no_worker: Annotated[str, Meta(description="Why it can start no worker.")] | None
    started: datetime
    seen: datetime
    running: int


class Period(Struct):
    since: datetime
    until: Annotated[datetime, Meta(description="Null if a person has to end it.")] | None


class Maintenance(Period):
    host: Annotated[str, Meta(description="Null for every host.")] | None


class OneOrAllHosts(Struct, forbid_unknown_fields=True):
    host: Annotated[str, Meta(description="Leave it out for every host.")] | None = None


class NewMaintenance(OneOrAllHosts):
    """With neither `for` nor `until`, it lasts until it is ended."""

    duration: str | float | None = field(default=None, name="for")
    until: Annotated[datetime, Meta(tz=True)] | None = None


class RunningJob(Struct):
    id: int
    task: str
    started: datetime


class Host(Struct):
    """`ready`, `schedules` and `commands` leave out what may run on any host."""

    name: str
    state: Literal["alive", "maintenance", "down"]
    labels: list[str]
    former_names: list[str]
    nodes: list[int]
    seen: datetime | None
    maintenance: Period | None
    running: int
    running_jobs: list[RunningJob]
    ready: int
    schedules: list[str]
    commands: list[str]


class NewName(Struct, forbid_unknown_fields=True):
    name: str


class RenamedHost(Struct):
    host: str
    moved: list[str]


class RetiredHost(Struct):
    host: str
    switched_off: list[str]
    cancelled: int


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


class ReportRow(Struct):
    """The times are those of each job's last attempt."""

    name: str
    status: Annotated[str, Meta(description="A schedule's or a command's, as of now.")] | None
    trouble: bool
    runs: int
    failed: int
    cancelled: int
    retries: int
    skipped: int
    mean_seconds: float | None
    longest_seconds: float | None
    hosts: list[str]
    last_failure: Annotated[int, Meta(description="The id of that job.")] | None
    reason: str | None


class Report(Struct):
    since: datetime
    until: datetime
    pruned_until: Annotated[datetime, Meta(description="Earlier runs may be missing.")] | None
    problems: list[str]
    held_up: Annotated[list[str], Meta(description="Work that waits for a person, as at a pause.")]
    tasks: list[ReportRow]


class Error(Struct):
    error: str
