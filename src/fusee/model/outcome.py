"""A claimed job, and how its attempt ended."""

from msgspec import Struct

# Told by the job itself.
DONE = "done"
SKIPPED = "skipped"
FAILED = "failed"
ABORTED = "aborted"
SNOOZED = "snoozed"
AGAIN = "again"
KEYED = "keyed"  # it did not run: a worker only computed its keys
# Told by the node.
TIMEOUT = "timeout"
STALLED = "stalled"
CRASHED = "crashed"  # its own process died
LOST = "lost"  # it died along with others, so it is only a suspect
INTERRUPTED = "interrupted"  # a shutdown, a lost lease or a neighbour ended it
CANCELLED = "cancelled"
RETURNED = "returned"  # it never started


class Claim(Struct, array_like=True, gc=False):
    """The fields stand in the order of the claim's query."""

    id: int
    task: str
    args: str | None  # a large payload is read only once the job is sure to run
    size: int
    attempt: int
    due: int
    queue: str
    options: str | None
    gate: str | None
    unique_key: str | None
    schedule: int | None
    suspect: int
    expires: int | None
    slot: int | None = None  # the schedule's time that it stands for, which no retry moves


class Outcome(Struct, omit_defaults=True, gc=False):
    kind: str
    error: str | None = None
    result: str | None = None
    delay: int = 0
    at: int | None = None
    exit_code: int | None = None
    halt: bool = False  # if the job fails for good, its schedule halts
    gate: str | None = None
    unique_key: str | None = None


class Beat(Struct, omit_defaults=True, gc=False):
    at: int
    note: str | None = None
    done: float | None = None
    total: float | None = None


class Attempt(Struct, gc=False):
    """What a node knows of one attempt. Without an outcome it is still running."""

    claim: Claim
    outcome: Outcome | None = None
    started: int | None = None
    finished: int | None = None
    beat: Beat | None = None
    output: bytes | None = None


class Streak:
    """Jobs that ran back to back and are all done: the common case, kept cheap."""

    __slots__ = ("claims", "results", "times", "told")

    def __init__(self, start: int) -> None:
        self.claims: list[Claim] = []
        self.times = [start]  # the first one's start, then each one's end
        self.results: dict[int, str] = {}
        self.told: dict[int, Attempt] = {}  # those that have output or a heartbeat

    def attempts(self) -> list[Attempt]:
        found = []
        for claim, started, finished in zip(self.claims, self.times, self.times[1:], strict=False):
            attempt = self.told.get(claim.id) or Attempt(claim, None, started, finished)
            attempt.outcome = Outcome(DONE, result=self.results.get(claim.id))
            found.append(attempt)
        return found
