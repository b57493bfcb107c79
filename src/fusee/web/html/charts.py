"""The geometry of the bar charts, which a template draws as SVG."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fusee.timing.moments import SECOND

_NICE_TIMES = [
    int(seconds * SECOND)
    for seconds in (
        *(0.002, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 4, 6, 10, 20, 30, 40, 60),
        *(120, 240, 360, 600, 1200, 1800, 3600, 7200, 14400, 21600, 43200, 86400),
    )
]


class Column(NamedTuple):
    parts: Sequence[tuple[str, float]]  # Each is a CSS class and its value, from the bottom up.
    title: str
    link: str | None = None


class Bar(NamedTuple):
    kind: str
    top: float  # This and the height are hundredths of the chart's height.
    height: float


class Chart(NamedTuple):
    columns: list[tuple[Column, list[Bar]]]
    levels: list[str]  # The labels at the top, the middle and the bottom.
    marks: list[str]
    limit: float | None  # Where a line is drawn across.


def round_count(highest: float) -> float:
    power = 10 ** int(math.log10(max(highest, 1)))
    return float(next(n * power for n in (1, 2, 4, 6, 8, 10) if n * power >= max(highest, 2)))


def round_share(highest: float) -> float:
    return next(share for share in (0.02, 0.1, 0.2, 0.5, 1.0) if share >= highest)


def round_time(highest: float) -> float:
    return next((time for time in _NICE_TIMES if time >= highest), highest)


def bars(
    columns: list[Column],
    marks: list[str],
    label: Callable[[float], str],
    *,
    ceiling: Callable[[float], float] = round_count,
    limit: float | None = None,
) -> Chart:
    totals = [sum(value for _, value in column.parts) for column in columns]
    top = ceiling(max([*totals, limit or 0]))
    drawn = []
    for column in columns:
        stack, level = [], 100.0
        for kind, value in column.parts:
            if value:
                height = max(1.5, value / top * 100)  # One failure among thousands still shows.
                level -= height
                stack.append(Bar(kind, round(level, 1), round(height, 1)))
        drawn.append((column, stack))
    line = None if limit is None else round(100 - limit / top * 100, 1)
    return Chart(drawn, levels=[label(top), label(top / 2), "0"], marks=marks, limit=line)
