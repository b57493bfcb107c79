"""A worker's link to its node: reports for the supervisor, deadlines for the keeper."""

import contextlib
import os
import threading
import time
from collections.abc import Callable
from typing import Any

from msgspec.json import encode

from fusee.errors import UsageError
from fusee.model.jobs.raises import Terminated
from fusee.model.nodes.messages import Ended, Order, Report, Returned, SliceOver
from fusee.system.ipc.channel import Channel
from fusee.system.ipc.pipes import PipeWriter, peeker
from fusee.system.processes import ledger, threads

_OUTPUT_PATIENCE = 10.0  # seconds; a daemon that a job has left may never pause
_OUTPUT_POLL = 0.0002


class Link:
    """The link of a job that runs in its caller's own process, where there is no keeper."""

    is_in_drain = True

    def __init__(self, report: Callable[[Report], None]) -> None:
        self.report = report
        self.slot = ledger.private_slot()
        self.keeper = ledger.private_slot()
        self.marker = ""
        self.ledger = ""  # its path
        self.app = ""  # its name
        self.requester: Any = None  # It has the node store a job's steps.
        self.terminating = False
        self.has_unread_output: Callable[[], object] = bool  # It is for the main thread alone.

    def ring(self) -> None:
        """Wakes the supervisor, so that it reads the reports now."""

    def interrupt(self) -> None:
        """Raises `Terminated` from a signal handler."""
        raise Terminated

    def interrupt_thread(self, thread: int) -> None:
        threads.raise_in(thread, Terminated)

    def wait_until_output_is_read(self, patience: float = _OUTPUT_PATIENCE) -> None:
        """What was written to descriptors 1 and 2 goes to the job that runs when it is read."""

    def clock(self) -> float:
        return ledger.job_clock(self.keeper)


class NodeLink(Link):
    """Reports go down a pipe that nobody watches, so writing one wakes no other process."""

    is_in_drain = False

    def __init__(
        self, channel: Channel[Order], pipe: int, path: str, slot: int, marker: str
    ) -> None:
        super().__init__(self._write)
        try:
            node_ledger = ledger.Ledger(path)
        except FileNotFoundError:  # Another node may be cleaning up after this worker's dead node.
            raise UsageError(
                f"A worker did not start, since {path} is gone. Its node has died, or the file was "
                "deleted; if that node still runs, restart it."
            ) from None
        self.slot = node_ledger.slot(slot)
        self.keeper = node_ledger.keeper
        self.marker = marker
        self.ledger = path
        self.channel = channel
        self._pipe = PipeWriter(pipe, self.ring)
        self._lock = threading.RLock()
        self._peek_lock = threading.RLock()
        self._has_unread_output = self.has_unread_output
        self._writing_thread = 0
        self._interrupt_pending = False
        self._detached = False

    def _write(self, report: Report) -> None:
        data = encode(report) + b"\n"
        with self._lock:
            self._writing_thread = threading.get_ident()
            self._pipe.write(data)
            self._writing_thread = 0
            if self._interrupt_pending:
                self._interrupt_pending = False
                raise Terminated

    def interrupt(self) -> None:
        """If a report is half written, the exception waits until it is whole."""
        if self._writing_thread != threading.get_ident():
            raise Terminated
        self._interrupt_pending = True

    def interrupt_thread(self, thread: int) -> None:
        with self._lock:  # So the exception cannot come in the middle of a report.
            super().interrupt_thread(thread)

    def watch_output(self, reader: int) -> None:
        self.has_unread_output = peeker(reader)
        self._has_unread_output = peeker(reader)

    def wait_until_output_is_read(self, patience: float = _OUTPUT_PATIENCE) -> None:
        give_up_at = time.monotonic() + patience
        with self._peek_lock:
            while self._has_unread_output() and time.monotonic() < give_up_at:
                time.sleep(_OUTPUT_POLL)

    def ring(self) -> None:
        with contextlib.suppress(OSError):
            self.channel.socket.send(b".")

    def detach(self) -> None:
        """Call it in a process that a job forked. That may print, but not report or take jobs."""

        def refuse(report: Report) -> None:
            # Such a report means that the child has returned from the job into the worker's loop.
            if isinstance(report, int | Returned | Ended | SliceOver):
                os._exit(0)

        if not self._detached:
            self._detached = True
            self.report = refuse
            self._peek_lock = threading.RLock()  # Another thread may have held it at the fork.
            self.requester = None
            self.slot = ledger.private_slot()
            self.channel.close()
            self._pipe.close()
