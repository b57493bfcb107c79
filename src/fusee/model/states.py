"""A job's states, the moves between them, and the reasons why it waits or has ended.

All numbers here are part of the database format.
"""

from enum import Enum, IntEnum, unique
from typing import NamedTuple

# Plain numbers, since a turn compares thousands of them.
READY = 1
RUNNING = 2
SCHEDULED = 3  # It waits for a time.
BLOCKED = 4  # It waits for something else.
DONE = 6
FAILED = 7
CANCELLED = 8

WAITING = (SCHEDULED, BLOCKED)
IDLE = (*WAITING, READY)  # These are unfinished, and not running.
UNFINISHED = (*IDLE, RUNNING)
FINISHED = (DONE, FAILED, CANCELLED)

NAMES = {
    SCHEDULED: "scheduled",
    BLOCKED: "blocked",
    READY: "ready",
    RUNNING: "running",
    DONE: "done",
    FAILED: "failed",
    CANCELLED: "cancelled",
}


class Move(NamedTuple):
    sources: tuple[int, ...]
    targets: tuple[int, ...]


class Transition(Enum):
    """Every way in which a job's state can change. Only `store/jobs/` makes them."""

    INSERT = "insert"
    ADMIT = "admit"
    RELEASE = "release"
    POSTPONE = "postpone"
    CLAIM = "claim"
    UNCLAIM = "unclaim"
    WAIT = "wait"
    FINISH = "finish"
    END = "end"
    REVIVE = "revive"
    PRUNE = "prune"

    @property
    def sources(self) -> tuple[int, ...]:
        return MOVES[self].sources


MOVES = {
    Transition.INSERT: Move((), IDLE),
    Transition.ADMIT: Move((READY,), IDLE),
    Transition.RELEASE: Move(WAITING, IDLE),
    Transition.POSTPONE: Move(IDLE, WAITING),
    Transition.CLAIM: Move((READY,), (RUNNING,)),
    Transition.UNCLAIM: Move((RUNNING,), IDLE),
    Transition.WAIT: Move((RUNNING,), IDLE),
    Transition.FINISH: Move((RUNNING,), FINISHED),
    Transition.END: Move(IDLE, (FAILED, CANCELLED)),
    Transition.REVIVE: Move(FINISHED, IDLE),
    Transition.PRUNE: Move(FINISHED, ()),
}


@unique
class WaitReason(IntEnum):
    """Why a job is scheduled or blocked."""

    DELAY = 1  # It was enqueued for later, or given a new time.
    RETRY = 2
    SNOOZE = 3
    LOOP_PAUSE = 4
    WINDOW = 5  # Its schedule does not allow a start at this time of day.
    PROBATION = 6  # It and other jobs are suspected of killing their node, and start one by one.
    SHORTAGE = 7  # Its machine could not start a process.
    BATCH = 8  # Its batch is not full yet.
    SLEEP = 10  # It has called `job.sleep`.
    DEBOUNCE = 14  # Further calls with its key may yet be merged into it.
    GATE = 20  # A limit or a rate has no room.
    DEPENDENCIES = 21
    DUPLICATE_RUNNING = 22  # An earlier job with its unique key is still running.
    OVERLAP = 23  # Its data schedule has as many runs running as it allows.
    ORDER = 26  # An earlier job with its key has not finished.
    RESOURCE = 27  # One that it uses has no room. It keeps the place that it has at its gate.
    SIGNAL = 30
    CHILDREN = 31

    @property
    def state(self) -> int:
        return SCHEDULED if self < WaitReason.GATE else BLOCKED


@unique
class EndReason(IntEnum):
    """Why a job has finished."""

    SUCCEEDED = 1
    SKIPPED = 2  # Its own condition said that there was nothing to do.
    RESULT_REFUSED = 3  # The work is done, but JSON cannot hold its result.
    RETRIES_SPENT = 20
    ABORTED = 21
    CRASHED = 22
    NOT_REPEATED = 23  # It is `at_most_once`, and its one attempt did not succeed.
    MALFORMED = 24
    BY_HAND = 40
    EXPIRED = 41
    TOO_LATE = 42  # Its schedule's `max_late` has passed.
    DEPENDENCY_FAILED = 43
    DUPLICATE = 44  # It was inserted by name or by SQL, and another job has its unique key.
    MERGED = 45  # It is a duplicate too, and its caller holds a `Job` that follows the other.
    REPLACED = 46  # A later job with its unique key does its work.
    WITHDRAWN = 47  # Its schedule, command, lock or alert address no longer wants it.
    STOPPED = 48  # Its schedule's `stop_at` has come.
    PARENT_CANCELLED = 50
    DEBOUNCED = 54  # Its call was merged into the job that was waiting with its key.

    @property
    def is_followed(self) -> bool:
        """Whether its caller's `Job` now stands for the job that does its work."""
        return self in (EndReason.MERGED, EndReason.DEBOUNCED)

    @property
    def state(self) -> int:
        if self < EndReason.RETRIES_SPENT:
            return DONE
        return FAILED if self < EndReason.BY_HAND else CANCELLED


def is_at_work(state: int, wait_reason: int | None) -> bool:
    """For a status, in which a job counts as running while its children do its work."""
    return state == RUNNING or wait_reason == WaitReason.CHILDREN
