"""A claimed job, and how its attempt ended."""

from operator import attrgetter

from msgspec import Struct

from fusee.model.calls.keys import CallKeys
from fusee.model.jobs.output import Chunk
from fusee.model.jobs.steps import StoredStep
from fusee.model.states import WaitReason

# The worker reports these.
DONE = "done"
SKIPPED = "skipped"
FAILED = "failed"
ABORTED = "aborted"
SNOOZED = "snoozed"
AGAIN = "again"
WAITING = "waiting"  # It has come to a durable wait, and the same attempt goes on after that.
KEYED = "keyed"  # It did not run, since the worker was only to compute its keys.
UNFIT = "unfit"  # It did not run, since the worker's code does not accept its arguments.
# The node concludes these.
TIMEOUT = "timeout"
STALLED = "stalled"
CRASHED = "crashed"  # Its own process died.
LOST = "lost"  # It died along with others, so it may not have been the cause.
INTERRUPTED = "interrupted"  # A shutdown, a lost lease or another job in its worker ended it.
CANCELLED = "cancelled"
RETURNED = "returned"  # It never started.
GO_ON = "go on"  # It is a pipeline's turn. The store puts what comes of that in its place.

_FOLLOWERS = attrgetter("followers")
NOT_STARTED = (RETURNED, KEYED, UNFIT)
FAILURES = (FAILED, ABORTED)  # With these the job itself says that it has failed.


class Claim(Struct, array_like=True, omit_defaults=True, gc=False):
    """The fields stand in the order of the claim's query, which stops before `start_by`."""

    id: int
    task: str
    args: str | None  # A large payload is read only once the job is sure to run.
    size: int
    attempt: int
    due: int
    queue: str
    meta: str | None = None
    options: str | None = None
    suspect: int = 0
    gate: int | None = None
    limit_key: int | None = None
    unique_key: str | None = None
    expires: int | None = None
    schedule: int | None = None
    slot: int | None = None  # It stands for this time of its schedule, which no retry moves.
    by_hand: int | None = None
    parent: int | None = None
    resumes: int | None = None  # Its attempt has begun already, and has waited for this WaitReason.
    # A worker that cannot start it by then hands it back. It is on the database's clock until the
    # job is dispatched, and on the node's clock from then on.
    start_by: int | None = None
    charges: tuple[int, ...] = ()  # These rows count its start against rates.
    keys_only: bool = False  # A worker is to compute its keys, and not to run it.
    steps: list[StoredStep] | None = None  # All that it has stored, if that is little.
    earlier_output: bytes = b""  # Its attempt printed this before it waited.
    data_schedule: str | None = None  # This names its schedule, if that is not named like its task.
    is_mailed: bool = False  # Its output is, so more of that is needed than is kept.
    followers: "list[Claim] | None" = None  # These are the other jobs of the batch that it leads.

    def with_followers(self) -> "list[Claim]":
        return [self, *self.followers] if self.followers else [self]

    @property
    def schedule_name(self) -> str:
        return self.data_schedule or self.task

    def is_too_late(self, now: int) -> bool:
        return self.start_by is not None and now > self.start_by

    def must_start_by(self, moment: int) -> None:
        self.start_by = moment if self.start_by is None else min(self.start_by, moment)


class FurtherJob(Struct, array_like=True):
    """A job that a command has asked for in a reply."""

    task: str
    args: str
    options: str  # It is JSON too, since a channel cannot carry every number that JSON can.


class PollRow(Struct, array_like=True, gc=False):
    args: str
    key: str  # Rows with the same key are the same item.


def with_followers(claims: list[Claim]) -> list[Claim]:
    if not any(map(_FOLLOWERS, claims)):
        return claims
    return [job for claim in claims for job in claim.with_followers()]


class Outcome(Struct, omit_defaults=True, gc=False):
    kind: str
    error: str | None = None
    result: str | None = None
    delay: int = 0
    at: int | None = None
    exit_code: int | None = None
    error_class: str | None = None  # This is the dotted path of what the job has raised.
    halt: bool = False  # If the job fails for good, its schedule halts.
    keys: CallKeys | None = None  # Only KEYED has these.
    newer_code: bool = False  # With UNFIT, the call looks like one for a later version of its task.
    # With FAILED, the retry waits this many microseconds, or until `at`, whatever its policy says.
    retry_after: int | None = None
    wait_reason: WaitReason | None = None  # Only WAITING has this and `waits`.
    waits: list[int] | None = None  # These are the keys of the steps that it waits for.
    failed_step: int | None = None  # The failure of the step with this key was not caught.
    further: list[FurtherJob] | None = None  # They are stored together with this success.
    poll_rows: list[PollRow] | None = None  # A command's poll has found these.
    # Those further jobs have the command's secrets in these arguments.
    secret: list[str | int] | None = None
    outlasts_stop: bool = False  # A pipeline that was told to end goes on to its `always`.
    items: "list[Outcome] | None" = None  # The jobs of a batch have each ended in their own way.


class Beat(Struct, omit_defaults=True, gc=False):
    at: int
    note: str | None = None
    done: float | None = None
    total: float | None = None


class Hold(Struct, gc=False):
    """What keeps an attempt that is over from ending, and so from giving up its place."""

    since: int
    by: str


class Attempt(Struct, gc=False):
    """What a node knows of one attempt. Without an outcome it is still running."""

    claim: Claim
    outcome: Outcome | None = None
    started: int | None = None
    finished: int | None = None
    beat: Beat | None = None
    output: bytes | None = None  # Once it has ended, this is all that is kept of its output.
    # While it runs, these are the chunks of output that are new. Once it has ended, the list is
    # empty if any were stored, and else None.
    chunks: list[Chunk] | None = None
    mailed: bytes | None = None  # For a mail, this has what `output` leaves out too.
    hold: Hold | None = None


def fits_a_streak(claim: Claim, outcome: Outcome) -> bool:
    """Whether it is a success that has nothing to store but its result."""
    is_special = outcome.error or outcome.items or claim.schedule or claim.resumes
    return outcome.kind == DONE and not is_special


class Streak:
    """Jobs that ran back to back or side by side, and are all done: the common case, kept cheap."""

    __slots__ = ("claims", "own_starts", "results", "times", "told")

    def __init__(self, start: int) -> None:
        self.claims: list[Claim] = []
        self.times = [start]  # The first job's start is followed by each job's end.
        self.own_starts: list[int] = []  # Only jobs that ran side by side have these.
        self.results: dict[int, str] = {}
        self.told: dict[int, Attempt] = {}  # These are the jobs that have output or a heartbeat.

    @property
    def starts(self) -> list[int]:
        return self.own_starts or self.times

    def add_side_by_side(self, claim: Claim, start: int, end: int, result: str | None) -> None:
        self.claims.append(claim)
        self.own_starts.append(start)
        self.times.append(end)
        if result:
            self.results[claim.id] = result

    def add_followers(self) -> None:
        """Puts each batch's other jobs after its leader, with the leader's end time."""
        claims = with_followers(self.claims)
        if claims is not self.claims:
            ends = zip(self.claims, self.times[1:], strict=True)
            self.times[1:] = [end for claim, end in ends for _ in claim.with_followers()]
            self.claims = claims

    def attempts(self) -> list[Attempt]:
        found = []
        for claim, started, finished in zip(self.claims, self.starts, self.times[1:], strict=False):
            attempt = self.told.get(claim.id) or Attempt(claim, None, started, finished)
            attempt.outcome = Outcome(DONE, result=self.results.get(claim.id))
            found.append(attempt)
        return found
