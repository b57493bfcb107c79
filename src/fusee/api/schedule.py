"""`app.schedules`: watch and switch schedules while they run."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, cast

from fusee.api.job import Job, optional_time
from fusee.api.machinery.app_core import AppCore
from fusee.errors import NotFound
from fusee.model import options as opts
from fusee.model.jobs.raises import Snooze
from fusee.model.schedules.plans import OFF, ON, STOP
from fusee.store.introductions import introduce
from fusee.store.jobs.change import Change
from fusee.store.queries import schedule_queries
from fusee.store.queries.schedule_queries import ScheduleView
from fusee.store.schedules import schedule_rows, stored_commands, switches
from fusee.timing.durations import Duration

if TYPE_CHECKING:
    import fusee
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
        return self._app.store.read(
            lambda db: schedule_queries.named(db, self._app.name, self.name)
        )

    @property
    def status(self) -> str:
        """ON, OFF, RUNNING, ERROR or STOP."""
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
        """Runs it now. If a run is already under way or waiting, that one is returned."""
        job, _ = self._app.store.change(lambda change: switches.trigger(change, self.name))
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
        """For a stored command; a declared schedule is removed from its declaration."""
        self._app.store.change(lambda change: stored_commands.remove(change, self.name))


class Schedules(Mapping[str, Schedule]):
    """Those in the database, and those that this app declares, which are stored on first use."""

    def __init__(self, app: AppCore) -> None:
        self._app = app

    def _names(self) -> list[str]:
        app = self._app
        stored = app.store.read(lambda db: schedule_rows.names(db, app.name))
        return sorted({*stored, *app.registry.schedules})

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def __contains__(self, name: object) -> bool:
        return name in self._names()

    def __getitem__(self, name: str) -> Schedule:
        app = self._app
        opts.check_name(name, "The schedule's name")
        if name in app.registry.schedules:
            introduce(app.store, app.registry.declarations(), name)
        elif name in app.registry.handlers and name not in self._names():
            raise NotFound(f"{name!r} is a task with no schedule; enqueue it, or give it a time.")
        app.store.read(lambda db: schedule_rows.named(db, app.name, name))
        return Schedule(app, name)
