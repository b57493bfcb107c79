"""The attempts to get a cluster lock, until one wins or the time is up."""

import os
import socket
import sys
import threading
import time
from typing import NamedTuple

from fusee.errors import DatabaseUnavailable
from fusee.locks.cluster.lease import Tenure
from fusee.locks.local import witness
from fusee.locks.local.events import Events
from fusee.locks.local.hold import held_by_this_thread
from fusee.locks.local.holder import Holder, LockError, LockHeld
from fusee.locks.local.waiting import FOREVER, LEASE
from fusee.store import cluster_locks
from fusee.store.cluster_locks import LockRow, Signature
from fusee.store.database import Database
from fusee.system.clock import lease_clock
from fusee.system.processes import identity
from fusee.timing.moments import SECOND

_TEXT = 1000  # characters kept of a name and of a command


class Terms(NamedTuple):
    name: str
    lease: float
    replace: bool
    until: float  # a monotonic time
    command: str | None
    blocks: bool  # the caller's thread waits, and so could wait for itself


def holder_of(row: LockRow) -> Holder:
    return Holder.at(row.holder.pid, row.holder.host, row.since / SECOND, row.holder.command)


def is_free(database: Database, row: LockRow) -> bool:
    """Whether its lease has ended, or this machine can tell that its holder is dead."""
    holder, on_server = row.holder, database.dialect.is_server
    if row.lapsed or (on_server and holder.host != socket.gethostname()):
        return row.lapsed  # a home folder on the network may show the file, but not its lock
    dead = witness.is_dead(database.dialect.run_folder(), holder.witness)
    if dead is not None or on_server:
        return bool(dead)
    # Its file was deleted, or the database was copied here.
    here = holder.space == identity.pid_space()
    return not (here and identity.is_alive(holder.pid, holder.started))


class Contest:
    won: Tenure | None = None
    previous: Holder | None = None
    replaced: Holder | None = None

    def __init__(self, store: Database, terms: Terms, events: Events) -> None:
        self._database = store.prompt(terms.lease)
        self._terms, self._events = terms, events
        self._key = cluster_locks.key_of(terms.name)
        self._began, self._until = time.monotonic(), terms.until
        self._obstacle: LockRow | DatabaseUnavailable | None = None
        self._witness = ""  # of an attempt whose commit may have taken effect
        self._announced = self._withdrawn = False
        self._busy = threading.Lock()

    def attempt(self) -> None:
        with self._busy:
            try:
                self._obstacle = None if self._withdrawn else self._try()
            except DatabaseUnavailable as error:
                self._obstacle = error

    def withdraw(self) -> None:
        with self._busy:
            self._withdrawn = True
            if self.won:
                self.won.end(abrupt=False)

    def pause(self) -> float:
        """Seconds until the next attempt. Raises what stood in the way, if there is to be none."""
        row, now, note = self._obstacle, time.monotonic(), ""
        if isinstance(row, LockRow):
            if self._until == FOREVER and self._is_own(row):
                self._until, note = now, "this thread holds it, and would wait for itself for ever"
            elif self.replaced:
                note = "it was asked to give way, and has not"
            held = LockHeld(self._terms.name, holder_of(row), note)
            if now >= self._until:
                self._events.refused(held)
                raise held
            if not self._announced:
                self._announced, held.note = True, "waiting"
                self._events.in_progress(held)
        elif row and now >= self._until:
            raise row
        return min(max((now - self._began) / 4, 0.002), 0.1, max(0.0, self._until - now))

    def _is_own(self, row: LockRow) -> bool:
        path = witness.path_of(self._database.dialect.run_folder(), row.holder.witness)
        return self._terms.blocks and held_by_this_thread(path)

    def _try(self) -> LockRow | None:
        database = self._database
        row = database.read(lambda db: cluster_locks.find(db, database.app, self._key))
        if row is None or is_free(database, row):
            row = self._take()
        if row and self._terms.replace and not self._is_own(row):
            token = row.token
            if not row.evicted:
                database.transact(lambda db: cluster_locks.evict(db, token))
            if not self.replaced:
                patience = max(self._terms.lease, LEASE) + 5
                self._until = max(self._until, time.monotonic() + patience)
            self.replaced = holder_of(row)
        return row

    def _take(self) -> LockRow | None:
        database, terms, pid = self._database, self._terms, os.getpid()
        try:
            own = witness.Witness(folder := database.dialect.run_folder())
        except OSError as error:
            raise LockError(f"{error.filename} cannot be used: {error.strerror}.") from None
        command = " ".join(sys.orig_argv) if terms.command is None else terms.command
        process = pid, identity.start_time(pid), identity.pid_space(), command[:_TEXT]
        me = Signature(terms.name[:_TEXT], own.name, socket.gethostname(), *process)
        lease, sent = terms.lease if database.dialect.is_server else None, lease_clock()
        try:
            token, other = database.transact(
                lambda db: cluster_locks.take(
                    db, database.app, self._key, me, lease, lambda row: is_free(database, row)
                ),
                durable=True,
            )
        except BaseException:
            self._witness = own.name
            own.close(remove=False)
            raise
        if token is None:
            own.close()
            return other
        if other:
            witness.forget(folder, other.holder.witness)
            self.previous = None if other.holder.witness == self._witness else holder_of(other)
        self.won = Tenure(database, terms.name, token, own, terms.lease, sent, self._events)
        return None
