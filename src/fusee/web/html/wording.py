"""How the pages write times, numbers and users' text."""

import json
import shlex
from collections.abc import Callable
from datetime import datetime
from typing import Any

from markupsafe import Markup

from fusee.model import options as opts
from fusee.model.text.cleaning import counted, first_line, printable, storable
from fusee.model.text.passwords import without_passwords
from fusee.timing.durations import format_duration
from fusee.timing.moments import SECOND, from_micros, to_micros
from fusee.web.html import terminal

Time = int | str  # The store has microseconds, and a record has ISO text.
_LONGEST = 20_000  # The most characters that are shown of arguments or a result.


def plain(text: str) -> str:
    """Line breaks and tabs stay. Every other control character is spelt out."""
    if not text.isprintable():
        lines = storable(text, len(text)).replace("\r\n", "\n").replace("\r", "\n").split("\n")
        text = "\n".join(map(printable, lines))
    return without_passwords(text)


def on_terminal(output: str) -> list[terminal.Run]:
    """Passwords go first, since a change of colour could part one from what gives it away."""
    return terminal.runs(without_passwords(output))


def brief(text: str | None, longest: int = 160) -> str:
    """Passwords go before the cut, which could part one from the `@` that gives it away."""
    line = without_passwords(first_line(text))
    return line if len(line) <= longest else f"{line[:longest]}…"


def micros(time: Time) -> int:
    return time if isinstance(time, int) else to_micros(datetime.fromisoformat(time))


def span(length: float | None) -> str:
    if length is None:
        return "\N{EN DASH}"
    seconds = length / SECOND
    return "<1ms" if 0 < seconds < 0.001 else format_duration(seconds)


def seconds(length: float | None) -> str:
    return span(None if length is None else length * SECOND)


def percent(share: float | None) -> str:
    """Neither a rare failure nor a rare success is rounded away."""
    if share is None:
        return "\N{EN DASH}"
    if 0 < share < 0.001:
        return "<0.1%"
    return ">99.9%" if 0.999 < share < 1 else f"{round(share * 100, 1):g}%"


def clock(time: Time, form: str = "%H:%M") -> str:
    return format(from_micros(micros(time)).astimezone(), form)


def stamp(time: Time) -> str:
    return clock(time, "%Y-%m-%d %H:%M:%S %Z")


def ago(time: Time | None, now: int) -> str:
    if time is None:
        return "\N{EN DASH}"
    seconds = round((micros(time) - now) / SECOND)
    distance = abs(seconds)
    if distance >= 120:
        distance -= distance % 60
    if seconds == 0:
        words = "now"
    elif seconds > 0:
        words = f"in {format_duration(distance)}"
    else:
        words = f"{format_duration(distance)} ago"
    return Markup('<time title="{}">{}</time>').format(stamp(time), words)


_AWAITED = {
    "delay": "its time",
    "retry": "its next attempt",
    "snooze": "the end of its snooze",
    "loop_pause": "its loop's next call",
    "window": "its schedule's window",
    "probation": "its turn on probation",
    "shortage": "a machine that can start it",
    "batch": "its batch to fill",
    "sleep": "the end of its sleep",
    "debounce": "calls to stop coming",
    "gate": "room under its limit or rate",
    "dependencies": "other jobs",
    "duplicate_running": "a job with its unique key",
    "overlap": "its schedule's last run",
    "order": "an earlier job with its key",
    "resource": "a resource",
    "signal": "a signal",
    "children": "the jobs that it has started",
}


def awaited(wait_reason: str | None) -> str:
    return f"waits for {_AWAITED[wait_reason]}" if wait_reason in _AWAITED else ""


def took(record: dict[str, Any], now: int) -> str:
    """How long a job or an attempt ran, or has been running."""
    running = "running" in (record.get("state"), record.get("outcome"))
    end = record["finished"] or (now if running else None)
    if not (record["started"] and end):
        return span(None)
    return span(max(0, micros(end) - micros(record["started"])))


def last_moved(job: dict[str, Any]) -> int:
    """A form sends this back, so that it cannot retry a run which its page never showed."""
    time = job["finished"] or job["started"]
    return micros(time) if time else 0


def count(number: float) -> str:
    return f"{number:,.0f}" if number == int(number) else f"{number:,.2f}"


def as_text(value: object, indent: int | None = None) -> str:
    text = without_passwords(json.dumps(value, indent=indent, ensure_ascii=False))
    left = len(text) - _LONGEST
    return text if left <= 0 else f"{text[:_LONGEST]}\n… and {left:,} more characters"


def arguments(value: object) -> str:
    """In a listing, long ones come as text that was cut."""
    if not value:
        return ""
    return brief(value if isinstance(value, str) else as_text(value))


def option(value: object, name: str) -> str:
    if opts.is_duration(name) and isinstance(value, int | float):
        return format_duration(value)
    if name == "retry" and isinstance(value, dict):
        return f"{value['retries']} times, {value['policy']}" if value["retries"] else "never"
    if name == "env" and isinstance(value, dict):
        return " ".join(f"{variable}={hidden}" for variable, hidden in value.items())
    if isinstance(value, list) and all(isinstance(word, str) for word in value):
        return shlex.join(value) if name == "command" else ", ".join(value)
    return value if isinstance(value, str) else as_text(value)


FILTERS: dict[str, Callable[..., object]] = {
    function.__name__: function
    for function in (
        *(brief, on_terminal, as_text, arguments, option),
        *(span, seconds, clock, stamp, ago, took, last_moved, awaited),
        *(count, counted, percent),
    )
}
