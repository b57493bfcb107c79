"""One holding of a cluster lock: its renewal, and its end if that fails."""

import contextlib
import threading

from fusee.errors import DatabaseError
from fusee.locks.local.events import Events
from fusee.locks.local.holder import title
from fusee.locks.local.waiting import FOREVER
from fusee.locks.local.witness import Witness
from fusee.node.cluster.membership import SAFE_PART
from fusee.store import cluster_locks
from fusee.store.change import Change
from fusee.store.database import Database
from fusee.store.jobs import archive, control
from fusee.system.clock import lease_clock
from fusee.system.processes import ledger, threads
from fusee.worker.context import own_slot, running

_in_jobs: set["Tenure"] = set()  # a worker has one deadline for all of its locks
_guard = threading.Lock()


class Tenure:
    """On SQLite the kernel tells who is alive, so there is no lease until someone evicts it."""

    def __init__(
        self,
        database: Database,
        name: str,
        token: int,
        witness: Witness,
        lease: float,
        sent: float,
        events: Events,
    ) -> None:
        """`sent` is when the transaction that took the lock began, on the lease clock."""
        self.token = token
        self.witness = witness
        self._events = events
        self.ends = sent + lease * SAFE_PART if database.dialect.is_server else FOREVER
        self._database, self._name, self._lease = database, name, lease
        self._ousted = False
        self._over = threading.Event()
        job = running()
        self._slot = own_slot(job) if job else None
        self._job = None if self._slot is None else job

    @property
    def inherited(self) -> bool:
        return self.witness.hold.fd < 0 and not self._over.is_set()

    @property
    def lost(self) -> bool:
        self._ousted = self._ousted or lease_clock() >= self.ends  # a late renewal cannot undo it
        return self._ousted

    def begin(self) -> None:
        self._tell_keeper()
        threads.start_quiet(self._keep, "fusee-lock")

    def end(self, abrupt: bool) -> None:
        self._over.set()
        self._tell_keeper()
        free = cluster_locks.abandon if abrupt else cluster_locks.remove
        freed = False
        try:
            self._database.transact(lambda db: free(db, self.token))
            freed = True
        except DatabaseError as error:
            self._events.warn(f"{title(self._name)} will be free when its lease ends: {error}")
        finally:
            self.witness.close(remove=freed)

    def _keep(self) -> None:
        pause = every = min(self._lease / 5, 1.0)
        while not self._over.wait(pause) and not self.lost:
            try:
                self._renew()
                pause = every
            except DatabaseError:
                pause = every / 4
            self._tell_keeper()
        if not self._over.is_set():
            self._events.warn(f"{title(self._name)} is lost: it was replaced, or not renewed")

    def _renew(self) -> None:
        database, token, sent = self._database, self.token, lease_clock()
        evicted = database.read(lambda db: cluster_locks.is_evicted(db, token))
        if evicted is False and not database.dialect.is_server:
            return
        # An evicted holder renews one last time, and so has a whole lease in which to stop.
        if not database.transact(lambda db: cluster_locks.renew(db, token, self._lease), True):
            self.ends = sent
        elif not self.lost:
            self.ends = sent + self._lease * SAFE_PART
        if evicted:
            self._ousted = True
            if self._job and not self._over.is_set():
                with contextlib.suppress(DatabaseError):
                    database.change(self._cancel_job)

    def _cancel_job(self, change: Change) -> None:
        """A job that was merely interrupted would run again, and might replace its replacer."""
        job = self._job
        if job and any(row.task == job.task for row in archive.lock(change, [job.id])):
            control.cancel(change, [job.id], f"replaced as the holder of {title(self._name)}")

    def _tell_keeper(self) -> None:
        if self._slot is not None:
            with _guard:
                (_in_jobs.discard if self._over.is_set() else _in_jobs.add)(self)
                soonest = min((tenure.ends for tenure in _in_jobs), default=FOREVER)
                self._slot[ledger.LOCK_ENDS] = 0 if soonest == FOREVER else soonest
