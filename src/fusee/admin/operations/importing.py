"""Stores a file's commands. Importing the same file again changes nothing."""

from typing import Any, NamedTuple

from fusee.config.commands import Command, Commands
from fusee.config.problems import Problem, refuse
from fusee.model import options as opts
from fusee.model.calls import keys
from fusee.model.declarations.tasks import ScheduleSpec, TaskSpec
from fusee.model.schedules.plans import ON, command_specs
from fusee.store import catalog
from fusee.store.catalog import STORED
from fusee.store.database import Database
from fusee.store.jobs.change import Change
from fusee.store.schedules import declarations, stored_commands, switches
from fusee.store.schedules.stored_commands import IMPORTED, Entry, stored_options

NEW, CHANGED, UNCHANGED = "new", "changed", "unchanged"


class Step(NamedTuple):
    """What an import does with one command."""

    command: Command
    action: str
    enabled: bool | None = None  # Whether it is to be on, as long as no operator has switched it.
    switches_on: bool = False
    status: str | None = None  # Its status afterwards, or None for a command without a time.


class Outcome(NamedTuple):
    steps: list[Step]
    stale: list[str]  # These came from an earlier import of this file, and are no longer in it.


class _ImportMark(NamedTuple):
    """Where a stored command came from. It is kept among the task's options, as a list."""

    source: str
    digest: str  # Of the options that the file gave it.


def _mark_of(task: TaskSpec) -> _ImportMark | None:
    stored = task.options.get(IMPORTED)
    return _ImportMark(source=stored[0], digest=stored[-1]) if stored else None


def _marked(task: TaskSpec, mark: _ImportMark) -> TaskSpec:
    return task._replace(options=task.options | {IMPORTED: list(mark)})


class Import(NamedTuple):
    found: Commands
    source: str  # Tells this file from others.
    switch_on: bool

    def preview(self, database: Database | None) -> Outcome:
        have = (
            database.read(lambda db: stored_commands.entries(db, database.app)) if database else {}
        )
        return self._plan(have)

    def apply(self, database: Database, *, prune: bool) -> Outcome:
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
            if prune:
                for name in outcome.stale:
                    stored_commands.remove(change, name)
            return outcome

        return database.change(store)

    def _plan(self, have: dict[str, Entry]) -> Outcome:
        commands = {command.task.name: command for command in self.found.commands}
        problems = []
        for name, command in commands.items():
            if name in have and have[name].is_declared:
                cause = (
                    f"{name!r} is already declared in code or a file; change it there, "
                    "or rename this."
                )
                problems.append(Problem(self.found.source, command.line, cause))
        refuse(problems)
        stored = {name: entry for name, entry in have.items() if entry.origin == STORED}
        stale = []
        for name, entry in stored.items():
            mark = _mark_of(entry.task)
            if name not in commands and mark and mark.source == self.source:
                stale.append(name)
        steps = [self._step(command, stored.get(name)) for name, command in commands.items()]
        return Outcome(steps, stale)

    def _step(self, command: Command, entry: Entry | None) -> Step:
        if entry is None:
            action = NEW
        elif self._same(command, entry):
            action = UNCHANGED
        else:
            action = CHANGED
        if command.schedule is None:
            return Step(command, action)
        wanted = self.switch_on and opts.get(command.options, "enabled")
        if entry is None or entry.row is None:
            return Step(command, action, enabled=wanted, status="ON" if wanted else "OFF")
        enabled = entry.row.plan.options.get("enabled")
        switches_on = wanted and enabled is False
        status = "ON" if switches_on else entry.row.switch.upper()
        return Step(command, action, enabled=enabled, switches_on=switches_on, status=status)

    def _same(self, command: Command, entry: Entry) -> bool:
        """An operator's edits stand for as long as the file says what it said."""
        name, options = command.task.name, self._options(command)
        mark = _mark_of(entry.task)
        if mark and mark.digest == keys.digest(options):
            return True
        zone = {"timezone": entry.row.zone} if entry.row else {}
        before = opts.merged(zone, stored_options(entry.task, entry.row), {"enabled": None})
        if entry.row and command.schedule:  # A start without an offset is read in that zone.
            return command_specs(name, before) == command_specs(name, zone | options)
        return before == options

    def _moved(self, tasks: list[TaskSpec]) -> list[TaskSpec]:
        """Marks tasks from another file as this one's, so that pruning the other leaves them."""
        moved = []
        for task in tasks:
            mark = _mark_of(task)
            if mark and mark.source != self.source:
                moved.append(_marked(task, mark._replace(source=self.source)))
        return moved

    def _options(self, command: Command) -> dict[str, Any]:
        shared = {"notify": self.found.notify or None} if command.schedule else {}
        files = [*self.found.env_files, *command.options.get("env_file", ())]
        return opts.merged(shared, command.options, {"enabled": None, "env_file": files or None})

    def _specs(self, step: Step) -> tuple[TaskSpec, ScheduleSpec | None]:
        options = self._options(step.command)
        off = {"enabled": False} if step.enabled is False else {}
        task, schedule = command_specs(step.command.task.name, options | off)
        return _marked(task, _ImportMark(self.source, keys.digest(options))), schedule
