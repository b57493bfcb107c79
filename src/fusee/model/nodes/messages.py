"""What a node's processes say to each other. Times are microseconds on the node's clock."""

from typing import Any

from msgspec import Raw, Struct

from fusee import errors
from fusee.model import limits
from fusee.model.calls.new_jobs import NewJobs, Stages
from fusee.model.declarations.tasks import Declarations, JobRules
from fusee.model.jobs.outcome import Beat, Claim, Outcome
from fusee.model.jobs.output import Chunk
from fusee.model.jobs.steps import StepKind
from fusee.model.text.cleaning import storable

# This variable has a spawned worker's Source. In its arguments others could read a password.
SOURCE = "FUSEE_SOURCE"
WORKER_HANDLES = 5  # So many travel with a StartWorker.


class Message(Struct, tag=True, array_like=True):
    pass


class Source(Struct):
    """Where a process finds the app."""

    module: str = ""
    file: str = ""
    attribute: str = ""
    app: str = ""  # This is the app's name, for a module that holds several.
    path: list[str] = []
    argv: list[str] = []
    database: str | None = None  # It overrides the app's own.
    setup: str = ""  # An attribute that makes its app is given this.
    variables: dict[str, str] = {}  # These come from a TOML file's env files.
    secrets: list[str] = []  # Jobs keep these out of their output.
    is_script: bool = False  # The file is also the running __main__.


class WorkerLimits(Struct):
    jobs: int = 0
    memory: int = 0  # bytes


# Supervisor to worker.


class Slice(Message):
    claims: list[Claim]
    deadline: int  # No job starts after it.
    first_is_sure: bool  # The worker was idle, so its first job starts however late.


class AsyncJobs(Message):
    """Async and threaded jobs, to run beside those that the worker has."""

    claims: list[Claim]
    deadline: int  # A job that has not been taken by then does not start.


class CancelAsync(Message):
    job: int
    outcome: Outcome


class Pinned(Message):
    code: bytes


Order = Slice | AsyncJobs | CancelAsync | Pinned

# Worker to supervisor. A bare number is the end time of a job that is done, with no result.


class Ready(Message):
    pass


class StartFailed(Message):
    """A start hook has raised, and the worker exits."""

    error: str


class Began(Message):
    at: int


class Returned(Message):
    """The next job of the slice is done, with this result."""

    finished: int
    result: str


class Ended(Message):
    job: int
    started: int
    finished: int
    outcome: Outcome


class Taken(Message):
    """This async or threaded job starts now, unless its order's deadline has passed."""

    job: int


class Lingering(Message):
    """The attempt is over, but for what it has left running."""

    job: int
    left: str  # This names it, for people.


class EndsWithWorker(Message):
    """The attempt has left a thread that only the worker's exit can end."""

    job: int
    outcome: Outcome


class SliceOver(Message):
    pass


class Printed(Message):
    job: int
    data: bytes


class Heartbeat(Message):
    job: int
    beat: Beat


class EditSchedule(Message):
    name: str
    changes: dict[str, Any]  # options, or {"enabled": False}


class HeldUp(Message):
    """The job waits in `result()`, and lends its place to the ready job `by`."""

    job: int
    by: int
    lane_key: int


class Leaving(Message):
    """The worker wants no more jobs."""

    reason: str


class Enqueue(Message):
    """Its result is the list of the new jobs' ids for each stage."""

    stages: Stages


class ReadSteps(Message):
    """Its result is the list of the job's StoredSteps."""


class SaveStep(Message):
    key: int
    name: str
    place: int  # among the job's steps
    took: int
    result: str


class OpenWait(Message):
    """Begins a wait, unless it has begun already. Its result is the StoredStep."""

    kind: StepKind
    name: str
    key: int = 0
    place: int = 0
    duration: int | None = None  # of a sleep, or of a signal's timeout
    until: int | None = None  # the same as a time, on the database's clock
    signals: list[str] = []
    children: list[NewJobs] = []


class SendSignal(Message):
    name: str
    value: str  # JSON


# Each kind of request is one member of this type.
RequestBody = Enqueue | ReadSteps | SaveStep | OpenWait | SendSignal


class JobRequest(Message):
    """A change that a running job wants stored. It waits for the Answer with the same number."""

    number: int
    job: int
    attempt: int
    deadline: int  # no transaction takes it after this
    rows: int  # about how many it writes
    body: Raw  # a RequestBody, which is decoded where a fault in it fails this request alone
    sent: int = 0


Report = (
    int
    | Ready
    | StartFailed
    | Began
    | Returned
    | Ended
    | Taken
    | Lingering
    | EndsWithWorker
    | SliceOver
    | Printed
    | Heartbeat
    | EditSchedule
    | HeldUp
    | Leaving
    | JobRequest
)

# Supervisor to worker, on the channel for answers.


class Stored(Message):
    """The request is committed."""

    number: int
    value: Any


class Failed(Message):
    number: int
    error_class: str  # its name in fusee.errors
    message: str

    @classmethod
    def of(cls, number: int, error: Exception) -> "Failed":
        public = (kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
        return cls(
            number, next(public, errors.FuseeError).__name__, storable(str(error), limits.ERROR)
        )

    def error(self) -> Exception:
        kind: type[Exception] = getattr(errors, self.error_class)
        return kind(self.message)


class NotRunning(Message):
    """Nothing was stored, since the attempt that asked does not hold its job any more."""

    number: int


Answer = Stored | Failed | NotRunning

# Supervisor to keeper, and keeper to fork server.


class Load(Message):
    source: Source
    may_fork: bool = True


class Adopt(Message):
    """New workers run the code that was loaded last."""


class Discard(Message):
    """The code that was loaded last will not be adopted."""


class Attach(Message):
    key: str  # It begins the marker of each of the node's processes.
    serial: int  # It goes into the keeper's own marker.
    ledger: str
    lock: str  # The keeper keeps this file locked while it may have children.
    freeze_limit: float


class StartWorker(Message):
    """Travels with the worker's ends of its order channel, report pipe and answer channel.

    Then come the writing and the reading end of the pipe for its descriptors 1 and 2.
    """

    serial: int
    limits: WorkerLimits
    pinned: bool = False  # The first message on its channel is a Pinned.
    on_trial: bool = False  # It runs the code that was loaded last, and is not adopted yet.
    ledger: str = ""  # The keeper fills in this field and those below.
    slot: int = 0
    marker: str = ""


class StartCommand(Message):
    serial: int
    claim: Claim
    options: dict[str, Any]
    limits: WorkerLimits  # for a resident one


class ResidentSlice(Message):
    """More jobs for a resident process. If it is idle, the first starts however late."""

    serial: int
    claims: list[Claim]
    deadline: int  # Those that have not started by then are handed back.


class Dismiss(Message):
    """Ends the input of a resident process that has no job."""

    serial: int


class Terminate(Message):
    serial: int
    outcome: Outcome
    grace: float = JobRules().grace
    job: int = 0  # It is about this job, or about all if this is 0.
    if_running: bool = False  # If set, nothing happens once the worker has gone on to another job.


class Watch(Message):
    """Jobs with deadlines are being handed out."""


class Lease(Message):
    until: float  # on the lease clock


class Drain(Message):
    pass


Request = (
    Load
    | Adopt
    | Discard
    | Attach
    | StartWorker
    | StartCommand
    | ResidentSlice
    | Dismiss
    | Terminate
    | Watch
    | Lease
    | Drain
)

# Keeper to supervisor, and fork server to keeper.


class Loaded(Message):
    name: str
    database: str | None
    durability: str
    declarations: Declarations
    spawn_reason: str  # It says why workers cannot be forked, if they cannot.
    pinned: bytes = b""  # Workers that are spawned run this code.


class LoadFailed(Message):
    error: str


class ServerGone(Message):
    pass


class Attached(Message):
    pass


class CommandNews(Message):
    serial: int
    job: int
    output: list[Chunk]  # what is new
    beat: Beat | None


class Served(Message):
    """What has become of a resident process's jobs since the last of these."""

    serial: int
    done: list[int] = []  # These jobs succeeded back to back, and are a streak.
    times: list[int] = []  # The first one's start is followed by each one's end.
    results: dict[int, str] = {}
    others: list[Ended] = []
    news: list[CommandNews] = []  # This is the last news of those that have ended.
    handed_back: list[int] = []
    slices_over: int = 0
    leaving: str | None = None  # It wants no more jobs, for this reason if one is worth logging.


class Unkillable(Message):
    """These processes of a child have outlived KILL, so its jobs cannot end."""

    serial: int
    pids: list[int]


class Exited(Message):
    """Sent once the child is dead, and with it all that had to end."""

    serial: int
    code: int | None  # It is negative for a signal, and None if the child never started.
    finished: int
    outcome: Outcome | None  # Why the keeper ended it or could not start it, or a command's own.
    culprit: int  # `outcome` is about this job, or about all if this is 0.
    job: int  # This job was running.
    job_started: int | None = None  # Only for a resident process is this known,
    is_job_unread: bool = False  # and whether it never got as far as reading that job.


ChildNotice = CommandNews | Served | Unkillable | Exited
Notice = Loaded | LoadFailed | ServerGone | Attached | ChildNotice
