"""Treats Django's connections between jobs as Django does between requests."""

import asyncio
import contextlib
from collections.abc import Iterator

from asgiref.sync import SyncToAsync
from django.db import connections

from fusee.model.jobs.raises import Terminated
from fusee.worker.runners import job_threads, sync_threads

_POSTGRES_FAILED = 3  # This is libpq's PQTRANS_INERROR.


def in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


@contextlib.contextmanager
def closing_old_connections() -> Iterator[None]:
    """Closes those that are broken or too old, before a job and after it."""
    if in_event_loop():
        if executor := sync_threads.of_job.get():
            executor.tidy = _close_old
        else:  # The job is run by app.drain(), and its queries go to asgiref's own thread.
            SyncToAsync.single_thread_executor.submit(_close_old, is_only_job=True)
        yield
        return
    try:
        _close_old(is_only_job=True)
        yield
    except Terminated:  # It may have come in the middle of a query.
        _close_own()
        raise
    finally:
        _close_old(is_only_job=True)


def _close_own() -> None:
    for wrapper in connections.all(initialized_only=True):
        wrapper.close()


job_threads.before_exit.append(_close_own)


@contextlib.contextmanager
def savepoint_in_test() -> Iterator[None]:
    """A job's failed query would break the transaction in which a TestCase runs all its jobs."""
    wrappers = [] if in_event_loop() else connections.all(initialized_only=True)
    savepoints = [(one, one.savepoint()) for one in wrappers if one.in_atomic_block]
    try:
        yield
    finally:
        for wrapper, savepoint in savepoints:
            status = getattr(getattr(wrapper.connection, "info", None), "transaction_status", None)
            if wrapper.needs_rollback or status == _POSTGRES_FAILED:
                wrapper.needs_rollback = False
                wrapper.savepoint_rollback(savepoint)
            wrapper.savepoint_commit(savepoint)


def _close_old(is_only_job: bool) -> None:
    for wrapper in connections.all(initialized_only=True):
        wrapper.queries_log.clear()
        # A transaction that is still open belongs to the caller of drain().
        if wrapper.in_atomic_block or wrapper.connection is None:
            continue
        # Another job may be halfway through an iterator, so age alone is no reason then.
        if is_only_job or (wrapper.errors_occurred and not wrapper.is_usable()):
            wrapper.close_if_unusable_or_obsolete()


def close_all() -> None:
    """Whatever the import of the project opened, before workers are forked."""
    for wrapper in connections.all(initialized_only=True):
        if not wrapper.in_atomic_block:
            wrapper.close()
            if wrapper.alias in getattr(wrapper, "_connection_pools", ()):
                wrapper.close_pool()
