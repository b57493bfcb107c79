"""`app.lock`: one holder at a time on all the machines that share a database."""

import asyncio
import threading
import time
from collections.abc import Iterator
from typing import Any, Protocol, Self, cast

from fusee.errors import UsageError
from fusee.locks.cluster.acquisition import Acquisition, Request
from fusee.locks.cluster.lease import LockLease
from fusee.locks.common.decorator import with_lock
from fusee.locks.common.events import Events
from fusee.locks.common.holder import Holder, title
from fusee.locks.common.waiting import LEASE, patience
from fusee.locks.local.machine_lock import Function, is_ctrl_c
from fusee.store.database import Database
from fusee.timing.durations import Duration, seconds


class HasStore(Protocol):
    @property
    def store(self) -> Database: ...


class ClusterLock:
    """A lock for `with`, `async with` or a decorator, renewed for as long as it is held.

    If it is held, `LockHeld` is raised after `wait`, a duration or True for ever. `replace` makes
    the holder lose it. A holder whose machine goes silent keeps it for one `lease`.
    """

    previous: Holder | None = None
    """The holder that died or was cut off without releasing the lock, if one did."""

    events = Events()
    command: str | None = None  # Listings show this in place of this program's command line.

    def __init__(
        self,
        app: HasStore,
        name: str,
        wait: bool | Duration = 0,
        replace: bool = False,
        *,
        lease: Duration = LEASE,
    ) -> None:
        if not isinstance(name, str):
            raise UsageError(f'A lock\'s name is text, not {name!r}. Write app.lock("import").')
        self.name = name
        self._app = app
        self._wait = patience(wait)
        self._replace = replace
        self._lease_seconds = seconds(lease, "lease")
        if self._lease_seconds < 2:
            raise UsageError(f"lease is {lease!r}; give at least 2s.")
        # Threads may share this object, and a second gets in if the first has lost the lock. The
        # oldest lease then answers for both, so that the first never sees the second's token.
        self._held: list[LockLease] = []
        self._last: LockLease | None = None
        self._lost_at_release = False

    @property
    def token(self) -> int:
        """Higher than that of every earlier holder."""
        return self._current_lease().token

    @property
    def lost(self) -> bool:
        """True once it was replaced or could not be renewed: stop, for another may soon start."""
        return self._current_lease().lost if self._held else self._lost_at_release

    def _current_lease(self) -> LockLease:
        # Another thread may release the lock between a test of the list and a read from it.
        lease = next(iter(self._held), self._last)
        if lease is None:
            raise self._not_held()
        return lease

    def _not_held(self) -> UsageError:
        return UsageError(f"{title(self.name)} is not held by this object.")

    def acquire(self, *, until: float | None = None) -> Self:
        """Takes the lock or raises `LockHeld`. `until`, a monotonic time, overrides `wait`."""
        acquisition = self._begin(until, blocks_thread=True)
        for pause in self._pauses(acquisition):
            time.sleep(pause)
            acquisition.attempt()
        return self

    async def __aenter__(self) -> Self:
        acquisition = self._begin(until=None, blocks_thread=False)
        for pause in self._pauses(acquisition):
            await asyncio.sleep(pause)
            try:
                await asyncio.to_thread(acquisition.attempt)
            except asyncio.CancelledError:
                # The attempt goes on in its thread, and may still get the lock.
                threading.Thread(target=acquisition.cancel).start()
                raise
        return self

    def _begin(self, until: float | None, *, blocks_thread: bool) -> Acquisition:
        request = Request(
            name=self.name,
            lease=self._lease_seconds,
            replace=self._replace,
            until=time.monotonic() + self._wait if until is None else until,
            command=self.command,
            blocks_thread=blocks_thread,
        )
        return Acquisition(self._app.store, request, self.events)

    def _pauses(self, acquisition: Acquisition) -> Iterator[float]:
        """Yields the pause before each attempt. After one that succeeds, it keeps the lease."""
        yield 0.0
        while acquisition.lease is None:
            yield acquisition.next_pause()
        self._held.append(acquisition.lease)
        self._last = acquisition.lease
        self.previous = acquisition.previous
        acquisition.lease.start_renewing()
        if acquisition.replaced:
            self.events.replaced(self.name, acquisition.replaced)
        elif acquisition.previous:
            self.events.died(self.name, acquisition.previous)
        self.events.acquired(self.name)

    def release(self, abrupt: bool = False) -> None:
        """Frees the lock. After `abrupt`, the next holder is told that this one died."""
        try:
            lease = self._held.pop(0)
        except IndexError:
            raise self._not_held() from None
        self._lost_at_release = lease.lost
        if not lease.inherited:
            lease.release(abrupt=abrupt)
            self.events.released(self.name)

    __enter__ = acquire

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.release(abrupt=error is not None and is_ctrl_c(error))

    async def __aexit__(self, kind: object, error: Any, traceback: object) -> None:
        await asyncio.shield(asyncio.to_thread(self.__exit__, kind, error, traceback))

    def __call__(self, function: Function) -> Function:
        return cast(Function, with_lock(self, function))
