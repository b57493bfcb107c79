"""What a job raises to choose its own ending."""

from datetime import datetime

from fusee.timing.durations import Duration, seconds
from fusee.timing.moments import SECOND, to_micros


class Snooze(Exception):
    """Runs the job again later, after a duration or at a time. It uses no retry."""

    def __init__(self, when: Duration | datetime) -> None:
        super().__init__(when)
        self.at = to_micros(when) if isinstance(when, datetime) else None
        self.delay = 0 if isinstance(when, datetime) else int(seconds(when) * SECOND)

    def time(self, now: int) -> int:
        return now + self.delay if self.at is None else self.at


class Retry(Exception):
    """Fails the attempt and uses a retry, which waits for a duration or until a time.

    Without `after`, the job's retry policy says how long it waits.
    """

    def __init__(self, reason: object = "", *, after: Duration | datetime | None = None) -> None:
        super().__init__(reason or "the job asked for a retry")
        self.at = to_micros(after, "after") if isinstance(after, datetime) else None
        self.delay = None
        if after is not None and not isinstance(after, datetime):
            self.delay = int(seconds(after, "after") * SECOND)


class Abort(Exception):
    """Fails the job for good, whatever retries it has left."""


class Halt(Abort):
    """Fails the job, and keeps its schedule in ERROR until it is switched on again."""


class Again(Snooze):
    """A loop's pause between calls. It leaves no attempt behind."""


class Skip(Exception):
    """Ends the job as done, with the reason why there was nothing to do."""


class Refused(Exception):
    """The verdict `False` of a class task or an action."""


class Terminated(BaseException):
    """Unwinds a job that was told to end. `except Exception` does not catch it."""


class Suspended(BaseException):
    """Unwinds a function that has come to a durable wait. `except Exception` does not catch it."""


def is_clean_exit(error: BaseException) -> bool:
    """A job that calls `sys.exit()` or `sys.exit(0)` has succeeded."""
    return isinstance(error, SystemExit) and error.code in (None, 0)


def is_failure(error: BaseException) -> bool:
    """False if the job only waits, has nothing to do, or has exited with success."""
    if isinstance(error, BaseExceptionGroup):  # A task group wraps its tasks' durable waits.
        return error.split(Suspended)[1] is not None
    return not (isinstance(error, Snooze | Skip | Suspended) or is_clean_exit(error))
