"""The stored names of lanes, gates and unique keys.

A ready job stands in one lane, and a node reads only the lanes that it can serve. A lane's name
is its kind, its queue and, once a node has met the task without knowing it, that task.
"""

from binascii import b2a_base64
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from fusee.model.tasks import COMMAND, TaskSpec

COMMANDS, NEW, SCHEDULES, WORKERS = "cnsw"  # kinds of lane; NEW jobs await their task's defaults
ALERTS = "fusee-alerts"  # the queue whose jobs any node runs, with no need of room in its pool

UNKEYED = "|||"  # the gate of a job whose keys a worker has yet to compute; it holds nothing back
UNSTARTED, STARTED = "+", "*"  # end a unique key that lasts until its job starts
ENDING = "!"  # begins the key that a running job has given up, since it was cancelled
FREED = "#"  # and its job's id end the key that an expired job has given up
CARRIED = "gate_key"  # the option in which a job that is retried by hand brings its gate's key
_PLAIN = bytes.maketrans(b"+/", b"-_")
_NOT_PLAIN = bytes(byte for byte in range(256) if not bytes([byte]).isalnum())


def lane(task: TaskSpec, queue: str, scheduled: bool = False) -> str:
    return (SCHEDULES if scheduled else COMMANDS if task.kind == COMMAND else WORKERS) + queue


def side_lane(lane: str, task: str) -> str:
    return f"{lane.partition('|')[0]}|{task}"


def lane_parts(lane: str) -> tuple[str, str, str]:
    """Kind, queue, and the task if it is a side lane."""
    queue, _, task = lane[1:].partition("|")
    return lane[:1], queue, task


@cache
def _encoder() -> Callable[[object], bytes]:
    from msgspec.json import Encoder

    return Encoder(enc_hook=_plain, order="sorted").encode


def _plain(value: Any) -> object:
    """A pydantic model's text leaves out some of its fields."""
    return value.model_dump() if hasattr(value, "model_dump") else str(value)


def _encode(value: Any) -> bytes:
    """The same bytes in every process, whatever the order of a dict or a set."""
    try:
        return _encoder()(value)
    except TypeError:  # msgspec sorts only keys that are text, and members that have an order
        if isinstance(value, list | tuple):
            return b"[%b]" % b",".join(map(_encode, value))
        members = value if isinstance(value, set | frozenset) else _fields(value).items()
        return b"{%b}" % b",".join(sorted(map(_encode, members)))


def _fields(value: Any) -> Any:
    from msgspec import to_builtins

    if isinstance(value, dict):
        return value
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name, None) for name in value.__dataclass_fields__}
    if hasattr(value, "model_dump"):
        return value.model_dump()
    return to_builtins(value, enc_hook=_plain)


def digest(value: object) -> str:
    """Short, since it stands in an index. Keys that collide only share their limit."""
    return _hash(_encode(value), 9)


def _hash(data: bytes, size: int) -> str:
    from hashlib import blake2b

    return b2a_base64(blake2b(data, digest_size=size).digest()).translate(_PLAIN, b"=\n").decode()


def unique_key(app: str, task: str, key: object, until: str | None) -> str:
    """It begins like the key, so that neighbours such as orders 7 and 8 share an index page."""
    data = _encode(key)
    start = data[:200].translate(None, _NOT_PLAIN)[:20].decode()
    whole = _hash(f"{app}\n{task}\n".encode() + data, 16)
    return f"{start}.{whole}{UNSTARTED * (until == 'started')}"


def as_enqueued(unique_key: str) -> str:
    return unique_key.removeprefix(ENDING).partition(FREED)[0].replace(STARTED, UNSTARTED)


def gate_name(name: str, limit: object = "", rate: object = "", key: str = "") -> str:
    """With no limit or rate in it, the task's own apply, so a new release can change them."""
    return f"{limit}|{rate}|{key}|{name}"


def key_of(gate: str) -> str:
    return gate.split("|", 3)[2]


def is_gated(task: TaskSpec, options: Mapping[str, Any]) -> bool:
    return task.gate is not None or "limit" in options or "rate" in options


def job_gate(task: TaskSpec, options: Mapping[str, Any], key: str = "") -> str | None:
    """The gate of a job whose merged options these are."""
    if task.gate or not is_gated(task, options):
        return task.gate
    limit, rate = options.get("limit", ""), options.get("rate", "")
    if (limit, rate) == (task.options.get("limit", ""), task.options.get("rate", "")):
        return gate_name(task.name, key=key)
    return gate_name(task.name, limit, rate, key)
