"""Time zones, kept by their IANA names."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

from fusee.errors import UsageError, suggest
from fusee.timing.typed import short_text, shown

_ADVICE = "Use an IANA name such as Europe/Berlin, America/Chicago or UTC."
# The zone database has these, but as fixed offsets: whoever types EST rarely means that.
_NO_SUMMER_TIME = {"est": "America/New_York", "mst": "America/Denver"}


def zone_name(value: str | ZoneInfo | tzinfo) -> str:
    """The zone's IANA name, in the database's own spelling."""
    if isinstance(value, timezone) and value.utcoffset(None) == timedelta(0):
        return "UTC"
    if isinstance(value, tzinfo):
        name = getattr(value, "key", None) or getattr(value, "zone", None)  # zoneinfo, pytz
        if not isinstance(name, str):
            raise UsageError(f"timezone {shown(value)} has no name to keep it by. {_ADVICE}")
        value = name
    return _look_up(short_text(value, "timezone"))


@cache
def system_zone() -> str:
    import tzlocal

    try:
        name = zone_name(tzlocal.get_localzone_name() or "UTC")
    except (LookupError, ValueError, OSError):
        name = None
    # A container given only the host's /etc/localtime has its clock, but another name or none.
    now = datetime.now(UTC)
    if name is None or now.astimezone(ZoneInfo(name)).utcoffset() != now.astimezone().utcoffset():
        raise UsageError(
            f"This system's time zone (now {now.astimezone():%z}) has no name to keep it by. "
            "Give a timezone, or set TZ to a name such as Europe/Berlin."
        )
    return name


def load_zone(name: str | None) -> ZoneInfo:
    """The zone of that name, or the system's."""
    return ZoneInfo(system_zone() if name is None else zone_name(name))


@lru_cache(maxsize=1024)
def _look_up(text: str) -> str:
    key = text.lower().replace(" ", "_")
    if key in ("utc", "z"):
        return "UTC"
    if key in _NO_SUMMER_TIME:
        raise UsageError(
            f"timezone {text!r} is ambiguous: it has no summer time. "
            f"Did you mean {_NO_SUMMER_TIME[key]!r}?"
        )
    names = _names()
    if key in names:
        return names[key]
    if re.fullmatch(r"(utc|gmt)?_?[+-][0-9:]+", key):
        raise UsageError(f"timezone {text!r} is an offset, not a zone. {_ADVICE}")
    cities: dict[str, str] = {}
    for known, name in sorted(names.items()):
        cities.setdefault(known.rpartition("/")[2], name)
    city = cities.get(key.rpartition("/")[2])
    hint = f" Did you mean {city!r}?" if city else suggest(text.title(), list(names.values()))
    raise UsageError(f"timezone {shown(text)} is not known.{hint or ' ' + _ADVICE}")


@cache
def _names() -> dict[str, str]:
    # "localtime" would mean another zone on each machine.
    return {name.lower(): name for name in available_timezones() - {"localtime", "Factory"}}
