"""The start of a period that reaches up to now: so long ago, or a time."""

from datetime import datetime

from fusee.errors import UsageError
from fusee.timing.durations import seconds
from fusee.timing.moments import SECOND, to_micros
from fusee.timing.typed import begins_with_year, shown

Since = datetime | float  # A number is the seconds before now, on the database's clock.


def parse_since(value: object, what: str = "since") -> Since:
    """A time with no offset is local time."""
    if isinstance(value, datetime):
        to_micros(value, what)
        return value
    text = value.strip() if isinstance(value, str) else ""
    if begins_with_year(text):
        from fusee.timing.wall_clock import parse_time

        return parse_time(text)
    try:
        if length := seconds(text.removesuffix(" ago") if text else value, what):
            return length
    except UsageError:
        pass
    raise UsageError(
        f"{what} is {shown(value)}; give how long ago, such as 24h, or a time such as "
        "'2027-03-01 09:30'."
    )


def start_of(since: Since, now: int) -> int:
    """Never before 1970, since a stored time of 0 or less stands for none."""
    return max(1, to_micros(since) if isinstance(since, datetime) else now - int(since * SECOND))
