"""A day of schedules, side by side."""

from starlette.responses import Response

from fusee.admin.explain import timeline
from fusee.store.queries import schedule_search
from fusee.store.tallies import MINUTE
from fusee.timing.moments import DAY, from_micros, to_micros
from fusee.web.html import rendering
from fusee.web.site import Call

_LANES = 40
_WIDTH = DAY // MINUTE  # The unit of the drawings is a minute.


def page(call: Call) -> Response:
    day = call.number("day", default=0, low=0, high=366)
    hour = from_micros(call.now).astimezone().replace(minute=0, second=0, microsecond=0)
    start = to_micros(hour) + day * DAY
    names = call.read(schedule_search.matching, call.query.get("q", ""))
    rows, total, _ = call.read(schedule_search.longest, names, _LANES)
    lanes = [timeline.lane(row, start) for row in rows]
    slots = timeline.crowding(lanes, start)
    return rendering.page(
        call,
        "timeline",
        day=day,
        start=start,
        total=total,
        lanes=[(lane, _paths(lane, start)) for lane in lanes],
        slots=[(start + n * timeline.SLOT, names) for n, names in enumerate(slots)],
        peak=max(map(len, slots)),
        piles=timeline.piles(slots, start),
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
