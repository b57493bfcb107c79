"""Fixed intervals: a grid of instants or, for whole days, of calendar dates."""

from datetime import datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from fusee.timing.moments import DAY
from fusee.timing.wall_clock import first_instant, wall_time

_A_MONDAY = datetime(2024, 1, 1)


def next_interval(every: int, start: int | None, zone: ZoneInfo, after: int) -> int:
    """The first instant of the grid after `after`, and not before `start`."""
    if start is not None and after < start:
        return start
    if every % DAY == 0:
        return _next_date(timedelta(microseconds=every), start, zone, after)
    origin = _clock_origin(zone) if start is None else start
    return after + every - (after - origin) % every


@lru_cache(maxsize=1024)
def _clock_origin(zone: ZoneInfo) -> int:
    # The offset of one fixed date puts "1h" on the local hour, also in India, and never moves.
    return -int((zone.utcoffset(_A_MONDAY) or timedelta()).total_seconds()) * 1_000_000


@lru_cache(maxsize=4096)
def _next_date(step: timedelta, start: int | None, zone: ZoneInfo, after: int) -> int:
    origin = _A_MONDAY if start is None else wall_time(start, zone)
    wall = origin + (wall_time(after, zone) - origin) // step * step
    while (due := first_instant(wall, zone)) <= after:
        wall += step
    return due
