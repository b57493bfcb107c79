"""Programs that run beside a node, such as the dashboard. None outlives it."""

import contextlib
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
_FIRST_WORDS = 10.0  # how long a start waits for them
_STEADY = 30.0  # one that has lived this long starts again without a wait


class Companion:
    def __init__(self, argv: list[str], poller: Poller) -> None:
        self._argv = argv
        self._poller = poller
        self._process: subprocess.Popen[bytes] | None = None
        self._start_at = self._began = 0.0
        self._failures = 0
        self._rest = b""
        self._heard = 0.0
        self.first_lines: list[str] = []

    @property
    def has_spoken(self) -> bool:
        """Its first output is complete, or is not worth waiting for."""
        now = time.monotonic()
        paused = bool(self.first_lines) and now - self._heard > 0.1
        return paused or self._failures > 0 or now - self._began > _FIRST_WORDS

    def check(self, may_start: bool) -> None:
        if self._process and (code := self._process.poll()) is not None:
            self.stop()
            self._retry(spawn.describe_exit(code))
        if self._process is None and may_start and time.monotonic() >= self._start_at:
            self._began = time.monotonic()
            try:
                self._start()
            except OSError as error:
                self._retry(f"could not start: {error.strerror}")

    def _start(self) -> None:
        env = {name: text for name, text in os.environ.items() if name not in sd_notify.VARIABLES}
        env |= {"FUSEE_NODE_PID": str(os.getpid()), "PYTHONUNBUFFERED": "1"}
        with contextlib.ExitStack() as undo:
            lifeline = self._lifeline = spawn.Lifeline()
            undo.callback(lifeline.release)
            self._process, pipe = spawn.start_command(
                self._argv, shell=None, cwd=None, env=env, user=None, stdin=b"", lifeline=lifeline
            )
            undo.pop_all()
        self._pipe: PipeReader = pipe
        self._tree = Tree(self._process.pid, identity.start_time(self._process.pid))
        self._poller.watch(pipe, self._read)

    def _retry(self, what: str) -> None:
        if time.monotonic() - self._began > _STEADY:
            self._failures = 0
        wait = min(0.25 * 2 ** min(self._failures, 10), 30)
        self._failures += 1
        self._start_at = time.monotonic() + wait
        # Only its program is named: the arguments may hold a password.
        name = os.path.basename(self._argv[0])
        self._say(f"the companion {name} {what}; starting it again in {wait:g}s", warn=True)

    def _read(self) -> None:
        *lines, self._rest = (self._rest + self._pipe.read()).split(b"\n")
        if self._rest and (self._pipe.ended or len(self._rest) > 1 << 16):
            lines, self._rest = [*lines, self._rest], b""
        for line in lines:
            self._say(line.decode(errors="replace").rstrip())
        if self._pipe.ended:
            self._poller.forget(self._pipe)

    def _say(self, line: str, warn: bool = False) -> None:
        (journal.warn if warn else journal.say)(line, event="companion")
        if len(self.first_lines) < 20:
            self.first_lines.append(line)
            self._heard = time.monotonic()

    def stop(self) -> None:
        if self._process:
            termination.terminate([self._tree], _GRACE if self._process.poll() is None else 0)
            self._process.poll()
            self._process = None
            self._read()
            self._poller.forget(self._pipe)
            self._pipe.close()
            self._lifeline.release()
