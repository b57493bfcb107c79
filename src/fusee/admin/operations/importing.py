"""Stores a file's commands. Importing the same file again changes nothing."""

from typing import Any, NamedTuple

from fusee.config.commands import Command, Commands
from fusee.config.problems import Problem, refuse
from fusee.model import keys
from fusee.model import options as opts
from fusee.model.schedules import ON, check_rule, command_specs
from fusee.model.tasks import ScheduleSpec, TaskSpec
from fusee.store import catalog
from fusee.store.catalog import STORED
from fusee.store.change import Change
from fusee.store.database import Database
from fusee.store.schedules import declarations, stored_commands, switches
from fusee.store.schedules.stored_commands import IMPORTED, Entry, stored_options

NEW, CHANGED, UNCHANGED = "new", "changed", "unchanged"


class Step(NamedTuple):
    command: Command
    action: str
    enabled: bool | None  # while no operator has switched it: whether it is to be on
    switches_on: bool
    status: str | None  # afterwards; None for a command without a time


class Outcome(NamedTuple):
    steps: list[Step]
    stale: list[str]  # from an earlier import of this file, and no longer in it


class Import(NamedTuple):
    found: Commands
    place: str  # tells this file from others
    on: bool

    def preview(self, database: Database | None) -> Outcome:
        have = (
            database.read(lambda db: stored_commands.entries(db, database.app)) if database else {}
        )
        return self._plan(have)

    def apply(self, database: Database, prune: bool) -> Outcome:
        """All or nothing."""

        def store(change: Change) -> Outcome:
            declarations.lock_app(change)
            have = stored_commands.entries(change.db, change.app)
            outcome = self._plan(have)
            same = [step.command.task.name for step in outcome.steps if step.action == UNCHANGED]
            catalog.save(change.db, change.app, self._moved([have[n].task for n in same]), STORED)
            fresh = [self._specs(step) for step in outcome.steps if step.action != UNCHANGED]
            stored_commands.store_all(change, fresh)
            for step in outcome.steps:
                if step.switches_on:
                    switches.switch(change, step.command.task.name, ON, by="an import")
            for name in outcome.stale if prune else ():
                stored_commands.remove(change, name)
            return outcome

        return database.change(store)

    def _plan(self, have: dict[str, Entry]) -> Outcome:
        commands = {one.task.name: one for one in self.found.commands}
        refuse(
            Problem(
                self.found.source,
                one.line,
                f"{name!r} is already declared in code or a file; change it there, or rename this.",
            )
            for name, one in commands.items()
            if name in have and have[name].is_declared
        )
        stored = {name: entry for name, entry in have.items() if entry.origin == STORED}
        stale = [
            name
            for name, entry in stored.items()
            if name not in commands and entry.task.options.get(IMPORTED, [None])[0] == self.place
        ]
        return Outcome([self._step(one, stored.get(name)) for name, one in commands.items()], stale)

    def _step(self, command: Command, entry: Entry | None) -> Step:
        wanted = self.on and opts.get(command.options, "enabled")
        action = NEW if entry is None else UNCHANGED if self._same(command, entry) else CHANGED
        if command.schedule is None:
            return Step(command, action, None, False, None)
        if entry is None or entry.row is None:
            return Step(command, action, wanted, False, "ON" if wanted else "OFF")
        enabled = entry.row.plan.options.get("enabled")
        switches_on = wanted and enabled is False
        return Step(
            command, action, enabled, switches_on, "ON" if switches_on else entry.row.wish.upper()
        )

    def _same(self, command: Command, entry: Entry) -> bool:
        """An operator's edits stand for as long as the file says what it said."""
        options = self._options(command)
        if entry.task.options.get(IMPORTED, [None])[-1] == keys.digest(options):
            return True
        zone = {"timezone": entry.row.zone} if entry.row else {}
        before = opts.merged(zone, stored_options(entry.task, entry.row), {"enabled": None})
        if entry.row and command.schedule:  # a start without an offset is read in that zone
            return check_rule(before) == check_rule(zone | options)
        return before == options

    def _moved(self, tasks: list[TaskSpec]) -> list[TaskSpec]:
        """Those that came from another file, as this one's: pruning the other must leave them."""
        return [
            task._replace(options=task.options | {IMPORTED: [self.place, mark[-1]]})
            for task in tasks
            if (mark := task.options.get(IMPORTED)) and mark[0] != self.place
        ]

    def _options(self, command: Command) -> dict[str, Any]:
        shared = {"notify": self.found.notify or None} if command.schedule else {}
        return opts.merged(shared, command.options, {"enabled": None})

    def _specs(self, step: Step) -> tuple[TaskSpec, ScheduleSpec | None]:
        options = self._options(step.command)
        off = {"enabled": False} if step.enabled is False else {}
        task, schedule = command_specs(step.command.task.name, options | off)
        task.options[IMPORTED] = [self.place, keys.digest(options)]
        return task, schedule
