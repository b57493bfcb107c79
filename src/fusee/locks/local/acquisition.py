"""Gets a lock that someone else has: by waiting, by ending the holder, or not at all."""

from __future__ import annotations

import time

from fusee.locks.common.events import Events
from fusee.locks.common.holder import WAITS_FOR_ITSELF, Holder, LockHeld
from fusee.locks.common.waiting import FOREVER, POLL, pause
from fusee.locks.local.files import owners
from fusee.locks.local.files.named import NamedFile
from fusee.locks.local.files.open_file import OpenLockFile, held_by_this_thread
from fusee.locks.local.files.paths import PathFile
from fusee.locks.local.files.two_folders import TwoFiles
from fusee.system.files import lockfolder

Target = NamedFile | PathFile | TwoFiles

_CANNOT_END = "it cannot be replaced: only its own user or root can, from another process"
_LAST_TRIES = 3


class Acquisition:
    """It is made only after a first try has failed, which keeps a free lock cheap."""

    def __init__(self, target: Target, events: Events, deadline: float) -> None:
        self._target = target
        self._events = events
        self._deadline = deadline
        self._note = ""  # `LockHeld` adds this to its message.
        self.replaced = False

    def wait(self) -> OpenLockFile:
        if self._deadline == FOREVER and held_by_this_thread(self._target.path):
            self._note = WAITS_FOR_ITSELF
            return self._try_last_time()
        self._announce_wait()
        block = self._deadline == FOREVER and lockfolder.WAIT_IS_INTERRUPTIBLE
        while seconds := pause(self._deadline):
            if not block:
                time.sleep(seconds)
            if file := self._target.acquire(block=block):
                return file
        return self._try_last_time()

    async def wait_async(self) -> OpenLockFile:
        """Nothing is held across an await, so a task that is cancelled leaves nothing behind."""
        import asyncio

        self._announce_wait()
        while seconds := pause(self._deadline):
            await asyncio.sleep(seconds)
            if file := self._target.acquire(block=False):
                return file
        return self._try_last_time()

    def end_holder(self, grace: float) -> bool:
        """Returns whether a holder was ended. Raises `LockHeld` if part of its tree lives on."""
        from fusee.locks.local import replace

        holder = self._holder()
        record = self._target.record()
        processes = replace.find_holders(self._target.path, record)
        if not processes:
            self._note = _CANNOT_END
            return False
        if not replace.terminate_holders(processes, record, grace):
            raise LockHeld(self._target.name, holder, "some of its processes could not be ended")
        self.replaced = True
        self._note = ""
        self._events.replaced(self._target.name, holder)
        return True

    def _announce_wait(self) -> None:
        if self._events.verbose() and pause(self._deadline):
            self._events.in_progress(LockHeld(self._target.name, self._holder(), "waiting"))

    def _try_last_time(self) -> OpenLockFile:
        """Gets the lock after all, or raises `LockHeld` with what is known of the holder."""
        # If no holder is found, it may be just arriving or leaving, or only removing the file.
        for _ in range(_LAST_TRIES):
            holder = self._holder()
            if file := self._target.acquire(block=False):
                return file
            if holder:
                raise LockHeld(self._target.name, holder, self._note)
            time.sleep(POLL)
        # The kernel hides the processes of another container, so there only the record can tell.
        record = self._target.record()
        holder = record.holder() if record and record.is_foreign() else None
        raise LockHeld(self._target.name, holder, self._note)

    def _holder(self) -> Holder | None:
        return owners.describe(self._target.path, self._target.record())
