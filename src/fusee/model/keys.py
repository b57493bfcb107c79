"""The stored names of lanes, gates and unique keys.

A ready job stands in one lane, and a node reads only the lanes that it can serve. A lane's name
is its kind, its queue and, once a node has met the task without knowing it, that task.
"""

from collections.abc import Mapping
from typing import Any

from fusee.model.tasks import COMMAND, TaskSpec

COMMANDS, NEW, SCHEDULES, WORKERS = "cnsw"  # kinds of lane; NEW jobs await their task's defaults

UNKEYED = "|||"  # the gate of a job whose keys a worker has yet to compute; it holds nothing back
UNSTARTED, STARTED = "+", "*"  # end a unique key that lasts until its job starts


def lane(task: TaskSpec, queue: str, scheduled: bool = False) -> str:
    return (SCHEDULES if scheduled else COMMANDS if task.kind == COMMAND else WORKERS) + queue


def side_lane(lane: str, task: str) -> str:
    return f"{lane.partition('|')[0]}|{task}"


def lane_parts(lane: str) -> tuple[str, str, str]:
    """Kind, queue, and the task if it is a side lane."""
    queue, _, task = lane[1:].partition("|")
    return lane[:1], queue, task


def digest(value: object) -> str:
    from hashlib import blake2b

    from msgspec.json import encode

    return blake2b(encode(value, enc_hook=str, order="sorted"), digest_size=16).hexdigest()


def unique_key(app: str, task: str, key: object, until: str | None) -> str:
    return digest([app, task, key]) + (UNSTARTED if until == "started" else "")


def gate_name(name: str, limit: object = "", rate: object = "", key: str = "") -> str:
    """With no limit or rate in it, the task's own apply, so a new release can change them."""
    return f"{limit}|{rate}|{key}|{name}"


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
