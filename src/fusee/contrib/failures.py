"""Tells, inside an `around_job` hook, whether what a job has raised is a failure."""

from asyncio import CancelledError

from fusee.model.jobs.raises import Skip, Snooze, Suspended, Terminated, is_clean_exit
from fusee.worker.context import RunningJob


def failure_in(job: RunningJob, error: BaseException) -> BaseException | None:
    """None if the job waits, has nothing to do, or is ended by a cancel or a shutdown."""
    if isinstance(error, BaseExceptionGroup) and error.split(Suspended)[1] is None:
        return None
    if isinstance(error, Snooze | Skip | Suspended) or is_clean_exit(error):
        return None
    if not isinstance(error, Terminated | CancelledError):
        return error
    deadline = job._deadline
    if deadline and deadline.at <= job._link.clock():
        return TimeoutError(deadline.outcome().error).with_traceback(error.__traceback__)
    return None
