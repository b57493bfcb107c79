"""Checks a signal, and stores it: in the caller's transaction, through a job's node, or alone."""

import contextlib
from collections.abc import Callable
from typing import Any

from fusee.api.machinery.app_core import AppCore
from fusee.api.machinery.default_connection import chosen_connection
from fusee.model.calls import payload
from fusee.model.nodes.messages import SendSignal
from fusee.model.options import check_name
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.jobs.durable import signals


def prepare(name: str, value: object) -> SendSignal:
    check_name(name, "The signal's name")
    return SendSignal(name, payload.encode_finite(value, f"The value of the signal {name!r}"))


def store(database: Database, signal: SendSignal, connection: Any = None) -> int:
    return database.add(_insert(database, signal), single=True, connection=connection)


def _insert(database: Database, signal: SendSignal) -> Callable[[Session], int]:
    return lambda db: signals.send(db, database.app, signal.name, signal.value)


def send(app: AppCore, signal: SendSignal, connection: Any) -> None:
    connection = chosen_connection(app, connection)
    if connection is None and (request := _request(app, signal)):
        from fusee.worker.requests import JobHasEnded

        with contextlib.suppress(JobHasEnded):
            app.registry.requester.ask(request)
            return
    store(app.store, signal, connection)


async def send_async(app: AppCore, signal: SendSignal, connection: Any) -> None:
    connection = chosen_connection(app, connection)
    if connection is None and (request := _request(app, signal)):
        from fusee.worker.requests import JobHasEnded

        with contextlib.suppress(JobHasEnded):
            await app.registry.requester.ask_async(request)
            return
    await app.store.add_async(_insert(app.store, signal), single=True, connection=connection)


def _request(app: AppCore, signal: SendSignal) -> object | None:
    """None unless this is a running job, whose node can store it."""
    if app.registry.requester is None:
        return None
    from fusee.worker.context import running
    from fusee.worker.requests import Request

    job = running()
    if job is None or not app.registry.requester.serves(job, app.store.address):
        return None
    return Request(job, signal, rows=1, patience=app.store.patience)
