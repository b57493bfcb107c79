"""A day of schedules, side by side."""

from starlette.responses import Response

from fusee.admin.explain import timeline
from fusee.store.tallies import MINUTE
from fusee.timing.moments import DAY
from fusee.web.html import rendering
from fusee.web.site import Call

_WIDTH = DAY // MINUTE  # The unit of the drawings is a minute.


def page(call: Call) -> Response:
    day = call.number("day", default=0, low=0, high=timeline.LAST_DAY)
    found = timeline.day_of(call.database, day, call.query.get("q", ""))
    start = found.start
    return rendering.page(
        call,
        "timeline",
        day=day,
        found=found,
        lanes=[(lane, _paths(lane, start)) for lane in found.lanes],
        slots=[(start + n * timeline.SLOT, names) for n, names in enumerate(found.slots)],
        peak=max(map(len, found.slots)),
        hours=[start + DAY * n // 8 for n in range(8)],
        cursor=None if day else (call.now - start) // MINUTE,
    )


def _paths(lane: timeline.Lane, start: int) -> dict[str, str]:
    parts: dict[str, list[str]] = {"wait": [], "band": []}
    for span in lane.spans:
        left = (span.start - start) // MINUTE
        width = min(max(3, (span.end - span.start) // MINUTE), _WIDTH - left)
        parts["band" if span.share < 0.5 else "wait"].append(f"M{left} 3h{width}v12h-{width}z")
    return {kind: "".join(own) for kind, own in parts.items() if own}
