"""What a durable function has stored: its steps, and its waits, which are kinds of step.

All numbers here are part of the database format.
"""

from collections.abc import Collection
from enum import IntEnum, unique
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from fusee.model.calls import keys
from fusee.model.states import WaitReason


@unique
class StepKind(IntEnum):
    CALL = 1
    SLEEP = 2
    SIGNAL = 3
    CHILDREN = 4


@unique
class StepStatus(IntEnum):
    WAITING = 1
    DONE = 2
    FAILED = 3  # The wait has timed out, or a child has failed. Each replay raises that again.
    FATAL = 4  # The function did not catch that failure, so a retry begins the wait anew.
    DROPPED = 5  # The function no longer waits for it, so it wakes nobody.


WAIT_REASONS = (WaitReason.SLEEP, WaitReason.SIGNAL, WaitReason.CHILDREN)


class StoredStep(Struct, array_like=True, gc=False):
    """As much of a step as a replay needs."""

    key: int
    kind: int
    status: int
    place: int
    # It is JSON: a call's result, a signal's name and value, or a list of children's results.
    result: str | None = None
    error: str | None = None

    @property
    def is_replayed(self) -> bool:
        return self.status in (StepStatus.DONE, StepStatus.FAILED)


class StepRow(NamedTuple):
    """All of a step. store/db/schema.py explains the columns."""

    job: int
    name_key: int
    kind: int
    status: int
    place: int
    started: int
    name: str
    finished: int | None = None
    due: int | None = None
    duration: int | None = None
    signal_id: int | None = None
    awaits: str | None = None
    error: str | None = None
    result: str | None = None

    @property
    def awaited(self) -> list[Any]:
        """The names of its signals, or the ids of its children."""
        return msgspec.json.decode(self.awaits or "[]", type=list)

    @property
    def stored(self) -> StoredStep:
        return StoredStep(
            self.name_key, self.kind, self.status, self.place, self.result, self.error
        )


def step_key(kind: StepKind, name: object) -> int:
    """Identifies a step within its job, wherever in the function it is called."""
    return keys.number_for([int(kind), name])


def wait_reason(kinds: Collection[StepKind]) -> WaitReason:
    """The reason of a job that waits for things of these kinds side by side."""
    if StepKind.CHILDREN in kinds:
        return WaitReason.CHILDREN
    return WaitReason.SIGNAL if StepKind.SIGNAL in kinds else WaitReason.SLEEP
