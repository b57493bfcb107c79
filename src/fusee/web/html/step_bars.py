"""The picture of a durable function: when each step ran, against the time of the whole job."""

from typing import NamedTuple

from fusee.admin.listings.records import Record
from fusee.web.html.wording import micros

_NARROWEST = 0.8  # A quick step still shows beside a wait of days.


class StepBar(NamedTuple):
    step: Record
    left: float  # This and the width are hundredths of the picture's width.
    width: float
    is_first_of_name: bool  # A retry from a name begins at its first use.


def of_steps(steps: list[Record], end: int) -> list[StepBar]:
    """`end` stands for the end of a step that has none."""
    spans = [(micros(step["started"]), micros(step["finished"] or end)) for step in steps]
    first = min([end, *(start for start, _ in spans)])
    whole = max([first + 1, *(finish for _, finish in spans)]) - first
    bars, names = [], set()
    for step, (start, finish) in zip(steps, spans, strict=True):
        width = max(_NARROWEST, 100 * (finish - start) / whole)
        left = min(100 * (start - first) / whole, 100 - width)
        bars.append(StepBar(step, round(left, 1), round(width, 1), step["name"] not in names))
        names.add(step["name"])
    return bars
