"""The App: where tasks and schedules are declared, and jobs are enqueued and found.

Importing this module must stay cheap, so each method imports what it needs.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, TypeVar, Unpack, cast, overload

from fusee.api.task import Decorator, Task
from fusee.errors import UsageError
from fusee.model import limits
from fusee.model.declarations.registry import HasRegistry, Registry
from fusee.model.options import check_name, listed
from fusee.model.text import addresses

if TYPE_CHECKING:
    from datetime import datetime

    from fusee.api import option_types as typed
    from fusee.api.batch import BatchDecorator, BatchTask
    from fusee.api.job import Job
    from fusee.api.machinery.actions import Actions
    from fusee.api.machinery.job_filters import JobFilters
    from fusee.api.schedule import Schedules
    from fusee.api.sending import Sender
    from fusee.api.workflows import Step, Workflow
    from fusee.locks.cluster.lock import ClusterLock
    from fusee.model.jobs.resources import Resource
    from fusee.node.inline import Wait
    from fusee.store.database import Database
    from fusee.timing.durations import Duration
    from fusee.timing.fluent import When

    StepOfPipeline = str | Task[..., Any] | Step[Any]

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])


def _load_env_files(given: object, folder: str) -> tuple[tuple[str, ...], dict[str, str]]:
    from fusee.model.environment import env_files
    from fusee.model.options import ENV_FILES
    from fusee.model.text import paths

    files = tuple(paths.absolute(path, folder) for path in ENV_FILES.parse(given, "env_file"))
    variables = env_files.read(files)
    env_files.apply(variables)
    return files, variables


class App(HasRegistry):
    def __init__(
        self,
        database: str | os.PathLike[str] | None = None,
        *,
        name: str = "default",
        include: Iterable[str] = (),
        timezone: Any = None,
        notify: Any = (),
        alert_mail: str | Sequence[str] | None = None,
        report_mail: str | Sequence[str] | None = None,
        report_at: str | None = None,
        smtp: str | None = None,
        env_file: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
        connection: Callable[[], Any] | None = None,
        durability: str = "power",
    ) -> None:
        """It connects to nothing. A relative path is taken from the calling file."""
        if durability not in ("power", "process"):
            raise UsageError(f"durability is {durability!r}; give 'power' or 'process'.")
        if connection is not None and not callable(connection):
            raise UsageError(
                "connection must be a function that returns the transaction to join, or None."
            )
        self.name = check_name(name, "The app's name", limits.SHORT_NAME)
        caller = _caller(self)
        self.module = caller.module
        self.folder = caller.folder
        self.connection = connection
        self.timezone: str | None = None
        if timezone is not None:
            from fusee.timing.zones import zone_name

            self.timezone = zone_name(timezone)
        files, variables = _load_env_files(env_file, self.folder) if env_file else ((), {})
        address = addresses.resolve(database, self.folder) if database is not None else None
        self.registry = Registry(name, address or addresses.from_environment(), durability)
        self.registry.module = self.module
        self.registry.include = listed(include)
        self.registry.env_files, self.registry.variables = files, variables
        self.registry.close = self.close
        self.registry.notify = self.alert_targets(notify)
        if alert_mail or report_mail or report_at or smtp:
            from fusee.api.machinery.declaring import set_mail

            set_mail(
                self, alert_mail=alert_mail, report_mail=report_mail, report_at=report_at, smtp=smtp
            )
        self._store: Database | None = None

    def __repr__(self) -> str:
        database = addresses.without_password(self.registry.database or "no database")
        return f"<App {self.name} on {database}>"

    @property
    def store(self) -> Database:
        """The database, for Fusee's own use."""
        store, address = self._store, self.registry.database or addresses.from_environment()
        if store is None or store.address != address:
            if address is None:
                raise UsageError(
                    "This app has no database; give App a path or a URL, or set FUSEE_DB."
                )
            from fusee.store.database import Database

            store = self._store = Database(address, self.name, durability=self.registry.durability)
            store.default_connection, store.on_join = self._peek_connection, self._join_connection
        return store

    def _peek_connection(self) -> Any:
        try:
            return self.connection() if self.connection else None
        except Exception:  # Outside a request there may be none, and a change needs none.
            return None

    def _join_connection(self) -> None:
        from fusee.api.machinery.default_connection import default_connection

        default_connection(self)

    def close(self) -> None:
        """Closes its connections. The next use opens one again."""
        if self._store:
            self._store.close()

    # Declaring

    @overload
    def task(self, target: type[Any], /) -> Task[..., Any]: ...
    @overload
    def task(self, target: Callable[P, R], /) -> Task[P, R]: ...
    @overload
    def task(self, /, **options: Unpack[typed.TaskOptions]) -> Decorator: ...
    def task(self, target: Any = None, /, **options: Any) -> Any:
        """Makes a task of a function, an `async def`, or a class with `run(self, job)`."""
        from fusee.api.machinery.declaring import add_task

        decorate = partial(add_task, self, values=options)
        return decorate if target is None else decorate(target)

    @overload
    def batch(self, target: Callable[[list[R]], Any], /) -> BatchTask[R, Any]: ...
    @overload
    def batch(
        self, /, *, size: int = 100, wait: Duration = 1, **options: Unpack[typed.TaskOptions]
    ) -> BatchDecorator: ...
    def batch(
        self, target: Any = None, /, *, size: int = 100, wait: Duration = 1, **options: Any
    ) -> Any:
        """Calls a function with up to `size` items, once it has them or one has waited `wait`."""
        from fusee.api.machinery.batching import add_batch

        decorate = partial(add_batch, self, size=size, wait=wait, values=options)
        return decorate if target is None else decorate(target)

    def schedule(
        self, when: When | None = None, /, **options: Unpack[typed.ScheduleOptions]
    ) -> Decorator:
        """Runs a function or a class at set times: a fluent value, `every=` or `cron=`."""
        from fusee.api.machinery import scheduling

        when = options.pop("when", when)
        scheduling.check_when(when)
        return cast(Decorator, partial(scheduling.add_function, self, when=when, values=options))

    def command(
        self,
        name: str,
        command: str | Sequence[Any],
        when: When | None = None,
        **options: Unpack[typed.CommandOptions],
    ) -> Task[..., Any]:
        """Shell text or an argv, run at set times or, without one, when it is enqueued."""
        from fusee.api.machinery import scheduling

        return scheduling.add_command(self, name, command, when, options, _caller(self).folder)

    def pipeline(
        self,
        name: str,
        steps: Sequence[StepOfPipeline | Sequence[StepOfPipeline]],
        when: When | None = None,
        *,
        always: StepOfPipeline | Sequence[StepOfPipeline] | None = None,
        **options: Unpack[typed.PipelineOptions],
    ) -> Task[..., None]:
        """Runs commands and tasks in order on one host. An inner list runs side by side."""
        from fusee.api.machinery.pipelines import add_pipeline

        return add_pipeline(self, name, steps, always, when, options)

    @overload
    def loop(self, target: Callable[P, R], /) -> Task[P, R]: ...
    @overload
    def loop(self, /, **options: Unpack[typed.LoopOptions]) -> Decorator: ...
    def loop(self, target: Any = None, /, **options: Any) -> Any:
        """Calls a function over and over: at once after a true result, else after `idle`."""
        from fusee.api.machinery.loops import add_loop

        decorate = partial(add_loop, self, values=options)
        return decorate if target is None else decorate(target)

    def poll(
        self,
        fetch: Callable[[], Any],
        *,
        unique: Callable[[Any], Any] | None = None,
        **options: Unpack[typed.PollOptions],
    ) -> Decorator:
        """Makes one job for each item that `fetch` returns, and pauses for `every`."""
        from fusee.api.machinery.polls import add_poll

        return cast(Decorator, partial(add_poll, self, fetch=fetch, unique=unique, values=options))

    def action(
        self,
        kind: type,
        action: str,
        *,
        load: Callable[[Any], Any] | None = None,
        **options: Unpack[typed.TaskOptions],
    ) -> Callable[[F], F]:
        """Binds an action on objects of a class to a handler of the freshly loaded object."""

        def decorate(handle: F) -> F:
            self._actions.add(kind, action, load, handle, options)
            return handle

        return decorate

    def resource(self, name: str, *, limit: int | None = None, rate: str | None = None) -> Resource:
        """A limit or a rate that tasks, commands and schedules share, by naming it in `uses`."""
        from fusee.model.declarations.tasks import resource_spec

        resource = resource_spec(name, {"limit": limit, "rate": rate})
        self.registry.add_resource(resource)
        return resource

    def on_worker_start(self, hook: F) -> F:
        """Runs in each worker before its first job: the place to open connections."""
        self.registry.on_start.append(hook)
        return hook

    def on_worker_stop(self, hook: F) -> F:
        self.registry.on_stop.append(hook)
        return hook

    def around_job(self, hook: F) -> F:
        """A generator, plain or async, that takes the job and yields once. The job runs there."""
        from fusee.api.machinery.declaring import as_context

        self.registry.around.append(as_context(hook))
        return hook

    def _add_failure_handler(self, of: Any, target: Any, values: Mapping[str, Any]) -> Any:
        from fusee.api.machinery.failure_handlers import add_failure_handler

        return add_failure_handler(self, of, target, values)

    def on_enqueue(self, hook: F) -> F:
        """Runs where jobs are enqueued, and may add to their `meta`. It takes an `Enqueueing`.

        If it is a generator, the jobs are stored at its `yield`.
        """
        from fusee.api.machinery.declaring import as_enqueue_context

        self.registry.on_enqueue.append(as_enqueue_context(hook))
        return hook

    def alert_targets(self, notify: Any) -> list[str]:
        """URLs as they are, and functions and tasks as `task:NAME`."""
        if not notify:  # Most apps have none, and need not pay for the import.
            return []
        from fusee.api.machinery.declaring import alert_targets

        return alert_targets(self, notify)

    # Enqueueing

    def enqueue(
        self,
        name: str,
        args: Sequence[Any] | None = (),
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[typed.CallOptions],
    ) -> Job:
        """Enqueues by name, with no need to import the task."""
        from fusee.api.sending import check_call

        return self._sender(name, options).send(check_call(args, kwargs))

    async def aenqueue(
        self,
        name: str,
        args: Sequence[Any] | None = (),
        kwargs: Mapping[str, Any] | None = None,
        **options: Unpack[typed.CallOptions],
    ) -> Job:
        from fusee.api.sending import check_call

        return await self._sender(name, options).send_async(check_call(args, kwargs))

    def _sender(self, name: str, options: Mapping[str, Any]) -> Sender:
        from fusee.api.sending import Sender

        handler = self.registry.handlers.get(check_name(name, "The task's name"))
        return Sender(self, handler.spec.name if handler else name, handler, options)

    def enqueue_action(
        self, thing: object, action: str, **options: Unpack[typed.CallOptions]
    ) -> Job:
        """Enqueues an action. If the same one has not started yet, that job is returned."""
        return self._actions.enqueue(thing, action, options)

    def chain(self, *stages: Step | Iterable[Step]) -> Workflow:
        """Each stage, a step or a list of steps, starts once the one before it is done."""
        from fusee.api import workflows

        return workflows.start(self, stages)

    def group(self, steps: Iterable[Step], then: Step | None = None) -> Workflow:
        """Steps that run side by side, and a last one that starts once they are all done."""
        return self.chain(steps) if then is None else self.chain(steps, then)

    def signal(self, name: str, value: object = None, *, connection: Any = ...) -> None:
        """Ends a `job.wait_for(name)` of each job that has been enqueued so far, now or later."""
        from fusee.api.machinery import signalling

        signalling.send(self, signalling.prepare(name, value), connection)

    async def asignal(self, name: str, value: object = None, *, connection: Any = ...) -> None:
        from fusee.api.machinery import signalling

        await signalling.send_async(self, signalling.prepare(name, value), connection)

    async def achain(self, *stages: Step | Iterable[Step]) -> Workflow:
        from fusee.api import workflows

        return await workflows.start_async(self, stages)

    async def agroup(self, steps: Iterable[Step], then: Step | None = None) -> Workflow:
        return await (self.achain(steps) if then is None else self.achain(steps, then))

    def inputs(self) -> list[Any]:
        """Inside a job: the results of the jobs that it waited for, in their order."""
        from fusee.api.job import Job
        from fusee.worker.context import current

        return [job.result() for job in Job(self, current().id).needs]

    # Finding and switching

    def job(self, id: int | str) -> Job:
        from fusee.api.job import Job

        if isinstance(id, str) and id.isdecimal():
            id = int(id)
        job = Job(self, cast(int, id))  # The query refuses whatever is no number.
        _ = job.state  # This raises NotFound if there is no such job.
        return job

    def jobs(
        self,
        state: str | None = None,
        task: str | Task[..., Any] | None = None,
        *,
        limit: int | None = None,
        **filters: Unpack[JobFilters],
    ) -> list[Job]:
        from fusee.api.job import Job
        from fusee.api.machinery.job_filters import filter_of
        from fusee.store.queries.job_lists import find_ids

        wanted = filter_of(state, _name_of(task), filters)
        ids = self.store.read(lambda db: find_ids(db, self.name, wanted, limit))
        return [Job(self, job) for job in ids]

    def retry_jobs(
        self,
        state: str | None = None,
        task: str | Task[..., Any] | None = None,
        **filters: Unpack[JobFilters],
    ) -> int:
        """Runs again every job that matches: the failed ones, unless a state is given."""
        from fusee.api.machinery.job_filters import filter_of
        from fusee.store import bulk

        return bulk.retry(self.store, filter_of(state, _name_of(task), filters))

    def cancel_jobs(
        self,
        state: str | None = None,
        task: str | Task[..., Any] | None = None,
        **filters: Unpack[JobFilters],
    ) -> int:
        """Cancels every unfinished job that matches."""
        from fusee.api.machinery.job_filters import filter_of
        from fusee.store import bulk

        return bulk.cancel(self.store, filter_of(state, _name_of(task), filters))

    def jobs_of(self, thing: object) -> list[Job]:
        """The jobs of an object's actions, newest first."""
        return self._actions.jobs(thing)

    def pause(self, queue: str = "default") -> None:
        """Its running jobs finish, and no other starts until `resume`."""
        from fusee.store.jobs import control

        self.store.change(lambda change: control.set_paused(change, queue, True))

    def resume(self, queue: str = "default") -> None:
        from fusee.store.jobs import control

        self.store.change(lambda change: control.set_paused(change, queue, False))

    def pause_all(
        self,
        *,
        host: str | None = None,
        until: Duration | datetime | None = None,
        wait: bool = False,
    ) -> None:
        """Maintenance on one host or all: nothing starts. `wait` returns once nothing runs."""
        from fusee.store.hosts import maintenance

        if wait and self.store.caller_with_write_lock():
            raise UsageError(
                "No job can end while your transaction is open; commit before you wait."
            )
        self.store.change(lambda change: maintenance.begin(change, host, until))
        if wait:
            from fusee.node.cluster import quiet
            from fusee.worker.context import running

            job = running()
            quiet.wait(self.store, host, own_job=job.id if job else None)

    def resume_all(self, *, host: str | None = None) -> None:
        """Ends the maintenance of one host, or of all. Paused queues stay paused."""
        from fusee.store.hosts import maintenance

        self.store.change(lambda change: maintenance.end(change, host))

    @property
    def schedules(self) -> Schedules:
        from fusee.api.schedule import Schedules

        return Schedules(self)

    def lock(
        self, name: str, wait: bool | Duration = 0, replace: bool = False, *, lease: Duration = 15
    ) -> ClusterLock:
        """A lock across all the machines that use this app's database."""
        from fusee.locks.cluster.lock import ClusterLock

        return ClusterLock(self, name, wait, replace, lease=lease)

    # Running

    def run(self, **options: Unpack[typed.NodeOptions]) -> None:
        """Runs a node until it is stopped. The options are those of `fusee run`."""
        from fusee.api.machinery import running

        running.run(self, running.source_of(self.module), options)

    def drain(
        self,
        *,
        queues: Iterable[str] | None = None,
        schedules: bool = False,
        skip_sleeps: bool = False,
        signals: Mapping[str, object] | None = None,
    ) -> int:
        """Runs what is ready in this process, for tests. Returns the number of attempts.

        `skip_sleeps` ends each `job.sleep` at once. Each of `signals` is sent, with its value,
        when a job has come to wait for it.
        """
        return self._drain(queues, schedules, skip_sleeps, signals, self._async_job_runner())

    async def adrain(
        self,
        *,
        queues: Iterable[str] | None = None,
        schedules: bool = False,
        skip_sleeps: bool = False,
        signals: Mapping[str, object] | None = None,
    ) -> int:
        """Like `drain`, but async jobs and hooks run in the caller's own event loop."""
        from fusee.node.inline import drain_in_this_loop

        return await drain_in_this_loop(
            partial(self._drain, queues, schedules, skip_sleeps, signals)
        )

    def _drain(
        self,
        queues: Iterable[str] | None,
        schedules: bool,
        skip_sleeps: bool,
        signals: Mapping[str, object] | None,
        wait: Wait | None,
    ) -> int:
        from fusee.api.machinery.fast_forward import FastForward
        from fusee.node.inline import drain
        from fusee.node.settings import parse_settings

        self.registry.import_included()
        settings = parse_settings(queues=queues, drain=not schedules)
        ahead = FastForward(self.store, skip_sleeps=skip_sleeps, signals=signals or {})
        return drain(self.registry, self.store, settings, wait, ahead.move)

    def _async_job_runner(self) -> Wait | None:
        """How `drain` runs an async job, if not in an event loop of its own."""
        return None

    @cached_property
    def _actions(self) -> Actions:
        from fusee.api.machinery.actions import Actions

        return Actions(self)


def _name_of(task: str | Task[..., Any] | None) -> str | None:
    return task.name if isinstance(task, Task) else task


class _Caller(NamedTuple):
    module: str
    folder: str


def _caller(app: App) -> _Caller:
    """The module that called into this app, past the constructors of any subclasses."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_name == "__init__" and frame.f_locals.get("self") is app:
        frame = frame.f_back
    file = frame.f_globals.get("__file__")
    folder = os.path.dirname(os.path.abspath(file)) if file else os.getcwd()
    return _Caller(frame.f_globals.get("__name__", ""), folder)
