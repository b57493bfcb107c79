"""Durations and rates, as people type them."""

import re
from datetime import timedelta

from fusee.errors import UsageError, suggest
from fusee.timing.typed import short_text, shown

Duration = timedelta | int | float | str

MAX_SECONDS = 100 * 365 * 86400
MAX_RATE = 1_000_000_000

_UNITS = {
    name: size
    for size, names in {
        0.001: "ms msec msecs millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w wk wks week weeks",
    }.items()
    for name in names.split()
}
_UNITS_OF_NO_FIXED_LENGTH = (
    "mo",
    "mon",
    "mos",
    "month",
    "months",
    "y",
    "yr",
    "yrs",
    "year",
    "years",
)
_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_PART = rf"({_NUMBER}) ?([A-Za-z]+)(?:,? (?i:and )?)?"
_EXAMPLES = "Write it like 500ms, 90s, 1h30m or '2 days'."


def parse_duration(value: object, what: str = "duration") -> timedelta:
    """A timedelta from a timedelta, a number of seconds, or text such as `1h30m`."""
    if isinstance(value, timedelta):
        total = value.total_seconds()
    elif isinstance(value, str):
        total = _read(short_text(value, what), f"{what} {shown(value)}")
    # A NaN is the only number that is not equal to itself.
    elif isinstance(value, int | float) and not isinstance(value, bool) and value == value:
        total = value
    else:
        raise UsageError(f"{what} {shown(value)} is not a duration. {_EXAMPLES}")
    if total < 0:
        raise UsageError(f"{what} {shown(value)} is negative; it must be zero or more.")
    if total > MAX_SECONDS:
        raise UsageError(f"{what} {shown(value)} is too long; the limit is 100 years.")
    return value if isinstance(value, timedelta) else timedelta(seconds=total)


def seconds(value: object, what: str = "duration") -> float:
    """The same as `parse_duration`, in seconds."""
    return parse_duration(value, what).total_seconds()


def _read(text: str, subject: str) -> float:
    if text.startswith("-"):
        return -_read(text.lstrip("- "), subject)
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise UsageError(f"{subject} is not a duration. {_hint(text)}")
    parts = [(float(number), _unit(unit, subject)) for number, unit in re.findall(_PART, text)]
    if len({size for _, size in parts}) < len(parts):
        raise UsageError(f"{subject} names one unit twice. {_EXAMPLES}")
    # Beside hours or seconds, as in 1H30M, a capital M can only be minutes.
    if re.search(r"[0-9. ]M\b", text) and not any(size in (1, 3600) for _, size in parts):
        raise UsageError(f"{subject} is ambiguous: M may be minutes or months. Write m or days.")
    return sum(number * size for number, size in parts)


def _unit(unit: str, subject: str) -> float:
    name = unit.lower()
    if name in _UNITS:
        return _UNITS[name]
    if name in _UNITS_OF_NO_FIXED_LENGTH:
        raise UsageError(
            f"{subject} has no fixed length, since months and years differ. "
            "Write days, as in 30d, or use a cron rule such as @monthly."
        )
    hint = suggest(name, list(_UNITS)) or " The units are ms, s, m, h, d and w."
    raise UsageError(f"{subject} has the unknown unit {unit!r}.{hint}")


def _hint(text: str) -> str:
    if re.fullmatch(r"[0-9]+(:[0-9]+)+", text):
        return "A colon does not say which units are meant: write 1h30m or 1m30s."
    if re.search(r"[0-9],[0-9]", text):
        return "A comma in a number is ambiguous: write 1.5h or 1500s."
    if re.fullmatch(f"(?:{_PART})+{_NUMBER}", text):
        return "Its last number has no unit: write it like 1h30m."
    return _EXAMPLES


def format_duration(seconds: float) -> str:
    """A short form for people, with two units at most: `350ms`, `2.5s`, `1m30s`, `2d4h`."""
    if seconds < 0:
        return "-" + format_duration(-seconds)
    if 0 < seconds < 0.9995:
        return f"{round(seconds * 1000, 0 if seconds >= 0.001 else 3):g}ms"
    if seconds < 59.95:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    parts = [(minutes // 1440, "d"), (minutes // 60 % 24, "h"), (minutes % 60, "m"), (rest, "s")]
    first = next(index for index, (count, _) in enumerate(parts) if count)
    return "".join(f"{count}{unit}" for count, unit in parts[first : first + 2] if count)


def parse_rate(text: object) -> tuple[int, float]:
    """The count and the period in seconds of a rate such as `20/m`, `100/5s` or `3 per hour`."""
    found = re.fullmatch(r"([0-9]+)(?: ?/ ?| per )(.+)", short_text(text, "rate"), re.IGNORECASE)
    if not found:
        raise UsageError(f"rate {shown(text)} is not a count per period. Write 20/m or 100/5s.")
    count, period = int(found[1]), found[2]
    length = seconds(f"1{period}" if period[0].isalpha() else period, "the rate's period")
    if not 1 <= count <= MAX_RATE or length == 0:
        raise UsageError(
            f"rate {shown(text)} needs a count from 1 to {MAX_RATE:,} and a period above zero."
        )
    return count, length
