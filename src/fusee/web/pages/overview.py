"""The first page: what needs attention, then how the work is flowing."""

from typing import NamedTuple

from starlette.responses import Response

from fusee.admin.explain import attention, standstill
from fusee.admin.listings import browsing, schedules
from fusee.store.database import Database
from fusee.store.queries import problems, schedule_search, trends
from fusee.store.queries.job_queries import Filter
from fusee.store.queries.problems import ProblemKind
from fusee.store.queries.trends import Sums
from fusee.web.html import charts, rendering
from fusee.web.html.charts import Chart, Column
from fusee.web.html.wording import clock, count, span
from fusee.web.site import Call


class _Range(NamedTuple):
    minutes_per_bar: int
    bars: int


_RANGES = {
    "1h": _Range(minutes_per_bar=1, bars=60),
    "6h": _Range(minutes_per_bar=5, bars=72),
    "24h": _Range(minutes_per_bar=20, bars=72),
}
_ROWS_SHOWN = 6


def job_counts(database: Database) -> dict[str, int]:
    return database.read(lambda db: trends.by_state(db, database.app))


def page(call: Call) -> Response:
    database = call.database
    chosen = call.query["range"] if call.query.get("range") in _RANGES else "1h"
    step, bars = _RANGES[chosen]
    series = call.read(trends.series, call.now, step, bars, call.query.get("queue"))
    return rendering.page(
        call,
        "overview",
        items=[(item, _link(call, item)) for item in call.site.shared(attention.listed)],
        counts=call.site.shared(job_counts),
        ranges=_RANGES,
        chosen=chosen,
        step=step,
        sums=trends.added(list(series.values())),
        charts=_charts(series),
        running=browsing.find_jobs(database, Filter("running"), _ROWS_SHOWN, None)[0],
        upcoming=call.read(schedule_search.upcoming, _ROWS_SHOWN),
        events=schedules.events(database, None, _ROWS_SHOWN - 2),
    )


def _charts(series: dict[int, Sums]) -> dict[str, Chart]:
    times = list(series)
    marks = [clock(times[0]), clock(times[len(times) // 2]), "now"]
    done, failed, waits = [], [], []
    for time, sums in series.items():
        at, wait = clock(time), sums.mean_wait
        faults = [("failed", sums.failed), ("retried", sums.retried)]
        done.append(Column([("done", sums.done)], f"{at} · {sums.done:,} done"))
        failed.append(Column(faults, f"{at} · {sums.failed:,} failed, {sums.retried:,} retried"))
        waits.append(Column([("wait", wait or 0)], f"{at} · waited {span(wait)} on average"))
    return {
        "done": charts.bars(done, marks, count),
        "failed": charts.bars(failed, marks, count),
        "wait": charts.bars(waits, marks, span, ceiling=charts.round_time),
    }


def _link(call: Call, item: attention.Item) -> str:
    kind, subject = item.kind, item.subject
    if kind in (*problems.OF_NODES, ProblemKind.NO_HOST, standstill.MAINTENANCE):
        return call.url("/nodes")
    if kind in (ProblemKind.WAITING, standstill.PAUSED):
        return call.url("/queues")
    if kind in problems.OF_SCHEDULES or kind == attention.FAILING:
        if subject:
            return call.url("/schedule", name=subject)
        has_error = kind in (ProblemKind.HALTED, attention.FAILING)
        return call.url("/schedules", status="ERROR" if has_error else None)
    if kind in (attention.FAILED, attention.RETRYING):
        return call.url("/failures", task=subject)
    return call.url(f"/jobs/{item.job}" if item.job else "/jobs")
