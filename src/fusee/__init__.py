"""Locks, a scheduler and a durable job queue.

Each name is imported on first use, so a script that only takes a lock pays for nothing else.
"""

__version__ = "0.2.0"

_HOMES = {
    "api.app": "App",
    "api.batch": "BatchTask",
    "api.daemon": "Daemon QueueDaemon",
    "api.job": "Attempt Job Progress StepRecord",
    "api.machinery.enqueue_hooks": "Enqueueing",
    "api.schedule": "Schedule",
    "api.task": "Task",
    "api.workflows": "Step Workflow",
    "errors": (
        "ArgumentError CommitUnknown DatabaseError DatabaseUnavailable FuseeError JobFailed "
        "NotFound ResultTimeout SignalTimeout UsageError"
    ),
    "locks.common.holder": "Holder LockError LockHeld",
    "locks.local.machine_lock": "lock",
    "locks.local.single_instance": "single_instance",
    "model.jobs.raises": "Abort Halt Retry Snooze",
    "model.declarations.retry": "Exponential Fibonacci Fixed",
    "worker.context": "BatchItem RunningJob current",
    "timing.fluent": (
        "When at between cron daily daily_at days days_of_month every every_hours every_minute "
        "every_minutes every_odd_hour every_second every_seconds fridays hourly hourly_at "
        "last_day_of_month mondays monthly monthly_on quarterly quarterly_on saturdays sundays "
        "thursdays timezone tuesdays twice_daily twice_daily_at twice_monthly unless_between "
        "wednesdays weekdays weekends weekly weekly_on yearly yearly_on "
    ),
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names.split()}
__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> object:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'fusee' has no attribute {name!r}")
    value = globals()[name] = getattr(__import__(f"fusee.{_HOME_OF[name]}", fromlist=[name]), name)
    return value


def __dir__() -> list[str]:
    return __all__
