"""Adds a job from a task's name and JSON text."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fusee.admin.explain.context import nearest_task
from fusee.admin.listings.records import Record
from fusee.api.app import App
from fusee.api.sending import Prepared, Sender
from fusee.errors import UsageError
from fusee.model.calls import payload
from fusee.model.calls.signature import Signature
from fusee.model.declarations.handler import Handler
from fusee.model.declarations.tasks import WITHOUT_CODE, Declarations
from fusee.model.options import check_name
from fusee.store import catalog
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.jobs import transitions, unique_keys
from fusee.store.jobs.change import Change
from fusee.store.schedules import declarations


class _Stored(NamedTuple):
    job: int
    created: bool


class CheckedCall(NamedTuple):
    sender: Sender
    prepared: Prepared
    warning: str | None


def enqueue(
    database: Database,
    task: str,
    args: str | bytes = "{}",
    options: Mapping[str, Any] | None = None,
    handlers: Mapping[str, Handler] | None = None,
    declared: Declarations | None = None,
) -> Record:
    """`args` is a JSON object or array, checked against the task if `handlers` has it.

    The record has `id`; `created`, which is false for a duplicate of an earlier job; and `warning`,
    which is set if no node has ever declared the task.
    """
    sender, prepared, warning = checked_call(database, task, args, options, handlers, declared)
    job, created = _store(database, sender, prepared)
    return {"id": job, "task": sender.name, "created": created, "warning": warning}


def checked_call(
    database: Database,
    task: str,
    args: str | bytes,
    options: Mapping[str, Any] | None,
    handlers: Mapping[str, Handler] | None,
    declared: Declarations | None,
) -> CheckedCall:
    check_name(task, "The task's name")
    tasks = {spec.name: spec for spec in declared.tasks} if declared else {}
    spec = tasks.get(task) or database.read(lambda db: catalog.find(db, database.app, task))
    handler = (handlers or {}).get(task)
    if handler is None and spec and spec.kind in WITHOUT_CODE:
        handler = Handler(spec)
    name = handler.spec.name if handler else task
    sender = Sender(App(database.address, name=database.app), name, handler, options or {})
    signature = handler.signature if handler else Signature(task)
    prepared = sender.prepare(signature.decode(_text(args, task)))
    warning = None
    if not (spec or handler):
        names = [*tasks, *database.read(lambda db: catalog.names(db, database.app))]
        warning = f"No node knows a task {task!r}, so the job waits for one that does."
        warning += nearest_task(task, names)
    return CheckedCall(sender, prepared, warning)


def _text(args: str | bytes, task: str) -> str:
    what = f"The arguments of {task}"
    try:
        data = args.encode() if isinstance(args, str) else args
        payload.check_size(data, what)
        return data.decode("utf-8-sig")
    except UnicodeError:
        raise UsageError(f"{what} are not valid UTF-8, as JSON must be.") from None


def _store(database: Database, sender: Sender, prepared: Prepared) -> _Stored:
    key = prepared.keys[0].unique if prepared.keys else None

    def add(db: Session) -> _Stored:
        # A debounced call that is merged gets the id of an earlier job.
        newest = transitions.newest_id(db) if sender.draft.options.get("debounce") else 0
        [job] = sender.insert(db, prepared)
        return _Stored(job, created=job > newest)

    if key is None:
        return database.add(add)

    def insert(change: Change) -> _Stored:
        declarations.lock_app(change)  # Of two operators, only one is told that they made the job.
        holder = unique_keys.holders(change.db, [key]).get(key)
        [job] = sender.insert(change.db, prepared)
        return _Stored(job, created=holder is None or job != holder.id)

    return database.change(insert)
