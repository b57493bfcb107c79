"""A restart: a node starts its successor, hands over to it, and then only finishes its jobs.

1. The old node starts the new one with its own command line, folder and environment, and goes on
   serving. The new one is no child of it, so that under systemd it is systemd's.
2. The new node joins the database as any further node would, and sends a `StartReport`. If it fails
   instead, nothing has changed. While both serve, the database keeps them from doubling any work.
3. The old node ends its companions, tells systemd the new main process, unlocks the PID file, and
   sends a `Handover` down the new node's standard input. Then it retires.
4. The new node locks the PID file, starts its companions and begins to talk to systemd.

The two may be different releases of Fusee, so these messages only ever gain optional fields.
"""

import contextlib
import os
import subprocess
import threading
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from fusee.daemon import detach
from fusee.daemon.detach import Invocation, StartReport
from fusee.node import journal
from fusee.node.code import LoadResult
from fusee.system import sd_notify
from fusee.system.clock import ticks
from fusee.system.processes import background, identity, signals
from fusee.system.processes.identity import ProcessId

_VARIABLE = "FUSEE_REPLACES"  # It has the path of the old node's PID file.


class Handover(msgspec.Struct):
    is_cancelled: bool = False  # The new node is not wanted after all.
    predecessor: ProcessId | None = None
    retiring: list[ProcessId] = []  # These earlier nodes are still finishing their jobs.


class Origin(NamedTuple):
    """How this node was started, and so how its successor is."""

    invocation: Invocation
    folder: str  # It is kept by the name that led there, which a deploy may point elsewhere.
    environment: dict[str, str]  # It has nothing from an env file, which may have changed since.
    is_detached: bool

    @property
    def obstacle(self) -> str | None:
        """Why the node cannot be restarted, if it cannot."""
        if self.is_detached or (sd_notify.is_supervised() and os.getpid() != 1):
            return None
        return (
            "it is neither detached nor a systemd service, so whoever started it would lose track "
            "of the new process"
        )


class Successor:
    """The old node's end of a restart."""

    def __init__(
        self, origin: Origin, pidfile: str, console: int, wake: Callable[[], None]
    ) -> None:
        """`console` is the descriptor by which a service reaches systemd's journal."""
        invocation, folder = origin.invocation, origin.folder
        self.report: StartReport | None = None
        self.is_answered = False
        # systemd's watchdog is meant for whichever process is the main one.
        env = {name: text for name, text in origin.environment.items() if name != "WATCHDOG_PID"}
        env |= {
            _VARIABLE: pidfile,
            "PWD": folder,
            **(detach.DETACHED if origin.is_detached else {}),
        }
        stderr = subprocess.STDOUT if origin.is_detached else console
        self._process = background.start(invocation.argv, env, folder=folder, stderr=stderr)
        self._has_sent_order = threading.Event()
        threading.Thread(target=self._wait, args=(invocation.order, wake), daemon=True).start()

    def _wait(self, order: bytes, wake: Callable[[], None]) -> None:
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(OSError):
            self._process.stdin.write(order)
            self._process.stdin.flush()
        self._has_sent_order.set()
        with self._process.stdout:
            report = detach.read_report(self._process)
        self._process.poll()  # This leaves no zombie of the launcher.
        self.report = report
        wake()

    def answer(self, handover: Handover) -> None:
        assert self._process.stdin
        if not self.is_answered and (self.report or self._has_sent_order.is_set()):
            self.is_answered = True
            with contextlib.suppress(OSError), self._process.stdin:
                self._process.stdin.write(msgspec.json.encode(handover))


class Predecessor:
    """The new node's end of a restart."""

    def __init__(self, on_handover: Callable[[Handover], None], *, is_detached: bool) -> None:
        self.pidfile = os.environ.pop(_VARIABLE)
        self._reports = os.dup(background.STDOUT)
        if not is_detached:  # All else that it prints belongs in systemd's journal.
            background.send_stdout_to_stderr()
        # A thread that waits in `sys.stdin` would hold its lock when the interpreter exits.
        answers = os.dup(background.STDIN)
        background.silence(background.STDIN)
        threading.Thread(target=self._wait, args=(answers, on_handover), daemon=True).start()

    @staticmethod
    def exists() -> bool:
        return _VARIABLE in os.environ

    def _wait(self, answers: int, on_handover: Callable[[Handover], None]) -> None:
        with open(answers, "rb", buffering=0) as pipe:
            data = pipe.read()
        # With no word at all the old node has died, and this one is needed all the more.
        on_handover(msgspec.json.decode(data or b"{}", type=Handover))

    def tell(self, report: StartReport) -> None:
        """Only the first report counts."""
        if self._reports >= 0:
            with contextlib.suppress(OSError), open(self._reports, "w", encoding="utf-8") as pipe:
                print(report.encode(), file=pipe)
            self._reports = -1


class Restarts:
    """Starts a successor for each request, one at a time, until one is ready."""

    def __init__(self, start: Callable[[], Successor], retiring: "RetiringNodes") -> None:
        self._start = start
        self._retiring = retiring
        self._is_requested = False
        self._successor: Successor | None = None
        self._began = 0
        self.last_failure = LoadResult(began=0, error=None)

    def request(self) -> None:
        self._is_requested = True

    @property
    def is_under_way(self) -> bool:
        return self._successor is not None

    def check(self, *, stopping: bool) -> Successor | None:
        """Returns a successor that is ready, and waits for its `Handover`."""
        if successor := self._successor:
            if stopping or self._is_requested:  # A later request may be for later code.
                successor.answer(Handover(is_cancelled=True))
            if not (report := successor.report):
                return None
            if not (report.failed or successor.is_answered):
                return successor
            self._conclude(successor, report)
        if self._is_requested and not stopping:
            self._is_requested, self._began = False, ticks()
            journal.say("restarting: a new node is starting", event="restarting")
            try:
                self._successor = self._start()
            except OSError as error:
                self._fail(f"No process could be started: {error}.")
        return None

    def hand_over(self, successor: Successor, retiring: list[ProcessId]) -> None:
        successor.answer(Handover(predecessor=ProcessId.own(), retiring=retiring))
        self._successor = None

    def _conclude(self, successor: Successor, report: StartReport) -> None:
        self._successor = None
        if report.process:  # It was ready before it heard that it is not wanted, and may have jobs.
            self._retiring.add([report.process])
        elif not successor.is_answered:
            successor.answer(Handover(is_cancelled=True))
            self._fail("\n".join(report.lines))

    def _fail(self, error: str) -> None:
        self.last_failure = LoadResult(self._began, error)
        journal.warn(f"the new node could not start, and this one stays in charge: {error}")


class RetiringNodes:
    """Those that this node has replaced. A request to stop is meant for them too."""

    def __init__(self) -> None:
        self._requests_sent: dict[ProcessId, int] = {}

    def add(self, processes: list[ProcessId]) -> None:
        self._requests_sent |= dict.fromkeys(processes, 0)

    def clear(self) -> None:
        self._requests_sent.clear()

    def check(self, stop_requests: int) -> list[ProcessId]:
        """Passes the requests on, and returns the nodes that are still there."""
        for process, sent in list(self._requests_sent.items()):
            found = identity.find(process.pid)
            if not found or found.started != process.started:
                del self._requests_sent[process]
            elif sent < stop_requests:
                self._requests_sent[process] += 1
                with contextlib.suppress(OSError):
                    signals.send(found, "SIGTERM")
        return list(self._requests_sent)
