"""The table of schedules, one schedule, and its form."""

from itertools import pairwise
from statistics import median

from starlette.responses import Response

from fusee.admin.listings import browsing, schedules
from fusee.model import options as opts
from fusee.model import states
from fusee.model.declarations import pipelines
from fusee.model.declarations.targets import is_delivery_task
from fusee.model.declarations.tasks import Pipeline
from fusee.store import catalog
from fusee.store.catalog import STORED
from fusee.store.queries import schedule_search
from fusee.store.queries.schedule_search import PastRun
from fusee.store.schedules import schedule_rows
from fusee.store.schedules.schedule_rows import ScheduleRow
from fusee.timing.zones import system_zone
from fusee.web.api.schedules import described
from fusee.web.html import charts, rendering
from fusee.web.html.charts import Chart, Column
from fusee.web.html.wording import clock, span
from fusee.web.site import Call

_PAGE_SIZE = 50
_COMMANDS_SHOWN = 20
_RUNS_IN_STRIP = 20
_RUNS_IN_CHART = 60
_TIGHT_SHARE = 0.75  # The page warns once runs take this share of their interval.


def table(call: Call) -> Response:
    names = call.read(schedule_search.matching, call.query.get("q", ""))
    after = call.query.get("after", "")
    status = call.query.get("status", "").upper()
    found, more = browsing.find_schedules(call.database, names, status, _PAGE_SIZE, after)
    is_last = not (status or more)
    untimed = call.read(schedule_search.untimed_commands, names, _COMMANDS_SHOWN) if is_last else []
    untimed = [name for name in untimed if not is_delivery_task(name)]
    runs = call.read(
        schedule_search.recent_runs, [s["name"] for s in found] + untimed, _RUNS_IN_STRIP
    )
    return rendering.page(
        call,
        "schedules",
        schedules=found,
        more=more,
        untimed=untimed,
        status=status,
        zone=system_zone(),
        counts=call.read(schedule_search.counts, names),
        strips={name: _strip(own) for name, own in runs.items()},
    )


def _strip(runs: list[PastRun]) -> dict[str, tuple[int, str]]:
    """For each state, how many runs and one SVG path of them. A longer run is a taller bar."""
    longest = max([1, *(run.length for run in runs)])
    paths = {"none": [f"M{place * 6} 15h4v3h-4z" for place in range(_RUNS_IN_STRIP - len(runs))]}
    for place, run in enumerate(runs, _RUNS_IN_STRIP - len(runs)):
        height = 6 + 12 * run.length // longest
        paths.setdefault(states.NAMES[run.state], []).append(f"M{place * 6} 18h4v-{height}h-4z")
    return {state: (len(parts), "".join(parts)) for state, parts in paths.items() if parts}


def one(call: Call) -> Response:
    name = call.query.get("name", "")
    schedule = described(call, name)
    runs = call.read(schedule_search.recent_runs, [name], _RUNS_IN_CHART)[name]
    row, task = call.read(schedule_rows.named, name), call.read(catalog.find, schedule["task"])
    interval = _interval(row, call.now)
    lengths = [run.length for run in runs if run.started]
    lately = median(lengths[-3:]) if lengths else 0
    return rendering.page(
        call,
        "schedule",
        schedule=schedule,
        runs=[(run, states.NAMES[run.state]) for run in reversed(runs[-10:])],
        chart=_run_times(call, runs, interval) if runs else None,
        interval=interval,
        is_template=row.plan.is_template,
        pipeline=_in_words(task.pipeline) if task and task.pipeline else {},
        usual=median(lengths) if lengths else None,
        lately=lately,
        tight=bool(interval and lately >= interval * _TIGHT_SHARE),
        events=schedules.events(call.database, name, 10),
    )


def _in_words(pipeline: Pipeline) -> dict[str, str]:
    words = {"steps": " → ".join(map(pipelines.names_of, pipeline.stages))}
    if pipeline.always:
        words["always"] = pipelines.names_of(pipeline.always)
    return words


def _interval(row: ScheduleRow, now: int) -> int | None:
    """The shortest of its next few gaps, since that is where it would overlap first."""
    if row.plan.loops:
        return None
    times = [now]
    while len(times) < 12 and (due := row.plan.next_after(row.name, times[-1])):
        times.append(due)
    return min((later - earlier for earlier, later in pairwise(times[1:])), default=None)


def _run_times(call: Call, runs: list[PastRun], interval: int | None) -> Chart:
    columns = [Column([], "")] * max(0, _RUNS_IN_CHART // 2 - len(runs))
    for run in runs:
        state, when = states.NAMES[run.state], clock(run.started or run.finished, "%d %b %H:%M:%S")
        title = f"{when} · {state} after {span(run.length)}"
        columns.append(Column([(state, run.length or 1)], title, call.url(f"/jobs/{run.job}")))
    # An interval far above every run would flatten them all.
    near = interval and interval <= 10 * max(run.length for run in runs)
    marks = ["earlier", clock(runs[-1].finished, "%d %b %H:%M")]
    return charts.bars(
        columns, marks, span, ceiling=charts.round_time, limit=interval if near else None
    )


def form(call: Call) -> Response:
    schedule = described(call, call.query.get("name", ""))
    is_text = schedule["origin"] == STORED and isinstance(schedule["command"], str)
    commands = call.site.allow_commands and is_text
    return rendering.page(
        call, "schedule_form", schedule=schedule, commands=commands, definitions=opts.OPTIONS
    )
