"""`fusee.lock`: one holder at a time on this machine."""

from __future__ import annotations

import os
import sys
import time
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from fusee.errors import UsageError
from fusee.locks.local.events import Events
from fusee.locks.local.hold import Hold
from fusee.locks.local.holder import Holder, LockHeld, title
from fusee.locks.local.named import NamedFile
from fusee.locks.local.paths import PathFile
from fusee.locks.local.waiting import GRACE, patience

if TYPE_CHECKING:
    from collections.abc import Callable

    from fusee.locks.local.claim import Claim
    from fusee.timing.durations import Duration

Function = TypeVar("Function", bound="Callable[..., Any]")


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
    command: str | None = None  # what the holder is shown to run, if not this program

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
        self._held: list[tuple[NamedFile | PathFile, Hold]] = []

    def acquire(self, *, until: float | None = None) -> Self:
        """Takes the lock or raises `LockHeld`. `until`, a monotonic time, overrides `wait`."""
        file = self._file()
        if hold := file.take(False):
            return self._keep(file, hold, False)
        claim = self._claim(file, until)
        try:
            while self._replace and not hold and claim.end_holder(self.grace):
                hold = file.take(False)
            return self._keep(file, hold or claim.wait(), claim.replaced)
        except LockHeld as held:
            self.events.refused(held)
            raise

    async def __aenter__(self) -> Self:
        import asyncio

        file = self._file()
        if hold := file.take(False):
            return self._keep(file, hold, False)
        claim = self._claim(file, None)
        try:
            while self._replace and not hold:
                if not await asyncio.to_thread(claim.end_holder, self.grace):
                    break
                hold = file.take(False)
            return self._keep(file, hold or await claim.await_turn(), claim.replaced)
        except LockHeld as held:
            self.events.refused(held)
            raise

    def release(self, abrupt: bool = False) -> None:
        """Frees the lock. After `abrupt`, the next holder is told that this one died."""
        try:
            file, hold = self._held.pop()
        except IndexError:
            raise UsageError(f"{title(os.fspath(self.name))} is not held by this object.") from None
        if hold.fd < 0:
            return  # a forked child, which never had it
        if abrupt:
            if hold.note:
                hold.note.close()
            hold.close()
        else:
            file.give_back(hold)
            self.events.released(file.name)

    __enter__ = acquire

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.release(error is not None and is_ctrl_c(error))

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def __call__(self, function: Function) -> Function:
        from fusee.locks.local.decorate import holding

        return cast(Function, holding(self, function))

    def _file(self) -> NamedFile | PathFile:
        if isinstance(self.name, str):
            return NamedFile(self.name, self._shared, self.command)
        return PathFile(os.fspath(self.name), self._shared, self.command)

    def _claim(self, file: NamedFile | PathFile, until: float | None) -> Claim:
        from fusee.locks.local.claim import Claim

        return Claim(file, self.events, time.monotonic() + self._wait if until is None else until)

    def _keep(self, file: NamedFile | PathFile, hold: Hold, replaced: bool) -> Self:
        self._held.append((file, hold))
        self.previous = hold.previous
        if hold.previous and not replaced:
            self.events.died(file.name, hold.previous)
        self.events.acquired(file.name)
        return self


def is_ctrl_c(error: BaseException) -> bool:
    if isinstance(error, KeyboardInterrupt):
        return True
    if "asyncio" not in sys.modules or isinstance(error, Exception):
        return False
    # asyncio.run turns Ctrl-C into a cancellation, and only its signal handler remembers why.
    import signal

    handler = getattr(signal.getsignal(signal.SIGINT), "func", None)
    return bool(getattr(getattr(handler, "__self__", None), "_interrupt_count", 0))
