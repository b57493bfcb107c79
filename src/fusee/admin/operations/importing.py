"""Stores the commands of files. Importing the same files again changes nothing."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fusee.admin.operations import kept_edits
from fusee.admin.operations.ownership import ImportMark, Owner, mark_of, marked
from fusee.config.commands import Command, Commands
from fusee.config.problems import Problem, refuse
from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.calls import keys
from fusee.model.declarations import pipelines
from fusee.model.declarations.stored import stored_specs
from fusee.model.declarations.tasks import ScheduleSpec, TaskSpec
from fusee.model.nodes import hosts
from fusee.model.nodes.hosts import Placement
from fusee.model.schedules.plans import ON
from fusee.store import catalog, resources
from fusee.store.catalog import STORED
from fusee.store.database import Database
from fusee.store.jobs.change import Change
from fusee.store.schedules import declarations, stored_commands, switches
from fusee.store.schedules.stored_commands import Entry, stored_options

NEW, CHANGED, UNCHANGED = "new", "changed", "unchanged"


class Source(NamedTuple):
    found: Commands
    identity: str  # Tells this file from others.
    is_crontab: bool


class Step(NamedTuple):
    """What an import does with one command."""

    source: Source
    command: Command
    name: str  # It is stored under this one.
    options: dict[str, Any]
    mark: ImportMark
    action: str
    enabled: bool | None = None  # Whether it is to be on, as long as no operator has switched it.
    switches_on: bool = False
    wish: str | None = None  # An operator's switch that it takes over from an earlier command.
    replaced_edits: Sequence[str] = ()
    status: str | None = None  # Its status afterwards, or None for a command without a time.


class Outcome(NamedTuple):
    steps: list[Step]
    stale: list[str]  # These came from an earlier import of these files, and are no longer in them.
    spared: list[str]  # So did these, but they may be another host's, and run on this one too.
    retimed: list[str]  # These go, since their lines are switched on with other times.


class Import(NamedTuple):
    sources: list[Source]
    folders: list[str]  # Their real paths. What came from a file that has gone from one is stale.
    owner: Owner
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
            same = [
                _adopted(have[step.name].task, step.mark)
                for step in outcome.steps
                if step.action == UNCHANGED
            ]
            catalog.save(change.db, change.app, same, STORED)
            shared = [one for source in self.sources for one in source.found.resources]
            change.version |= resources.declare(change.db, change.app, shared)
            fresh = [_specs(step) for step in outcome.steps if step.action != UNCHANGED]
            stored_commands.store_all(change, fresh)
            for step in outcome.steps:
                if step.switches_on or step.wish:
                    switches.switch(change, step.name, step.wish or ON, by="an import")
            stored_commands.remove_all(change, outcome.retimed + (outcome.stale if prune else []))
            return outcome

        return database.change(store)

    def _plan(self, have: dict[str, Entry]) -> Outcome:
        stored = {name: entry for name, entry in have.items() if entry.origin == STORED}
        by_name_in_file = defaultdict(list)
        for name, entry in stored.items():
            mark = mark_of(entry.task)
            for key in {name, mark.name if mark else name}:
                by_name_in_file[key].append(entry)
        steps: dict[str, Step] = {}
        problems: list[Problem] = []
        for source in self.sources:
            places = {}  # For each name in the file, the name in the database and what has it now.
            for command in (*source.found.commands, *source.found.pipelines):
                with _reporting(problems, source, command):
                    earlier = self._earlier(command, by_name_in_file[command.task.name])
                    name = earlier.task.name if earlier else self._new_name(command, have)
                    places[command.task.name] = command, name, earlier
            stored_names = {in_file: name for in_file, (_, name, _) in places.items()}
            for command, name, earlier in places.values():
                with _reporting(problems, source, command):
                    if name in steps:
                        other = steps[name].source.found.source
                        raise UsageError(f"{name!r} is in {other} too; rename one of them.")
                    steps[name] = self._step(
                        source, _with_steps(command, stored_names), name, earlier
                    )
        refuse(problems)
        left = [entry.task for name, entry in stored.items() if name not in steps]
        stale, spared = self._no_longer_there(left)
        retimed = set()
        for old, new in _successions([stored[name] for name in stale], list(steps.values())):
            steps[new.name] = step = _following(old, new)
            if step.switches_on or (step.action == NEW and step.enabled):
                retimed.add(old.task.name)
        stale = [name for name in stale if name not in retimed]
        return Outcome(list(steps.values()), stale, spared, sorted(retimed))

    def _no_longer_there(self, tasks: list[TaskSpec]) -> tuple[list[str], list[str]]:
        """The stale ones, and the spared ones."""
        identities = {source.identity for source in self.sources}
        stale, spared = [], []
        for task in tasks:
            mark = mark_of(task)
            if mark and (mark.source in identities or os.path.dirname(mark.source) in self.folders):
                if self.owner.may_prune(mark):
                    stale.append(task.name)
                elif not self.owner.other_host_of(task):
                    spared.append(task.name)
        return stale, spared

    def _earlier(self, command: Command, namesakes: list[Entry]) -> Entry | None:
        """The stored command that it stands for: this host's own, or else one that hosts share."""
        if own := hosts.placement_of(command.options):
            for entry in namesakes:
                if hosts.placement_of(entry.task.options) == own:
                    return entry
            return next((one for one in namesakes if not _placed_by_import(one, self.owner)), None)
        ours = [entry for entry in namesakes if not self.owner.other_host_of(entry.task)]
        return min(ours, key=lambda entry: not hosts.placement_of(entry.task.options), default=None)

    def _new_name(self, command: Command, have: dict[str, Entry]) -> str:
        name, host = command.task.name, self.owner.host
        if name in have and have[name].is_declared:
            raise UsageError(
                f"{name!r} is already declared in code or a file; change it there, or rename this."
            )
        if name not in have or have[name].origin != STORED:
            return name
        is_own = self.owner.placement_for(command.options, None) == (host,)
        if not is_own or hosts.on_host(name, host) in have:
            other = self.owner.other_host_of(have[name].task)
            raise UsageError(
                f"{name!r} is already stored, and belongs to the host {other}. Remove it with "
                f"`fusee remove {name}`, or change where it runs with `fusee edit`."
            )
        return opts.check_name(hosts.on_host(name, host), "Its name")

    def _step(self, source: Source, command: Command, name: str, entry: Entry | None) -> Step:
        shared = {"notify": source.found.notify or None} if command.schedule else {}
        env_files = [*source.found.env_files, *command.options.get("env_file", ())]
        if command.task.pipeline:
            env_files = []  # Its steps have them.
        in_file = opts.merged(
            shared, command.options, {"enabled": None, "env_file": env_files or None}
        )
        placement = self.owner.placement_for(in_file, entry and _placement_given_to(entry))
        options = _placed(in_file, placement, is_crontab=source.is_crontab)
        mark = ImportMark(
            source.identity,
            command.task.name,
            self.owner.host,
            placement,
            keys.digest(in_file),
            kept_edits.digests(options),
        )
        if entry is None:
            action = NEW
        elif _is_same(command, entry, mark, options):
            action = UNCHANGED
        else:
            action = CHANGED
        step = Step(source, command, name, options, mark, action)
        if entry and action == CHANGED:
            step = _with_edits_of(entry, step)
        if command.schedule is None:
            return step
        wanted = self.switch_on and opts.get(command.options, "enabled")
        if entry is None or entry.row is None:
            return step._replace(enabled=wanted, status="ON" if wanted else "OFF")
        enabled = entry.row.plan.options.get("enabled")
        switches_on = wanted and enabled is False
        status = "ON" if switches_on else entry.row.switch.upper()
        return step._replace(enabled=enabled, switches_on=switches_on, status=status)


@contextlib.contextmanager
def _reporting(problems: list[Problem], source: Source, command: Command) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        problems.append(Problem(source.found.source, command.line, str(error)))


def _with_steps(command: Command, stored_names: dict[str, str]) -> Command:
    """A pipeline's steps may have been renamed, or be stored under their host's name."""
    if not (pipeline := command.task.pipeline):
        return command
    task = command.task._replace(pipeline=pipelines.with_names(pipeline, stored_names))
    return command._replace(task=task)


def _work_of(options: dict[str, Any]) -> str:
    return keys.digest(opts.only(options, ("command", "user", "stdin")))


def _time_of_day(options: dict[str, Any]) -> list[list[int]]:
    """The numbers in a line's hours, its minutes and its other fields, to sort by."""
    fields = options.get("cron", "").split()
    fields[:2] = reversed(fields[:2])
    return [[int(number) for number in re.findall("[0-9]+", field)] for field in fields]


def _successions(gone: list[Entry], steps: list[Step]) -> Iterator[tuple[Entry, Step]]:
    """Each line that has gone, with one that is to do its work at other times.

    Where several lines have one command, the day's first follows the day's first, and so on.
    """
    earlier = defaultdict(list)
    for entry in sorted(gone, key=lambda one: _time_of_day(stored_options(one.task, one.row))):
        earlier[_work_of(entry.task.options)].append(entry)
    for step in sorted(steps, key=lambda one: _time_of_day(one.options)):
        entries = earlier[_work_of(step.options)]
        if entries and step.source.is_crontab and (step.action == NEW or step.switches_on):
            yield entries.pop(0) if entries[1:] else entries[0], step


def _following(old: Entry, step: Step) -> Step:
    """For a line that may differ from one that has gone only in its times."""
    if step.action != NEW:
        return step
    step = _with_edits_of(old, step)
    if old.row and old.row.wish not in (None, ON):  # New times undo no operator's switch.
        return step._replace(enabled=None, status=old.row.wish.upper(), wish=old.row.wish)
    return step


def _with_edits_of(entry: Entry, step: Step) -> Step:
    stored, mark = stored_options(entry.task, entry.row), mark_of(entry.task)
    if mark and mark.digests:
        imported = mark.digests
    elif mark and step.source.is_crontab:
        imported = kept_edits.likely_digests(stored, step.options)
    else:
        imported = kept_edits.digests(stored)  # Nothing tells which of its options are edits.
    merge = kept_edits.merge(step.name, stored, imported, step.options)
    return step._replace(options=merge.options, replaced_edits=merge.replaced)


def _adopted(task: TaskSpec, mark: ImportMark) -> TaskSpec:
    """Marks an unchanged command as this file's, so that pruning its earlier file leaves it."""
    earlier = mark_of(task)
    if earlier is None:  # It was added by hand.
        return task
    host = earlier.host if earlier.placement == (earlier.host,) else mark.host
    return marked(task, mark._replace(name=earlier.name, host=host, placement=earlier.placement))


def _placed_by_import(entry: Entry, owner: Owner) -> bool:
    """Whether an import has made it another host's own."""
    mark = mark_of(entry.task)
    return bool(mark and mark.placement and owner.other_host_of(entry.task))


def _placement_given_to(entry: Entry) -> Placement:
    mark = mark_of(entry.task)
    return mark.placement if mark else hosts.placement_of(entry.task.options)


def _placed(options: dict[str, Any], placement: Placement, *, is_crontab: bool) -> dict[str, Any]:
    if not placement:
        return options
    placed = options | {"hosts": list(placement)}
    if is_crontab and (host := hosts.sole_name(placement)):
        # The same command on another host is other work, which must not hold this one up.
        placed["group"] = hosts.on_host(options["group"], host)
    return placed


def _is_same(command: Command, entry: Entry, mark: ImportMark, options: dict[str, Any]) -> bool:
    """An operator's edits stand for as long as the file says what it said."""
    earlier = mark_of(entry.task)
    if earlier and (earlier.digest, earlier.placement) == (mark.digest, mark.placement):
        return True
    zone = {"timezone": entry.row.zone} if entry.row else {}
    before = opts.merged(zone, stored_options(entry.task, entry.row), {"enabled": None})
    if entry.row and command.schedule:  # A start without an offset is read in that zone.
        name = entry.task.name
        return stored_specs(name, before) == stored_specs(name, zone | options)
    return before == options


def _specs(step: Step) -> tuple[TaskSpec, ScheduleSpec | None]:
    off = {"enabled": False} if step.enabled is False else {}
    task, schedule = stored_specs(step.name, step.options | off)
    return marked(task, step.mark), schedule
