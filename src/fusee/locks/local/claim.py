"""Gets a lock that someone else has: by waiting, by ending the holder, or not at all."""

from __future__ import annotations

import time

from fusee.locks.local import owners
from fusee.locks.local.events import Events
from fusee.locks.local.hold import Hold, held_by_this_thread
from fusee.locks.local.holder import Holder, LockHeld
from fusee.locks.local.named import NamedFile
from fusee.locks.local.paths import PathFile
from fusee.locks.local.waiting import FOREVER, POLL, pause
from fusee.system.files import lockfolder

_CANNOT_END = "it cannot be replaced: only its own user or root can, from another process"


class Claim:
    """Starts after a first try has failed."""

    def __init__(self, file: NamedFile | PathFile, events: Events, deadline: float) -> None:
        self._file = file
        self._events = events
        self._deadline = deadline
        self._note = ""
        self.replaced = False

    def wait(self) -> Hold:
        if self._deadline == FOREVER and held_by_this_thread(self._file.path):
            self._note = "this thread holds it, and would wait for itself for ever"
            return self._give_up()
        self._announce()
        block = self._deadline == FOREVER and lockfolder.WAIT_IS_INTERRUPTIBLE
        while seconds := pause(self._deadline):
            if not block:
                time.sleep(seconds)
            if hold := self._file.take(block):
                return hold
        return self._give_up()

    async def await_turn(self) -> Hold:
        """As `wait`. Nothing is held across an await, so a cancelled task leaves nothing."""
        import asyncio

        self._announce()
        while seconds := pause(self._deadline):
            await asyncio.sleep(seconds)
            if hold := self._file.take(block=False):
                return hold
        return self._give_up()

    def end_holder(self, grace: float) -> bool:
        """Says whether a holder was found. Raises if part of its tree lives on."""
        from fusee.locks.local.replace import end_holder

        holder = self._holder()
        ended = end_holder(self._file.path, self._file.record(), grace)
        if ended is None:
            raise LockHeld(self._file.name, holder, "some of its processes could not be ended")
        if ended:
            self.replaced = True
            self._events.replaced(self._file.name, holder)
        self._note = "" if ended else _CANNOT_END
        return bool(ended)

    def _announce(self) -> None:
        if self._events.verbose() and pause(self._deadline):
            self._events.in_progress(LockHeld(self._file.name, self._holder(), "waiting"))

    def _give_up(self) -> Hold:
        # The holder may be just arriving or leaving, or only be there to remove the file.
        for _ in range(3):
            holder = self._holder()
            if hold := self._file.take(block=False):
                return hold
            if holder:
                break
            time.sleep(POLL)
        else:
            record = self._file.record()
            if record and record.is_foreign():  # the kernel hides another container's processes
                holder = record.holder()
        raise LockHeld(self._file.name, holder, self._note)

    def _holder(self) -> Holder | None:
        return owners.describe(self._file.path, self._file.record())
