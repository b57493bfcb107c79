"""`app.schedules`: add, watch and switch schedules while they run."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, Unpack, cast

from fusee.api.job import Job, decoded_call, optional_time
from fusee.api.machinery.app_core import AppCore
from fusee.api.machinery.default_connection import chosen_connection
from fusee.errors import NotFound
from fusee.model import options as opts
from fusee.model.calls.signature import Call
from fusee.model.jobs.raises import Snooze
from fusee.model.schedules.data import Request
from fusee.model.schedules.plans import OFF, ON, STOP
from fusee.store.introductions import catch_up, introduce
from fusee.store.jobs.change import Change
from fusee.store.queries import schedule_queries
from fusee.store.queries.schedule_queries import ScheduleView
from fusee.store.schedules import data_schedules, schedule_rows, stored_commands, switches
from fusee.timing.durations import Duration

if TYPE_CHECKING:
    import fusee
    from fusee.api.option_types import DataScheduleOptions
    from fusee.api.task import Task
    from fusee.api.workflows import Step
    from fusee.timing.fluent import When


class Schedule:
    """Each attribute is read from the database when it is asked for."""

    def __init__(self, app: AppCore, name: str) -> None:
        self._app = app
        self.name = name

    def __repr__(self) -> str:
        return f"<Schedule {self.name}>"

    @property
    def app(self) -> "fusee.App":
        return cast("fusee.App", self._app)

    def _view(self) -> ScheduleView:
        catch_up(self._app.store, self.name)
        return self._app.store.read(
            lambda db: schedule_queries.named(db, self._app.name, self.name)
        )

    @property
    def task(self) -> str:
        """The name of the task that it runs."""
        return self._view().row.task_name

    @property
    def args(self) -> list[Any]:
        """The positional arguments of a data schedule, typed if this process knows its task."""
        return self._call()[0]

    @property
    def kwargs(self) -> dict[str, Any]:
        return self._call()[1]

    def _call(self) -> Call:
        row = self._view().row
        return decoded_call(self._app, row.task_name, row.args)

    @property
    def status(self) -> str:
        """ON, OFF, RUNNING, LOST, ERROR or STOP."""
        return self._view().status

    @property
    def reason(self) -> str | None:
        return self._view().reason

    @property
    def description(self) -> str | None:
        return self._view().row.plan.options.get("description")

    @property
    def next_run(self) -> datetime | None:
        return optional_time(self._view().next_run)

    @property
    def last_run(self) -> datetime | None:
        return optional_time(self._view().last_run)

    @property
    def changed(self) -> datetime | None:
        return optional_time(self._view().row.changed)

    @property
    def heartbeat(self) -> datetime | None:
        beat = self._view().pulse
        return optional_time(beat.at if beat else None)

    def on(self) -> None:
        """Also clears ERROR."""
        self._switch(ON)

    def off(self) -> None:
        """Makes no new job, and lets a running one finish."""
        self._switch(OFF)

    def stop(self) -> None:
        """Makes no new job, and ends a running one."""
        self._switch(STOP)

    def _switch(self, wish: str) -> None:
        self._app.store.change(lambda change: switches.switch(change, self.name, wish))

    def trigger(self) -> Job:
        """Runs it now. If a run is already under way or waiting, that one is returned.

        With `each_host` it runs on every host, and the first host's run is returned.
        """
        (job, _), *_ = self._app.store.change(lambda change: switches.trigger(change, self.name))
        return Job(self._app, job)

    def edit(
        self,
        when: "When | None" = None,
        *,
        next_run: datetime | Duration | None = None,
        **options: Any,
    ) -> None:
        """The changes stand until the declaration changes. None takes an option away."""
        if when is not None:
            from fusee.api.machinery.scheduling import rule_alone

            options = rule_alone(when) | options
        later = None if next_run is None else Snooze(next_run)
        if options.get("notify") is not None:
            from fusee.api.machinery import declaring

            options["notify"] = declaring.alert_targets(self._app, options["notify"])

        def apply(change: Change) -> None:
            switches.edit(change, self.name, options, later.time(change.now) if later else None)

        self._app.store.change(apply)

    def remove(self) -> None:
        """For a data schedule or a stored command; any other is removed from its declaration."""
        self._app.store.change(lambda change: stored_commands.remove(change, self.name))


class Schedules(Mapping[str, Schedule]):
    """Those in the database, and those that this app declares, which are stored on first use."""

    def __init__(self, app: AppCore) -> None:
        self._app = app

    def _names(self) -> list[str]:
        app = self._app
        catch_up(app.store)
        stored = app.store.read(lambda db: schedule_rows.names(db, app.name))
        return sorted({*stored, *app.registry.schedules})

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def __contains__(self, name: object) -> bool:
        app = self._app
        if not isinstance(name, str):
            return False
        catch_up(app.store, name)
        row = app.store.read(lambda db: schedule_rows.find(db, app.name, name))
        return name in app.registry.schedules or (row is not None and not row.retired)

    def __getitem__(self, name: str) -> Schedule:
        app = self._app
        opts.check_name(name, "The schedule's name")
        if name in app.registry.schedules:
            introduce(app.store, app.registry.declarations(), name)
        elif name not in self and name in app.registry.handlers:
            raise NotFound(f"{name!r} is a task with no schedule; enqueue it, or give it a time.")
        app.store.read(lambda db: schedule_rows.named(db, app.name, name))
        return Schedule(app, name)

    def add(
        self,
        name: str,
        call: "Step[Any] | Task[..., Any]",
        when: "When | None" = None,
        *,
        replace: bool = False,
        **options: "Unpack[DataScheduleOptions]",
    ) -> Schedule:
        """Stores a schedule that makes this call, as `task.step(user)`, until it is removed."""
        from fusee.api.machinery.data_schedules import request_to_add, submit

        connection = chosen_connection(self._app, options.pop("connection", ...))
        request = request_to_add(self._app, name, call, when, options, replace=replace)
        submit(self._app, request, connection)
        return Schedule(self._app, name)

    async def aadd(
        self,
        name: str,
        call: "Step[Any] | Task[..., Any]",
        when: "When | None" = None,
        *,
        replace: bool = False,
        **options: "Unpack[DataScheduleOptions]",
    ) -> Schedule:
        from fusee.api.machinery.data_schedules import request_to_add, submit_async

        connection = chosen_connection(self._app, options.pop("connection", ...))
        request = request_to_add(self._app, name, call, when, options, replace=replace)
        await submit_async(self._app, request, connection)
        return Schedule(self._app, name)

    def remove(self, name: str, *, connection: object = ...) -> bool:
        """Removes a data schedule, and cancels its waiting runs. False if there was none."""
        from fusee.api.machinery.data_schedules import submit

        return submit(self._app, self._removal(name), chosen_connection(self._app, connection))

    async def aremove(self, name: str, *, connection: object = ...) -> bool:
        from fusee.api.machinery.data_schedules import submit_async

        return await submit_async(
            self._app, self._removal(name), chosen_connection(self._app, connection)
        )

    def _removal(self, name: str) -> Request:
        if name in self._app.registry.schedules:
            raise data_schedules.is_not_data(name)
        return Request(opts.check_name(name, "The schedule's name"))
