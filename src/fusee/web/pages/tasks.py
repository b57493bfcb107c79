"""The table of tasks, one task, and failures by their cause."""

from starlette.responses import Response

from fusee.admin.listings import changes, failures, schedules, tasks
from fusee.admin.listings.records import Record
from fusee.store.queries import schedule_search
from fusee.timing.moments import SECOND
from fusee.web.html import charts, rendering
from fusee.web.html.charts import Chart, Column
from fusee.web.html.wording import clock, count, percent, seconds, span
from fusee.web.site import Call

_PAGE_SIZE = 50
_CHANGES_SHOWN = 5


def table(call: Call) -> Response:
    names = call.read(schedule_search.matching, call.query.get("q", ""))
    found = tasks.listed(call.database, names, call.query.get("after", ""), _PAGE_SIZE + 1)
    more = found[_PAGE_SIZE - 1]["name"] if found[_PAGE_SIZE:] else None
    return rendering.page(call, "tasks", tasks=found[:_PAGE_SIZE], more=more)


def one(call: Call) -> Response:
    database, name = call.database, call.query.get("name", "")
    period = call.query.get("period", "hour")
    spec = tasks.spec_of(database, name)
    figures = tasks.figures(database, name, period)
    return rendering.page(
        call,
        "task",
        name=name,
        is_declared=spec is not None,
        scheduled=schedules.exists(database, name),
        period=period,
        periods=tasks.PERIODS,
        figures=figures,
        charts=_charts(figures["steps"], "%a %H:%M" if period == "week" else "%H:%M"),
        failures=failures.listed(database, name),
        changes=changes.listed(database, _CHANGES_SHOWN, name),
    )


def _charts(steps: list[Record], form: str) -> dict[str, Chart]:
    marks = [clock(steps[0]["since"], form), clock(steps[len(steps) // 2]["since"], form), "now"]
    outcomes, rates = [], []
    times: dict[str, list[Column]] = {"wait": [], "run": []}
    for step in steps:
        at, rate = clock(step["since"], form), step["failure_rate"]
        parts = [(kind, step[kind]) for kind in ("done", "retried", "failed")]
        outcomes.append(Column(parts, f"{at} · {', '.join(f'{n:,} {kind}' for kind, n in parts)}"))
        rates.append(Column([("failed", rate or 0)], f"{at} · {percent(rate)} of attempts failed"))
        for kind, columns in times.items():
            median, slow = step[kind]["median"], step[kind]["p95"]
            title = f"{at} · median {seconds(median)}, 95th percentile {seconds(slow)}"
            parts = [("wait", median * SECOND), ("band", (slow - median) * SECOND)] if slow else []
            columns.append(Column(parts, title))
    return {
        "outcomes": charts.bars(outcomes, marks, count),
        "rates": charts.bars(rates, marks, percent, ceiling=charts.round_share),
        **{
            kind: charts.bars(columns, marks, span, ceiling=charts.round_time)
            for kind, columns in times.items()
        },
    }


def failure_table(call: Call) -> Response:
    task = call.query.get("task")
    found = failures.listed(call.database, task) if task else call.site.shared(failures.listed)
    return rendering.page(call, "failures", failures=found)
