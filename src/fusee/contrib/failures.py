"""Tells, inside an `around_job` hook, whether what a job has raised is a failure."""

from asyncio import CancelledError

from fusee.model.jobs.raises import Terminated, is_failure
from fusee.worker.context import RunningJob


def failure_in(job: RunningJob, error: BaseException) -> BaseException | None:
    """None if the job waits, has nothing to do, or is ended by a cancel or a shutdown."""
    if not is_failure(error):
        return None
    if not isinstance(error, Terminated | CancelledError):
        return error
    deadline = job._deadline
    if deadline and deadline.at <= job._link.clock():
        return TimeoutError(deadline.outcome().error).with_traceback(error.__traceback__)
    return None
