"""`fusee.lock`: one holder at a time on this machine."""

from __future__ import annotations

import os
import sys
import time
from _thread import get_ident
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from fusee.errors import UsageError
from fusee.locks.common.events import Events
from fusee.locks.common.holder import Holder, LockHeld, title
from fusee.locks.common.waiting import GRACE, patience
from fusee.locks.local.files.named import NamedFile, folders
from fusee.locks.local.files.open_file import OpenLockFile
from fusee.locks.local.files.paths import PathFile

if TYPE_CHECKING:
    from fusee.locks.local.acquisition import Acquisition, Target
    from fusee.timing.durations import Duration

# The bound is not quoted, since compiling a quoted type adds a millisecond to the start.
Function = TypeVar("Function", bound=Callable[..., Any])


class lock:
    """A lock for `with`, `async with` or a decorator. It is freed when its holder dies.

    `name` is any text, the same lock for every user of the machine, or a `Path` to lock as
    flock(1) does. If the lock is held, `LockHeld` is raised after `wait`, a duration or True for
    ever. `replace` ends the holder first. Any number of `shared` holders exclude only the others.

    Threads and tasks exclude each other as processes do, and may use one object together.
    """

    previous: Holder | None = None
    """The holder that died without releasing the lock, if one did."""

    events = Events()
    grace = GRACE
    command: str | None = None  # Listings show this in place of this program's command line.

    def __init__(
        self,
        name: str | os.PathLike[str],
        wait: bool | Duration = 0,
        replace: bool = False,
        *,
        shared: bool = False,
    ) -> None:
        if not isinstance(name, str) and not isinstance(name, os.PathLike):
            raise UsageError(
                f'A lock\'s name is text or a Path, not {name!r}. Write fusee.lock("import").'
            )
        self.name = name
        self._wait = 0.0 if wait == 0 else patience(wait)
        self._replace = replace
        self._shared = shared
        self._held: list[tuple[Target, OpenLockFile]] = []

    def acquire(self, *, until: float | None = None) -> Self:
        """Takes the lock or raises `LockHeld`. `until`, a monotonic time, overrides `wait`."""
        target = self._target()
        file = target.acquire(block=False)
        if file:
            return self._keep(target, file, replaced=False)
        acquisition = self._acquisition(target, until)
        try:
            while self._replace and not file and acquisition.end_holder(self.grace):
                file = target.acquire(block=False)
            if not file:
                file = acquisition.wait()
        except LockHeld as held:
            self.events.refused(held)
            raise
        return self._keep(target, file, replaced=acquisition.replaced)

    async def __aenter__(self) -> Self:
        import asyncio

        target = self._target()
        file = target.acquire(block=False)
        if file:
            return self._keep(target, file, replaced=False)
        acquisition = self._acquisition(target, until=None)
        try:
            while self._replace and not file:
                if not await asyncio.to_thread(acquisition.end_holder, self.grace):
                    break
                file = target.acquire(block=False)
            if not file:
                file = await acquisition.wait_async()
        except LockHeld as held:
            self.events.refused(held)
            raise
        return self._keep(target, file, replaced=acquisition.replaced)

    def release(self, abrupt: bool = False) -> None:
        """Frees the lock. After `abrupt`, the next holder is told that this one died."""
        try:
            target, file = self._pop_own_hold() if self._shared else self._held.pop()
        except IndexError:
            raise UsageError(f"{title(os.fspath(self.name))} is not held by this object.") from None
        if file.is_closed:
            return  # This is a forked child, which never had the lock.
        if abrupt:
            # Closing without `release` leaves the record as a death would.
            if file.sidecar:
                file.sidecar.close()
            file.close()
        else:
            target.release(file)
            self.events.released(target.name)

    def _pop_own_hold(self) -> tuple[Target, OpenLockFile]:
        """A thread that times out loses the files that it has opened, so no other may need one."""
        for target, file in reversed(self._held.copy()):
            if file.thread == get_ident():
                self._held.remove((target, file))
                return target, file
        return self._held.pop()

    __enter__ = acquire

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.release(abrupt=error is not None and is_ctrl_c(error))

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def __call__(self, function: Function) -> Function:
        from fusee.locks.common.decorator import with_lock

        return cast(Function, with_lock(self, function))

    def _target(self) -> Target:
        if not isinstance(self.name, str):
            return PathFile(os.fspath(self.name), shared=self._shared, command=self.command)
        places = folders()
        first = NamedFile(self.name, places[0], shared=self._shared, command=self.command)
        if len(places) == 1:
            return first
        from fusee.locks.local.files.two_folders import TwoFiles

        second = NamedFile(self.name, places[1], shared=self._shared, command=self.command)
        return TwoFiles(first, second)

    def _acquisition(self, target: Target, until: float | None) -> Acquisition:
        from fusee.locks.local.acquisition import Acquisition

        deadline = time.monotonic() + self._wait if until is None else until
        return Acquisition(target, self.events, deadline)

    def _keep(self, target: Target, file: OpenLockFile, *, replaced: bool) -> Self:
        self._held.append((target, file))
        self.previous = file.previous
        if file.previous and not replaced:
            self.events.died(target.name, file.previous)
        self.events.acquired(target.name)
        return self


def is_ctrl_c(error: BaseException) -> bool:
    if isinstance(error, KeyboardInterrupt):
        return True
    if "asyncio" not in sys.modules or isinstance(error, Exception):
        return False
    import signal

    # `asyncio.run` turns Ctrl-C into a cancellation, and only its runner remembers why. The SIGINT
    # handler that it installs is a `functools.partial` of one of the runner's methods.
    method = getattr(signal.getsignal(signal.SIGINT), "func", None)
    runner = getattr(method, "__self__", None)
    return bool(getattr(runner, "_interrupt_count", 0))
