"""How a worker tells a node with a JSON log what one line of its output is.

All children write to one pipe. Before a line, a worker puts the node's mark, then the line's
fields as JSON, and then a tab. The mark is random, so that no text of a job's can pass for it.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

MARK_VARIABLE = "FUSEE_LOG_MARK"
_MESSAGE_KEYS = ("message", "msg", "event")  # Logging libraries differ in this.

Fields = dict[str, Any]


def head(mark: str, fields: Mapping[str, Any]) -> str:
    return f"{mark}{json.dumps(fields)}\t"


def entries(line: str, mark: str) -> Iterator[Fields]:
    """One entry as a rule, and more if several processes have written into one line."""
    unmarked, *marked = line.split(mark)
    if unmarked or not marked:
        yield _entry({}, unmarked)
    for part in marked:
        fields, _, text = part.partition("\t")
        found = json_object(fields)
        yield _entry({}, part) if found is None else _entry(found, text)


def _entry(fields: Fields, text: str) -> Fields:
    entry = {"level": "info", "event": "output", **fields, "message": fields.get("message", text)}
    inner = json_object(text) or {}
    key = next((key for key in _MESSAGE_KEYS if isinstance(inner.get(key), str)), None)
    if key is None:
        return entry
    # A library such as structlog has already made a JSON record of it.
    entry |= {"event": "log", "message": inner.pop(key)}
    if isinstance(inner.get("level"), str):
        entry["level"] = inner.pop("level").lower()
    return with_extras(entry, {k: v for k, v in inner.items() if entry.get(k, k) != v})


def with_extras(fields: Fields, extras: Mapping[str, Any]) -> Fields:
    """An extra that has the name of one of our fields is kept under another."""
    taken = {*fields, "time", "job", "task", "attempt"}
    return fields | {f"extra_{k}" if k in taken else k: v for k, v in extras.items()}


def json_object(text: str) -> Fields | None:
    if not text.startswith("{"):
        return None
    try:
        found: Fields = json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return None
    return found
