"""One holding of a cluster lock: its renewal, and its end if that fails."""

import contextlib
import threading
import time

from fusee.errors import DatabaseError
from fusee.locks.cluster.expiry import renewal_interval
from fusee.locks.cluster.liveness import LivenessFile
from fusee.locks.common.events import Events
from fusee.locks.common.holder import title
from fusee.locks.common.waiting import FOREVER
from fusee.model.nodes.leases import SAFE_PART
from fusee.store import cluster_locks
from fusee.store.cluster_locks import HolderInfo
from fusee.store.database import Database
from fusee.store.jobs import control, transitions
from fusee.store.jobs.change import Change
from fusee.system.clock import lease_clock
from fusee.system.files import tickets
from fusee.system.processes import ledger, threads
from fusee.worker.context import own_slot, running

# A worker has one place in the ledger for a lock's deadline, so it reports the soonest of these.
_held_by_jobs: set["LockLease"] = set()
_held_by_jobs_lock = threading.Lock()


class LockLease:
    """Keeps a lock that has been taken, by renewing it from a thread.

    On SQLite the kernel tells who is alive. There the lock has no time limit, and the thread only
    looks whether someone has asked to replace the holder.
    """

    def __init__(
        self,
        database: Database,
        token: int,
        holder: HolderInfo,
        *,
        liveness_file: LivenessFile,
        taken_at: float,
        events: Events,
    ) -> None:
        """`taken_at` is when the transaction that took the lock began, on the lease clock."""
        self.token = token
        self.liveness_file = liveness_file
        self.safe_until = FOREVER
        if database.dialect.is_server:
            self.safe_until = taken_at + holder.lease * SAFE_PART
        self._database = database
        self._holder = holder
        self._name = holder.name
        self._events = events
        self._lost = False
        self._released = threading.Event()
        job = running()
        self._slot = own_slot(job) if job else None
        self._job = None if self._slot is None else job

    @property
    def inherited(self) -> bool:
        """Whether this is a forked child's copy of its parent's lease."""
        return self.liveness_file.is_closed and not self._released.is_set()

    @property
    def lost(self) -> bool:
        """Once it is true it stays true, even if a late renewal then succeeds."""
        if lease_clock() >= self.safe_until:
            self._lost = True
        return self._lost

    def start_renewing(self) -> None:
        self._tell_keeper()
        threads.start_without_signals(self._renew_until_released, "fusee-lock")

    def release(self, *, abrupt: bool) -> None:
        self._released.set()
        self._tell_keeper()
        free = cluster_locks.abandon if abrupt else cluster_locks.remove
        freed = False
        try:
            self._database.transact(lambda db: free(db, self.token))
            freed = True
        except DatabaseError as error:
            self._events.warn(f"{title(self._name)} will be free when its lease ends: {error}")
        finally:
            self.liveness_file.close(keep_file=not freed)

    def _renew_until_released(self) -> None:
        tickets.is_urgent.set(True)
        interval = renewal_interval(self._holder.lease)
        pause = interval
        while not self._released.wait(pause) and not self.lost:
            try:
                self._renew()
                pause = interval
            except DatabaseError:
                pause = interval / 4
            self._tell_keeper()
        if not self._released.is_set():
            self._events.warn(f"{title(self._name)} is lost: it was replaced, or not renewed")

    def _renew(self) -> None:
        database = self._database
        sent = lease_clock()
        evicted = database.read(lambda db: cluster_locks.is_evicted(db, self.token))
        if evicted is False and not database.dialect.is_server:
            return
        # An evicted holder renews one last time, and so has a whole lease in which to stop.
        holder = self._holder._replace(renewed=time.time())
        renewed = database.transact(
            lambda db: cluster_locks.renew(db, self.token, holder), durable=True
        )
        if not renewed:
            self.safe_until = sent
        elif not self.lost:
            self.safe_until = sent + holder.lease * SAFE_PART
        if evicted:
            self._lost = True
            if self._job and not self._released.is_set():
                with contextlib.suppress(DatabaseError):
                    database.change(self._cancel_job, audited=False)

    def _cancel_job(self, change: Change) -> None:
        """A job that was merely interrupted would run again, and might replace its replacer."""
        job = self._job
        if job and any(row.task == job.task for row in transitions.lock(change, [job.id])):
            control.withdraw(change, [job.id], f"replaced as the holder of {title(self._name)}")

    def _tell_keeper(self) -> None:
        """The keeper kills a job whose lock has run out, before another holder can start."""
        if self._slot is None:
            return
        with _held_by_jobs_lock:
            if self._released.is_set():
                _held_by_jobs.discard(self)
            else:
                _held_by_jobs.add(self)
            soonest = min((lease.safe_until for lease in _held_by_jobs), default=FOREVER)
            self._slot[ledger.LOCK_ENDS] = 0 if soonest == FOREVER else soonest
