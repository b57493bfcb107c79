"""Between instants and wall times, which a clock change can skip (a gap) or repeat (a fold)."""

from bisect import bisect_left
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from fusee.timing.moments import MICROSECOND, SECOND, from_micros, parse_iso
from fusee.timing.zones import load_zone

_EPOCH = datetime(1970, 1, 1)


def wall_time(at: int, zone: ZoneInfo) -> datetime:
    """What the zone's clocks show at an instant, as a naive datetime."""
    return _EPOCH + timedelta(microseconds=at + offset_at(at, zone))


def offset_at(at: int, zone: ZoneInfo) -> int:
    return (from_micros(at).astimezone(zone).utcoffset() or timedelta()) // MICROSECOND


def possible_instants(wall: datetime, zone: ZoneInfo) -> tuple[int, int]:
    """The wall time read with the offset before a nearby change, and with the one after it.

    The two are equal on an ordinary day. In a fold the first is the earlier, and in a gap it is
    the later.
    """
    before = zone.utcoffset(wall) or timedelta()
    after = zone.utcoffset(wall.replace(fold=1)) or timedelta()
    since_epoch = wall - _EPOCH
    return (since_epoch - before) // MICROSECOND, (since_epoch - after) // MICROSECOND


def first_instant(wall: datetime, zone: ZoneInfo) -> int:
    """When the clocks first show this time or, if they skip it, the end of the gap."""
    first, second = possible_instants(wall, zone)
    return first if first <= second else change_between(second, first, zone)


def change_between(early: int, late: int, zone: ZoneInfo) -> int:
    """The instant of the one clock change that lies after `early` and not after `late`."""
    old = offset_at(early, zone)
    span = range(early // SECOND, late // SECOND + 1)
    index = bisect_left(span, True, key=lambda second: offset_at(second * SECOND, zone) != old)
    return (span.start + index) * SECOND


def parse_time(text: str, zone: str | None = None) -> datetime:
    """An ISO 8601 time. Without an offset it is read in `zone`, else in the system's.

    A time that a clock change repeats means its first pass; one that it skips, the gap's end.
    """
    value = parse_iso(text)
    if value.tzinfo is not None:
        return value
    tz = load_zone(zone)
    return from_micros(first_instant(value, tz)).astimezone(tz)
