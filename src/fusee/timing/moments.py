"""Instants: stored as whole microseconds since the epoch, shown as aware datetimes."""

import re
import time
from datetime import UTC, datetime, timedelta

from fusee.errors import UsageError
from fusee.timing.typed import short_text, shown

SECOND = 1_000_000
DAY = 86400 * SECOND
MICROSECOND = timedelta(microseconds=1)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEARS = range(1900, 9001)  # These are well inside what datetime can add to and convert.


def now() -> int:
    return time.time_ns() // 1000


def to_micros(value: datetime, what: str = "time") -> int:
    if not isinstance(value, datetime):
        raise UsageError(f"{what} must be a datetime with a time zone, not {shown(value)}.")
    if value.utcoffset() is None:
        raise UsageError(
            f"{what} {value.isoformat()} has no time zone, so it names no one instant. "
            "Give it a tzinfo, or call .astimezone() if it is local time."
        )
    return (_in_range(value, what) - _EPOCH) // MICROSECOND


def from_micros(micros: int) -> datetime:
    return _EPOCH + timedelta(microseconds=micros)


def parse_iso(text: object, what: str = "time") -> datetime:
    """An ISO 8601 time as it was written: naive if it has no offset."""
    tidy = short_text(text, what).upper()
    tidy = re.sub(r" ?(UTC|GMT|Z)$", "Z", tidy)
    tidy = re.sub(r" (?=[+-][0-9])", "", tidy)
    tidy = re.sub(r"^([0-9]{4})/([0-9]+)/", r"\1-\2-", tidy)
    tidy = re.sub(r"(?<=[-T +])([0-9])(?![0-9])", r"0\1", tidy)
    # fromisoformat takes any character after the date, and would read "-05:00" as five o'clock.
    shape = re.fullmatch(r"[0-9]{4}-?[0-9]{2}-?[0-9]{2}([T ][0-9][-+0-9:.,Z]+)?", tidy)
    try:
        value = datetime.fromisoformat(tidy if shape else "")
    except ValueError as error:
        cause = f": {error}" if "must be" in str(error) or "range" in str(error) else ""
        raise UsageError(
            f"{what} {shown(text)} is not a date and time{cause}. Write the year first and a "
            "24-hour clock, like '2027-03-01 09:30' or 2027-03-01T09:30:00+01:00."
        ) from None
    return _in_range(value, what)


def _in_range(value: datetime, what: str) -> datetime:
    if value.year not in _YEARS:
        raise UsageError(
            f"{what} {value.isoformat()} is outside the years {_YEARS[0]} to {_YEARS[-1]}."
        )
    return value
