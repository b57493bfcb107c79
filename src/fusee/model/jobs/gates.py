"""A gate is what the jobs that share a limit or a rate have to pass before they start."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from fusee.model import options as opts
from fusee.model.calls import keys
from fusee.timing.durations import parse_rate

NO_KEY = 0  # This is the limit key of a job whose task has no `key` function.
UNKNOWN_KEY = 1  # This stands in for a key that no worker has computed yet.
_UNBOUNDED = 1 << 62

parsed_rate = lru_cache(maxsize=1000)(parse_rate)


class Gate(NamedTuple):
    name: str  # It names a task.
    limit: int | None = None
    rate: str | None = None
    is_override: bool = False  # `using` gave these numbers, and such jobs are counted apart.

    def id(self, app: str, limit_key: int | None) -> int:
        """Stands for the gate in the index. It stays the same when a deploy changes the numbers."""
        return _id_of(app, self) ^ (limit_key or NO_KEY)


@lru_cache(maxsize=1 << 15)
def _id_of(app: str, gate: Gate) -> int:
    numbers = [gate.limit, gate.rate] if gate.is_override else []
    return keys.number_for([app, gate.name, *numbers])


def room_under(limit: int | None, rate: str | None, running: int, recent_starts: int) -> int:
    """How many more jobs may start now."""
    room = _UNBOUNDED if limit is None else limit - running
    return min(room, parsed_rate(rate)[0] - recent_starts) if rate else room


def of_task(name: str, task: Mapping[str, Any], merged: Mapping[str, Any]) -> Gate | None:
    """The gate of a job, from its task's options and from those with the job's own on top."""
    limit, rate = merged.get("limit"), merged.get("rate")
    if limit is None and rate is None:
        return None
    is_override = (limit, rate) != (task.get("limit"), task.get("rate"))
    return Gate(name, limit, rate, is_override=is_override)


def of_schedule(name: str, options: Mapping[str, Any]) -> Gate | None:
    limit = options.get("limit")
    if opts.get(options, "overlap") != "allow":
        workers = opts.get(options, "workers")
        limit = min(workers, limit or workers)
    return Gate(name, limit) if limit else None
