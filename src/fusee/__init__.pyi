"""The public names, for type checkers. At run time `__init__.py` imports each on first use."""

from fusee.api.app import App as App
from fusee.api.batch import BatchTask as BatchTask
from fusee.api.daemon import Daemon as Daemon
from fusee.api.daemon import QueueDaemon as QueueDaemon
from fusee.api.job import Attempt as Attempt
from fusee.api.job import Job as Job
from fusee.api.job import Progress as Progress
from fusee.api.job import StepRecord as StepRecord
from fusee.api.machinery.enqueue_hooks import Enqueueing as Enqueueing
from fusee.api.schedule import Schedule as Schedule
from fusee.api.task import Task as Task
from fusee.api.workflows import Step as Step
from fusee.api.workflows import Workflow as Workflow
from fusee.errors import ArgumentError as ArgumentError
from fusee.errors import CommitUnknown as CommitUnknown
from fusee.errors import DatabaseError as DatabaseError
from fusee.errors import DatabaseUnavailable as DatabaseUnavailable
from fusee.errors import FuseeError as FuseeError
from fusee.errors import JobFailed as JobFailed
from fusee.errors import NotFound as NotFound
from fusee.errors import ResultTimeout as ResultTimeout
from fusee.errors import SignalTimeout as SignalTimeout
from fusee.errors import UsageError as UsageError
from fusee.locks.common.holder import Holder as Holder
from fusee.locks.common.holder import LockError as LockError
from fusee.locks.common.holder import LockHeld as LockHeld
from fusee.locks.local.machine_lock import lock as lock
from fusee.locks.local.single_instance import single_instance as single_instance
from fusee.model.declarations.retry import Exponential as Exponential
from fusee.model.declarations.retry import Fibonacci as Fibonacci
from fusee.model.declarations.retry import Fixed as Fixed
from fusee.model.jobs.raises import Abort as Abort
from fusee.model.jobs.raises import Halt as Halt
from fusee.model.jobs.raises import Retry as Retry
from fusee.model.jobs.raises import Snooze as Snooze
from fusee.timing.fluent import *  # noqa: F403
from fusee.worker.context import BatchItem as BatchItem
from fusee.worker.context import RunningJob as RunningJob
from fusee.worker.context import current as current

__version__: str
