"""Enqueues once for a key, however often the request is repeated."""

from collections.abc import Mapping
from typing import Any

import msgspec

from fusee.admin.listings.records import Record
from fusee.admin.operations.enqueue import checked_call
from fusee.errors import UsageError
from fusee.model.declarations.handler import Handler
from fusee.model.options import check_name
from fusee.store.database import Database
from fusee.store.jobs.change import Change
from fusee.store.queries import job_queries
from fusee.store.schedules import declarations


class KeyReused(UsageError):
    """The key belongs to a job with other arguments."""


def enqueue_once(
    database: Database,
    key: str,
    task: str,
    args: str,
    options: Mapping[str, Any],
    handler: Handler | None,
) -> Record:
    """The key is the job's unique key, and is remembered for as long as the history keeps it."""
    if "unique" in options:
        raise UsageError("Both unique and an idempotency key were given; a job takes one of them.")
    unique = f"idempotency:{check_name(key, 'The idempotency key', 255)}"
    given = {**options, "unique": unique, "unique_until": "finished"}
    handlers = {task: handler} if handler else {}
    sender, prepared, _ = checked_call(database, task, args, given, handlers, declared=None)

    def insert(change: Change) -> Record:
        db = change.db
        # So no duplicate can come and finish between the look and the insert.
        declarations.lock_app(change)
        first = min(job_queries.with_keys(db, [prepared.keys[0].unique or ""]), default=None)
        if first is None:
            return {"id": sender.insert(db, prepared)[0], "created": True}
        stored = job_queries.get(db, change.app, first).args or "{}"
        if msgspec.json.decode(stored) != msgspec.json.decode(prepared.payloads[0]):
            raise KeyReused(
                f"The idempotency key {key!r} made job {first}, which has other arguments. "
                "Give each request its own key."
            )
        return {"id": first, "created": False}

    return database.change(insert)
