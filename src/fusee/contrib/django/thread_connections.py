"""Bounds the Django connections that a node's threaded and async jobs have open.

Each thread has its own, and a node may run thousands of such jobs. They would use up the server's
connections, and so take the site down too. So a thread waits for a ticket before it connects.
"""

import threading
from functools import cache, partial
from typing import Any

from django.db import connections

from fusee.model.jobs.raises import Terminated
from fusee.system.files.tickets import ThreadTickets, Ticket
from fusee.worker.context import running

_tickets_of = cache(ThreadTickets)
_tickets_lock = threading.Lock()


class _Thread(threading.local):
    """One ticket covers all of a thread's databases, or two threads could wait for each other."""

    def __init__(self) -> None:
        self.is_bounded = False
        self.ticket: Ticket | None = None
        self.open: set[str] = set()  # aliases


_thread = _Thread()


def bound(ledger: str) -> None:
    """Makes this thread's connections need a ticket of the node that has this ledger."""
    if _thread.is_bounded:
        return
    _thread.is_bounded = True
    for wrapper in connections.all():
        has_own_bound = wrapper.vendor == "sqlite" or wrapper.settings_dict["OPTIONS"].get("pool")
        if not has_own_bound:
            connect, close = wrapper.get_new_connection, wrapper._close
            wrapper.get_new_connection = partial(_connect, ledger, wrapper.alias, connect)
            wrapper._close = partial(_close, wrapper.alias, close)


def may_keep() -> bool:
    """Whether this thread's connections may stay open while it is idle."""
    return _thread.ticket is None or _thread.ticket.is_lasting


def _connect(ledger: str, alias: str, connect: Any, parameters: Any) -> Any:
    try:
        if _thread.ticket is None:
            with _tickets_lock:
                tickets = _tickets_of(ledger)
            _thread.ticket = tickets.take(_give_up_if_job_must_end)
        connection = connect(parameters)
        _thread.open.add(alias)
        return connection
    finally:
        _give_back_if_unused()


def _give_up_if_job_must_end() -> None:
    """A cancel does not reach the thread of an async job's call."""
    if (job := running()) and job._asked_to_stop:
        raise Terminated


def _close(alias: str, close: Any) -> Any:
    try:
        return close()
    finally:
        _thread.open.discard(alias)
        _give_back_if_unused()


def _give_back_if_unused() -> None:
    if not _thread.open and (ticket := _thread.ticket):
        _thread.ticket = None
        ticket.give_back()
