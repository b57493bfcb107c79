"""What the records have in common. A record is a dict of plain JSON data."""

import json
from typing import Any

from fusee.timing.moments import from_micros

Record = dict[str, Any]


def iso(micros: object) -> str | None:
    """ISO 8601, in UTC. A row that another program inserted may hold anything as a time."""
    if not isinstance(micros, int) or not 0 < micros < 250_000_000_000_000_000:
        return None
    return from_micros(micros).isoformat(timespec="microseconds")


def text_of(value: object) -> str | None:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if value is None else str(value)


def decoded(stored: object) -> Any:
    """Stored JSON as data; as text if it is malformed, or was cut for a listing."""
    text = text_of(stored)
    try:
        data = json.loads(text or "null")
        json.dumps(data, allow_nan=False)
    except (ValueError, RecursionError):
        return text
    return data


def progress(done: float | None, total: float | None) -> Record | None:
    return None if done is None else {"done": done, "total": total}
