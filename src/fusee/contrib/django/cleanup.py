"""Treats Django's connections between jobs as Django does between requests."""

import asyncio
import contextlib
from collections.abc import Iterator

from asgiref.sync import SyncToAsync
from django.db import connections

_POSTGRES_FAILED = 3  # libpq's PQTRANS_INERROR
_async_jobs: list[None] = []


def in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


@contextlib.contextmanager
def connections_tidied() -> Iterator[None]:
    is_async = in_event_loop()

    def tidy() -> None:
        if is_async:  # the queries of all async jobs run on this one thread, in order
            SyncToAsync.single_thread_executor.submit(_close_old, alone=len(_async_jobs) == 1)
        else:
            _close_old(alone=True)

    _async_jobs.extend([None] * is_async)
    try:
        tidy()
        yield
    finally:
        tidy()
        del _async_jobs[:is_async]


@contextlib.contextmanager
def test_kept_usable() -> Iterator[None]:
    """A job's failed query would break the transaction in which a TestCase runs all its jobs."""
    wrappers = [] if in_event_loop() else connections.all(initialized_only=True)
    marks = [(one, one.savepoint()) for one in wrappers if one.in_atomic_block]
    try:
        yield
    finally:
        for wrapper, mark in marks:
            status = getattr(getattr(wrapper.connection, "info", None), "transaction_status", None)
            if wrapper.needs_rollback or status == _POSTGRES_FAILED:
                wrapper.needs_rollback = False
                wrapper.savepoint_rollback(mark)
            wrapper.savepoint_commit(mark)


def _close_old(alone: bool) -> None:
    for wrapper in connections.all(initialized_only=True):
        wrapper.queries_log.clear()
        if wrapper.in_atomic_block or wrapper.connection is None:  # the caller of drain() has it
            continue
        # A neighbour may be halfway through an iterator, so age alone is no reason then.
        if alone or (wrapper.errors_occurred and not wrapper.is_usable()):
            wrapper.close_if_unusable_or_obsolete()


def close_all() -> None:
    """Whatever the import of the project opened, before workers are forked."""
    for wrapper in connections.all(initialized_only=True):
        if not wrapper.in_atomic_block:
            wrapper.close()
            if wrapper.alias in getattr(wrapper, "_connection_pools", ()):
                wrapper.close_pool()
