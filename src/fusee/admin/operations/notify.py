"""Tries each alert target once, here and now, and needs no node."""

import asyncio
import contextlib
import inspect
import time
from collections.abc import Iterator, Sequence
from typing import Any

from fusee.alerts import couriers
from fusee.alerts.routes import Routes
from fusee.config.target import Target
from fusee.errors import DatabaseError, FuseeError, UsageError, suggest
from fusee.model.outcome import Claim
from fusee.model.output import Output
from fusee.model.targets import TASK, masked, parse_notify, require_apprise
from fusee.model.tasks import COMMAND, TaskSpec
from fusee.node.keeper import commands
from fusee.store import catalog
from fusee.store.db.dialects.base import Session
from fusee.system.processes import termination
from fusee.system.processes.identity import start_time
from fusee.system.processes.tree import Tree

_PATIENCE = 60


def send_tests(
    target: Target, given: Sequence[str] = (), trusted: bool = False
) -> Iterator[tuple[str, str | None]]:
    """Each target as it may be shown, with its error if it had one."""
    declared = target.declarations
    tasks = {task.name: task for task in declared.tasks}
    found = [
        *declared.notify,
        *(t for s in declared.schedules for t in s.options.get("notify", ())),
    ]
    distrusted: list[str] = []
    with contextlib.closing(target.database()) as database:

        def read(db: Session) -> None:
            nonlocal tasks
            stored = Routes(db, database.app, declared).everyone
            if trusted or db.dialect.is_private():
                tasks = {task.name: task for task in catalog.stored(db, database.app)} | tasks
                found.extend(stored)
            else:
                distrusted.extend(one for one in stored if one not in found)

        try:
            database.read(read)
        except DatabaseError:
            if not (found or given):
                raise
    if given:
        found, distrusted = parse_notify(given, "The list of targets"), []
    if not (found or distrusted):
        raise UsageError("No alert target is set; give the app or a schedule `notify`.")
    message = "If you can read this, alerts get through."
    now = time.time_ns() // 1000
    alert = couriers.alert_of(database.app, now, "test", "", "a test alert", message)
    for one in dict.fromkeys(found):
        try:
            yield masked(one), _send(target, tasks, one, alert)
        except FuseeError as error:
            yield masked(one), str(error)
    for one in dict.fromkeys(distrusted):
        yield masked(one), "only the database names it; to trust it, pass --allow-stored-commands"


def _send(target: Target, tasks: dict[str, TaskSpec], to: str, alert: dict[str, Any]) -> str | None:
    require_apprise([to])
    name = to.removeprefix(TASK)
    task = couriers.task_of(couriers.ALERT, to) if name == to else tasks.get(name)
    if task is None:
        return f"there is no such task here; name its app with -A.{suggest(name, list(tasks))}"
    return _run(task, alert) if task.kind == COMMAND else _call(target, name, alert)


def _run(task: TaskSpec, alert: dict[str, Any]) -> str | None:
    args = catalog.canonical(alert)
    claim = Claim(0, task.name, args, size=len(args), attempt=1, due=0, queue=couriers.QUEUE)
    output = Output()
    try:
        process, pipe = commands.launch(claim, task.options, {}, None)
    except OSError as error:
        return commands.not_started(error, task.options).error
    root, deadline = Tree(process.pid, start_time(process.pid)), time.monotonic() + _PATIENCE
    with contextlib.closing(pipe):
        try:
            while process.poll() is None:
                if time.monotonic() > deadline:
                    return f"it did not finish within {_PATIENCE} seconds"
                time.sleep(0.01)
                output.add(pipe.read())
        finally:
            if process.poll() is None:
                termination.terminate([root], 1)
        output.add(pipe.read())
    return commands.outcome_of(process.returncode, task.options, output.kept()).error


def _call(target: Target, name: str, alert: dict[str, Any]) -> str | None:
    handler = target.registry.handlers[name] if target.registry else None
    assert handler and handler.function
    try:
        args, kwargs = handler.signature.decode(catalog.canonical([alert]))
        if inspect.iscoroutine(value := handler.function(*args, **kwargs)):
            asyncio.run(value)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None
