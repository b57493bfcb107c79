"""Treats Django's connections between jobs as Django does between requests."""

import asyncio
import contextlib
import threading
from collections.abc import Iterator
from functools import partial

from asgiref.sync import SyncToAsync
from django.db import connections

from fusee.contrib.django import thread_connections
from fusee.model.jobs.raises import Terminated
from fusee.worker.context import RunningJob
from fusee.worker.runners import job_threads, sync_threads

_POSTGRES_FAILED = 3  # This is libpq's PQTRANS_INERROR.


def in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


@contextlib.contextmanager
def closing_old_connections(job: RunningJob) -> Iterator[None]:
    """Closes those that are broken or too old, before a job and after it."""
    tidy = partial(_tidy, job._link.ledger)
    if in_event_loop():
        if executor := sync_threads.of_job.get():
            executor.tidy = tidy
        else:  # The job is run by app.drain(), and its queries go to asgiref's own thread.
            SyncToAsync.single_thread_executor.submit(tidy)
        yield
        return
    try:
        tidy()
        yield
    except Terminated:  # It may have come in the middle of a query.
        _close_own()
        raise
    finally:
        tidy()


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


def _tidy(ledger: str) -> None:
    if ledger and threading.current_thread() is not threading.main_thread():
        thread_connections.bound(ledger)
    if not thread_connections.may_keep():
        _close_own()
    for wrapper in connections.all(initialized_only=True):
        wrapper.queries_log.clear()
        # A transaction that is still open belongs to the caller of drain().
        if not wrapper.in_atomic_block and wrapper.connection is not None:
            wrapper.close_if_unusable_or_obsolete()


def close_all() -> None:
    """Whatever the import of the project opened, before workers are forked."""
    for wrapper in connections.all(initialized_only=True):
        if not wrapper.in_atomic_block:
            wrapper.close()
            if wrapper.alias in getattr(wrapper, "_connection_pools", ()):
                wrapper.close_pool()
