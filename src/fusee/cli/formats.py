"""How the command line writes the times, heartbeats and long texts of a record."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from fusee.timing.durations import format_duration


def heartbeat(record: Mapping[str, Any]) -> str | None:
    """The last heartbeat of an attempt or a schedule, as `3s ago, 30/120: page 3`."""
    text = relative(record["heartbeat"])
    if text is None:
        return None
    progress = record["progress"] or {}
    numbers = [f"{number:.12g}" for number in progress.values() if number is not None]
    if numbers:
        text += ", " + "/".join(numbers)
    if record["note"]:
        text += f": {record['note']}"
    return text


def shorten(text: str | None, length: int = 100) -> str | None:
    """The start of the first line."""
    if text is None:
        return None
    line = text.partition("\n")[0]
    return line if len(line) <= length else f"{line[: length - 3]}..."


def relative(time: str | None) -> str | None:
    """`in 5m` or `3s ago`, from a record's ISO time."""
    if time is None:
        return None
    ahead = round((datetime.fromisoformat(time) - datetime.now(UTC)).total_seconds())
    if ahead == 0:
        return "now"
    distance = format_duration(abs(ahead))
    return f"in {distance}" if ahead > 0 else f"{distance} ago"


def moment(time: str | None) -> str | None:
    """The local time, and how far off it is."""
    if time is None:
        return None
    return f"{datetime.fromisoformat(time).astimezone():%Y-%m-%d %H:%M:%S %Z} ({relative(time)})"


def period(record: Mapping[str, Any]) -> str:
    """How long a maintenance lasts."""
    return f"until {moment(record['until'])}" if record["until"] else "until it is resumed"
