"""A worker's link to its node: reports for the supervisor, deadlines for the keeper."""

import contextlib
import os
import threading
from collections.abc import Callable

from msgspec.json import encode

from fusee.errors import UsageError
from fusee.model.messages import Ended, Order, Report, Returned, SliceOver
from fusee.model.raises import Terminated
from fusee.system.ipc.channel import Channel
from fusee.system.ipc.pipes import PipeWriter
from fusee.system.processes import ledger


class Link:
    """Enough for a job that runs in its caller's own process."""

    def __init__(self, report: Callable[[Report], None]) -> None:
        self.report = report
        self.slot = ledger.private_slot()
        self.keeper = ledger.private_slot()
        self.marker = ""
        self.terminating = False

    def ring(self) -> None:
        """Has the supervisor read the reports now."""

    def clock(self) -> float:
        return ledger.job_clock(self.keeper)


class NodeLink(Link):
    """Reports go down a pipe that nobody watches, so writing one wakes no other process."""

    def __init__(
        self, channel: Channel[Order], pipe: int, path: str, slot: int, marker: str
    ) -> None:
        super().__init__(self._write)
        try:
            book = ledger.Ledger(path)
        except FileNotFoundError:  # as when it is born just as another node buries its own
            raise UsageError(
                f"A worker did not start, since {path} is gone. Its node has died, or the file was "
                "deleted; if that node still runs, restart it."
            ) from None
        self.slot, self.keeper = book.slot(slot), book.keeper
        self.marker = marker
        self.channel = channel
        self._pipe = PipeWriter(pipe, self.ring)
        self._lock = threading.RLock()
        self._writer = 0
        self._interrupt = False
        self._detached = False

    def _write(self, report: Report) -> None:
        data = encode(report) + b"\n"
        with self._lock:
            self._writer = threading.get_ident()
            self._pipe.write(data)
            self._writer = 0
            if self._interrupt:
                self._interrupt = False
                raise Terminated

    def interrupt(self) -> None:
        """Raises in the main thread, though never in the middle of a report."""
        if self._writer != threading.get_ident():
            raise Terminated
        self._interrupt = True

    def ring(self) -> None:
        with contextlib.suppress(OSError):
            self.channel.socket.send(b".")

    def detach(self) -> None:
        """In a process that a job forked: it may print, but never report or take a job."""

        def refuse(report: Report) -> None:
            if isinstance(report, int | Returned | Ended | SliceOver):
                os._exit(0)

        if not self._detached:
            self._detached = True
            self.report = refuse
            self.slot = ledger.private_slot()
            self.channel.close()
            self._pipe.close()
