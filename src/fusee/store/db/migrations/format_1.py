"""Reads the facts that Fusee 0.1 packed into strings and messages. No other module knows them."""

import base64
import re
from typing import NamedTuple

from fusee.model import states
from fusee.model.jobs.gates import NO_KEY, Gate
from fusee.model.jobs.lanes import LaneKind
from fusee.model.states import EndReason

WAITING = 5  # the state of a job that waited for other jobs
LINK_UNMET, LINK_MET, LINK_BROKEN = range(3)
UNKEYED = "|||"  # the gate of a job whose keys a worker had yet to compute
CARRIED_KEY = "gate_key"  # the option in which a job that was retried by hand kept its limit key
BEHIND_DUPLICATE = "waits for its running twin to end"
NOT_REPEATED = "(at_most_once, so it is not started again)"  # ends an error's first line
HOLD_MARGIN = 50_000  # microseconds that a rate's hold lasted beyond the period

_GROUP = "group"  # stood in a gate for the key
_LANE_KINDS = {"w": LaneKind.FUNCTIONS, "c": LaneKind.COMMANDS, "s": LaneKind.SCHEDULES}
_HEIR = re.compile(r"(?:not run: job|replaced by job) (\d+)")
_FAILURES = {
    r"the row is malformed: ": EndReason.MALFORMED,
    r"crashed \d+ times; the last time, ": EndReason.CRASHED,
}
_CANCELS = {
    r"expired before it could run": EndReason.EXPIRED,
    r"it waited for job ": EndReason.DEPENDENCY_FAILED,
    r"not run: job ": EndReason.DUPLICATE,
    r"replaced by job ": EndReason.REPLACED,
    r"its (schedule|loop|command|address) |replaced |put off$": EndReason.WITHDRAWN,
}


def lane_kind(lane: object) -> LaneKind:
    """A lane was a letter, a queue, and after `|` a task that some node did not know."""
    main = str(lane).partition("|")[0]
    if main == "s":  # a schedule's lane with no queue
        return LaneKind.ALERTS
    return _LANE_KINDS.get(main[:1], LaneKind.NEW)


class PackedGate(NamedTuple):
    """A gate was `limit|rate|key|name`, with no numbers where the task's own applied."""

    gate: Gate
    limit_key: int
    is_group: bool

    @classmethod
    def parse(cls, text: object, task: str | None = None) -> "PackedGate | None":
        """None if there is no gate, or its key was not known yet.

        A group is a resource now, so a `task` that passed its group's gate gets one of its own.
        """
        found = re.fullmatch(r"(\d*)\|([^|]*)\|([^|]*)\|(.+)", str(text))
        if not found:
            return None
        limit, rate, key, name = found.groups()
        is_group = key == _GROUP
        if is_group and task:
            name = task
        gate = Gate(name, int(limit) if limit else None, rate or None)
        return cls(gate, limit_key(key) or NO_KEY, is_group)


def limit_key(digest: object) -> int | None:
    """The digest was of nine bytes, and the number is made of the first eight."""
    if not isinstance(digest, str) or not re.fullmatch(r"[A-Za-z0-9_-]{12}", digest):
        return None
    return int.from_bytes(base64.urlsafe_b64decode(digest)[:8]) >> 1


class MarkedKey(NamedTuple):
    key: str
    is_held: bool

    @classmethod
    def parse(cls, text: str) -> "MarkedKey":
        """A key that lasted until the start ended in `+`, and from then on in `*`.

        A running job that was cancelled gave up its key with a leading `!`, and one that had
        expired with `#` and its id at the end.
        """
        key = text.removeprefix("!").partition("#")[0].rstrip("+*")
        return cls(key, is_held=text in (key, f"{key}+"))


def end_reason(state: int, error: str | None, *, aborted: bool, not_repeated: bool) -> EndReason:
    """`aborted` is what the job's last attempt says."""
    if state == states.DONE:
        if error is None:
            return EndReason.SUCCEEDED
        return EndReason.RESULT_REFUSED if error.startswith("The result") else EndReason.SKIPPED
    if state == states.FAILED and aborted:  # its message is the user's, and could be any
        return EndReason.ABORTED
    if state == states.FAILED and not_repeated:
        return EndReason.NOT_REPEATED
    for start, reason in (_FAILURES if state == states.FAILED else _CANCELS).items():
        if re.match(start, error or ""):
            return reason
    return EndReason.RETRIES_SPENT if state == states.FAILED else EndReason.BY_HAND


def replaced_by(state: int, error: str | None) -> int | None:
    found = _HEIR.match(error or "") if state == states.CANCELLED else None
    return int(found[1]) if found else None
