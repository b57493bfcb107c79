"""What the overview, the timeline and the pages of tasks, failures and changes show."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct
from starlette.responses import Response

from fusee.admin.explain import attention, timeline
from fusee.admin.listings import changes, failures, tasks
from fusee.admin.listings.records import iso
from fusee.store.queries import schedule_search, trends
from fusee.timing.moments import SECOND
from fusee.web.api.operations import PAGING, Operation, page_size, paged, text
from fusee.web.replies import as_json
from fusee.web.site import Call

Seconds = Annotated[float, Meta(description="In seconds.")]


class Concern(Struct):
    kind: str
    subject: str
    text: str
    is_severe: bool
    job: int | None


class Overview(Struct):
    attention: list[Concern]
    jobs: Annotated[dict[str, int], Meta(description="How many there are in each state.")]


def _overview(call: Call) -> Response:
    items = [item._asdict() for item in call.site.shared(attention.listed)]
    return as_json({"attention": items, "jobs": call.read(trends.by_state)})


class Span(Struct):
    start: datetime
    end: datetime
    share: Annotated[
        float, Meta(description="1 for a run; less for a band of short, frequent runs.")
    ]


class TimelineLane(Struct):
    name: str
    length: Seconds | None
    spans: list[Span]


class Pile(Struct):
    at: datetime
    names: list[str]


class Timeline(Struct):
    start: datetime
    lanes: list[TimelineLane]
    piles: list[Pile]
    active: int
    never_ran: int


def _timeline(call: Call) -> Response:
    day = call.number("day", default=0, low=0, high=timeline.LAST_DAY)
    found = timeline.day_of(call.database, day, call.query.get("q", ""))
    lanes = [
        {
            "name": lane.name,
            "length": None if lane.length is None else lane.length / SECOND,
            "spans": [
                {"start": iso(start), "end": iso(end), "share": share}
                for start, end, share in lane.spans
            ],
        }
        for lane in found.lanes
    ]
    piles = [{"at": iso(pile.at), "names": pile.names} for pile in found.piles]
    counts = {"active": found.active, "never_ran": found.never_ran}
    return as_json({"start": iso(found.start), "lanes": lanes, "piles": piles, **counts})


class TaskSummary(Struct):
    name: str
    done: int
    failed: int
    retried: int
    mean_wait: Seconds | None
    mean_run: Seconds | None


def _tasks(call: Call) -> Response:
    names, limit = call.read(schedule_search.matching, call.query.get("q", "")), page_size(call)
    found = tasks.listed(call.database, names, call.query.get("after", ""), limit + 1)
    return paged(
        call, "/api/tasks", found[:limit], found[limit - 1]["name"] if found[limit:] else None
    )


class Percentiles(Struct):
    median: Seconds | None
    p95: Seconds | None


class Figures(Struct):
    since: datetime
    done: int
    failed: int
    retried: int
    failure_rate: Annotated[float, Meta(description="The share of attempts that failed.")] | None
    wait: Percentiles
    run: Percentiles


class Task(Figures):
    name: str
    parameters: list[dict[str, Any]] | None
    steps: list[Figures]


def _task(call: Call) -> Response:
    spec = tasks.spec_of(call.database, call.name)
    parameters = None
    if spec and spec.parameters is not None:
        parameters = [parameter._asdict() for parameter in spec.parameters]
    figures = tasks.figures(call.database, call.name, call.query.get("period", "hour"))
    return as_json({"name": call.name, "parameters": parameters, **figures})


class FailureGroup(Struct):
    task: str
    cause: str
    failed: int
    retrying: int
    first_seen: datetime
    last_seen: datetime
    job: Annotated[int, Meta(description="The latest. As `like`, it stands for the group.")]
    error: str


class Failures(Struct):
    groups: list[FailureGroup]
    is_partial: bool


def _failures(call: Call) -> Response:
    return as_json(failures.listed(call.database, call.query.get("task"))._asdict())


class Change(Struct):
    id: int
    made: datetime
    who: str
    interface: str
    subject: str | None
    kind: str
    job: int | None
    detail: str


def _changes(call: Call) -> Response:
    limit, before = page_size(call), call.number("after", default=0, low=0, high=999_999_999)
    found = changes.listed(call.database, limit + 1, call.query.get("name"), before or None)
    more = str(found[limit - 1]["id"]) if found[limit:] else None
    return paged(call, "/api/changes", found[:limit], more)


_SEARCH = {"q": text("Text in the name, the description or the command.")}
_DAY = {"day": {"type": "integer", "minimum": 0, "maximum": timeline.LAST_DAY, "default": 0}}
_PERIOD = {"period": {"type": "string", "enum": list(tasks.PERIODS), "default": "hour"}}

OPERATIONS = [
    Operation("GET", "/api/overview", _overview, "What needs attention", response=Overview),
    Operation(
        "GET",
        "/api/timeline",
        _timeline,
        "When schedules will run, and meet",
        response=Timeline,
        query=_DAY | _SEARCH,
    ),
    Operation(
        "GET",
        "/api/tasks",
        _tasks,
        "List tasks",
        response=list[TaskSummary],
        query=_SEARCH | PAGING,
    ),
    Operation(
        "GET",
        "/api/tasks/{name}",
        _task,
        "A task's parameters, throughput, failures and times",
        response=Task,
        query=_PERIOD,
    ),
    Operation(
        "GET",
        "/api/failures",
        _failures,
        "Failures by their cause",
        response=Failures,
        query={"task": text("A task's whole name.")},
    ),
    Operation(
        "GET",
        "/api/changes",
        _changes,
        "Who changed what, newest first",
        response=list[Change],
        query={"name": text("A task or a schedule.")} | PAGING,
    ),
]
