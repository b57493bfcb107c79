"""Companions are programs that run beside a node, such as the dashboard. None outlives it."""

import contextlib
import logging
import os
import subprocess
import time

from fusee.node import journal
from fusee.system import sd_notify
from fusee.system.ipc.pipes import PipeReader
from fusee.system.ipc.poller import Poller
from fusee.system.processes import identity, spawn, termination
from fusee.system.processes.tree import Tree

_GRACE = 3.0
_LONGEST_LINE = 1 << 16

# A detached start shows a companion's first lines, since they hold the dashboard's link. It waits
# for them until the companion has been silent for a moment, but no longer than the timeout.
_FIRST_LINES = 20
_FIRST_LINES_SILENCE = 0.1
_FIRST_LINES_TIMEOUT = 10.0

# The wait before a restart doubles with each failure, until the companion has run for a while.
_FIRST_BACKOFF = 0.25
_LONGEST_BACKOFF = 30.0
_STABLE_AFTER = 30.0


class Companion:
    def __init__(self, argv: list[str], poller: Poller) -> None:
        self.first_lines: list[str] = []
        self._argv = argv
        self._poller = poller
        self._process: subprocess.Popen[bytes] | None = None
        self._next_start = 0.0
        self._started_at = 0.0
        self._failures = 0
        self._partial_line = b""
        self._last_line_at = 0.0

    @property
    def first_lines_are_complete(self) -> bool:
        """It is also true if they are no longer worth waiting for."""
        now = time.monotonic()
        if self._failures > 0 or now - self._started_at > _FIRST_LINES_TIMEOUT:
            return True
        return bool(self.first_lines) and now - self._last_line_at > _FIRST_LINES_SILENCE

    def check(self, *, may_start: bool) -> None:
        """Notices an exit, and starts the program if it is not running and its wait is over."""
        exit_code = self._process.poll() if self._process else None
        if exit_code is not None:
            self.stop()
            self._plan_restart(spawn.describe_exit(exit_code))
        if self._process is None and may_start and time.monotonic() >= self._next_start:
            self._started_at = time.monotonic()
            try:
                self._start()
            except OSError as error:
                self._plan_restart(f"could not start: {error.strerror}")

    def _start(self) -> None:
        env = {name: text for name, text in os.environ.items() if name not in sd_notify.VARIABLES}
        env |= {"FUSEE_NODE_PID": str(os.getpid()), "PYTHONUNBUFFERED": "1"}
        with contextlib.ExitStack() as undo:
            lifeline = spawn.Lifeline()
            undo.callback(lifeline.release)
            self._process, pipe = spawn.start_command(
                self._argv, shell=None, cwd=None, env=env, user=None, stdin=b"", lifeline=lifeline
            )
            undo.pop_all()
        self._lifeline = lifeline
        self._pipe: PipeReader = pipe
        self._tree = Tree(self._process.pid, identity.start_time(self._process.pid))
        self._poller.watch(pipe, self._read_output)

    def _plan_restart(self, cause: str) -> None:
        if time.monotonic() - self._started_at > _STABLE_AFTER:
            self._failures = 0
        wait = min(_FIRST_BACKOFF * 2 ** min(self._failures, 10), _LONGEST_BACKOFF)
        self._failures += 1
        self._next_start = time.monotonic() + wait
        # Only its program is named, since the arguments may hold a password.
        name = os.path.basename(self._argv[0])
        self._log(f"the companion {name} {cause}; starting it again in {wait:g}s", logging.WARNING)

    def _read_output(self) -> None:
        *lines, rest = (self._partial_line + self._pipe.read()).split(b"\n")
        if rest and (self._pipe.ended or len(rest) > _LONGEST_LINE):
            lines.append(rest)
            rest = b""
        self._partial_line = rest
        for line in lines:
            self._log(line.decode(errors="replace").rstrip(), logging.INFO)
        if self._pipe.ended:
            self._poller.forget(self._pipe)

    def _log(self, line: str, level: int) -> None:
        journal.say(line, level, event="companion")
        if len(self.first_lines) < _FIRST_LINES:
            self.first_lines.append(line)
            self._last_line_at = time.monotonic()

    def stop(self) -> None:
        if self._process is None:
            return
        is_running = self._process.poll() is None
        termination.terminate([self._tree], _GRACE if is_running else 0)
        self._process.poll()  # This collects its exit code, so that it leaves no zombie.
        self._process = None
        self._read_output()
        self._poller.forget(self._pipe)
        self._pipe.close()
        self._lifeline.release()
