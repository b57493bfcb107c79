"""The attempts to get a cluster lock, until one succeeds or the time is up."""

import os
import socket
import sys
import threading
import time
from typing import NamedTuple

from fusee.errors import DatabaseUnavailable
from fusee.locks.cluster import liveness
from fusee.locks.cluster.expiry import ExpiryWatch
from fusee.locks.cluster.lease import LockLease
from fusee.locks.common.events import Events
from fusee.locks.common.holder import WAITS_FOR_ITSELF, Holder, LockError, LockHeld
from fusee.locks.common.waiting import FOREVER, LEASE
from fusee.locks.local.files.open_file import held_by_this_thread
from fusee.store import cluster_locks
from fusee.store.cluster_locks import HolderInfo, LockRow, TakeResult
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.system.clock import lease_clock
from fusee.system.processes import identity

_TEXT_LIMIT = 1000  # A row keeps this many characters of the name and of the command.
_SHORTEST_PAUSE = 0.002
_LONGEST_PAUSE = 0.1
_REPLACE_MARGIN = 5.0  # A replacer waits for one lease and this many seconds more.


class Request(NamedTuple):
    name: str
    lease: float
    replace: bool
    until: float  # When to give up, on the clock of `time.monotonic`.
    command: str | None
    blocks_thread: bool  # The caller's thread does the waiting, so it could wait for itself.


class Acquisition:
    """The caller alternates between `attempt` and a sleep of `next_pause`, until `lease` is set."""

    lease: LockLease | None = None
    previous: Holder | None = None
    replaced: Holder | None = None

    def __init__(self, store: Database, request: Request, events: Events) -> None:
        self._database = store.prompt(request.lease)
        self._request = request
        self._events = events
        self._key = cluster_locks.key_of(request.name)
        self._began = time.monotonic()
        self._until = request.until
        self._expiry = ExpiryWatch()
        self._obstacle: LockRow | DatabaseUnavailable | None = None
        # This names the liveness file of an attempt whose commit failed, but may have taken effect.
        self._unconfirmed_file = ""
        self._announced = False
        self._cancelled = False
        self._attempting = threading.Lock()

    def attempt(self) -> None:
        with self._attempting:
            try:
                self._obstacle = None if self._cancelled else self._try()
            except DatabaseUnavailable as error:
                self._obstacle = error

    def cancel(self) -> None:
        """Waits for an attempt in another thread, and releases the lock if that attempt got it."""
        with self._attempting:
            self._cancelled = True
            if self.lease:
                self.lease.release(abrupt=False)

    def next_pause(self) -> float:
        """Seconds until the next attempt. If the time is up, raises what stood in the way."""
        obstacle = self._obstacle
        now = time.monotonic()
        time_left = self._until - now
        if isinstance(obstacle, LockRow):
            if self._expiry.is_confirming(obstacle):
                # The lock is probably free. Even a caller that does not wait stays to make sure,
                # or a lock whose holder has died would never be taken by such callers.
                time_left = FOREVER
            elif self._until == FOREVER and self._held_by_caller(obstacle):
                raise self._refusal(obstacle, WAITS_FOR_ITSELF)
            elif time_left <= 0:
                note = "it was asked to give way, and has not" if self.replaced else ""
                raise self._refusal(obstacle, note)
            self._announce_wait(obstacle)
        elif obstacle and time_left <= 0:
            raise obstacle
        backoff = max((now - self._began) / 4, _SHORTEST_PAUSE)
        return min(backoff, _LONGEST_PAUSE, max(0.0, time_left))

    def _refusal(self, row: LockRow, note: str) -> LockHeld:
        held = LockHeld(self._request.name, liveness.holder_of(row), note)
        self._events.refused(held)
        return held

    def _announce_wait(self, row: LockRow) -> None:
        if not self._announced:
            self._announced = True
            held = LockHeld(self._request.name, liveness.holder_of(row), "waiting")
            self._events.in_progress(held)

    def _held_by_caller(self, row: LockRow) -> bool:
        path = liveness.path_of(self._database.dialect.run_folder(), row.holder.liveness_file)
        return self._request.blocks_thread and held_by_this_thread(path)

    def _is_free(self, row: LockRow) -> bool:
        return self._expiry.has_ended(row) or liveness.holder_is_dead(self._database, row)

    def _try(self) -> LockRow | None:
        """Returns the row of the holder that stands in the way, or None if we have the lock."""
        database = self._database
        row = database.read(lambda db: cluster_locks.find(db, database.app, self._key))
        if row is None or self._is_free(row):
            row = self._take()
        if row is None:
            return None
        if row.expires_too_late:
            database.transact(lambda db: cluster_locks.shorten_to_one_lease(db, row))
        if self._expiry.is_confirming(row):
            return row
        if self._request.replace and not self._held_by_caller(row):
            self._ask_to_give_way(row)
        return row

    def _ask_to_give_way(self, row: LockRow) -> None:
        if not row.evicted:
            self._database.transact(lambda db: cluster_locks.evict(db, row.token))
        if not self.replaced:
            patience = max(self._request.lease, LEASE) + _REPLACE_MARGIN
            self._until = max(self._until, time.monotonic() + patience)
        self.replaced = liveness.holder_of(row)

    def _take(self) -> LockRow | None:
        """Returns the holder's row if the lock turns out to be held after all."""
        database = self._database
        try:
            folder = database.dialect.run_folder()
            own_file = liveness.LivenessFile(folder)
        except OSError as error:
            raise LockError(f"{error.filename} cannot be used: {error.strerror}.") from None
        sent = lease_clock()
        holder = self._describe_this_process(own_file)

        def take(db: Session) -> TakeResult:
            leased = database.dialect.is_server
            return cluster_locks.take(
                db, database.app, self._key, holder, leased=leased, is_free=self._is_free
            )

        try:
            token, other = database.transact(take, durable=True)
        except BaseException:
            self._unconfirmed_file = own_file.name
            own_file.close(keep_file=True)
            raise
        if token is None:
            own_file.close()
            return other
        if other:
            liveness.remove(folder, other.holder.liveness_file)
            if other.holder.liveness_file != self._unconfirmed_file:
                self.previous = liveness.holder_of(other)
        self.lease = LockLease(
            database, token, holder, liveness_file=own_file, taken_at=sent, events=self._events
        )
        return None

    def _describe_this_process(self, own_file: liveness.LivenessFile) -> HolderInfo:
        request = self._request
        command = " ".join(sys.orig_argv) if request.command is None else request.command
        return HolderInfo(
            name=request.name[:_TEXT_LIMIT],
            liveness_file=own_file.name,
            host=socket.gethostname(),
            pid=os.getpid(),
            started=identity.start_time(os.getpid()),
            pid_space=identity.pid_space(),
            command=command[:_TEXT_LIMIT],
            lease=request.lease,
            renewed=time.time(),
        )
