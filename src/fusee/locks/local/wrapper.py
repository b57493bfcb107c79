"""Runs a command under locks, for `fusee lock`.

The `fusee lock` process is called the wrapper. It forks a guard process, which does nothing unless
the wrapper is killed, and then keeps the locks and the deadline until the command has ended.
"""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from signal import SIGINT
from typing import Protocol

from fusee.locks.common.events import print_error
from fusee.locks.common.holder import printable
from fusee.locks.common.waiting import FOREVER, GRACE, POLL
from fusee.locks.local.files.owners import marker
from fusee.locks.local.machine_lock import lock
from fusee.system.processes import identity
from fusee.system.processes.foreground import Foreground

EXIT_LOST = 1
EXIT_TIMEOUT = 124
EXIT_CANNOT_RUN = 126
EXIT_NOT_FOUND = 127

# The command gets TERM, and then KILL, this many seconds before a lock's deadline.
_TERM_BEFORE = 1.0
_KILL_BEFORE = 0.25
_CHECK_INTERVAL = 0.5


class Wrappable(Protocol):
    """A lock that a command can run under. All times are those of `time.monotonic`."""

    @property
    def lost(self) -> bool:
        """Whether the command must stop now, though its deadline may lie further on."""

    def acquire(self, *, until: float) -> object:
        """Takes the lock, or raises `LockHeld` at `until`."""

    def release(self, abrupt: bool = False) -> None: ...

    def variables(self) -> dict[str, str]:
        """What the command finds in its environment."""

    def descriptors(self) -> list[int]:
        """The locked files, which stay open for as long as the command runs."""

    def deadline(self) -> float:
        """When the command must be dead. It is asked again and again, and may have moved."""

    def orphaned(self, pid: int) -> None:
        """Called in the guard process if the wrapper was killed and its command runs on."""


class CommandLock(lock):
    """The machine's own lock, shown as held for a command."""

    lost = False

    def variables(self) -> dict[str, str]:
        return {}

    def descriptors(self) -> list[int]:
        fds = []
        for _, file in self._held:
            if file.sidecar:
                fds.append(file.sidecar.fd)
            fds.append(file.fd)
        return fds

    def deadline(self) -> float:
        return FOREVER

    def orphaned(self, pid: int) -> None:
        """The record keeps the wrapper's PID, so the next run reports the wrapper's death."""


class Wrapper:
    def __init__(
        self,
        locks: Sequence[Wrappable],
        argv: Sequence[str],
        *,
        timeout: float = FOREVER,
        grace: float = GRACE,
        inherit: bool = True,
    ) -> None:
        self._locks = locks
        self._argv = argv
        self._timeout = timeout
        self._grace = grace
        self._inherit = inherit
        self._variable, self._marker = marker(os.getpid(), identity.start_time(os.getpid()))
        self._abrupt = False

    def run(self, wait: float) -> int:
        """The command's exit code. Raises `LockHeld` if the locks are not free within `wait`."""
        until = time.monotonic() + wait
        taken: list[Wrappable] = []
        try:
            for each in self._locks:
                each.acquire(until=until)
                taken.append(each)
            fds = [fd for each in taken for fd in each.descriptors()]
            variables = {self._variable: self._marker}
            for each in taken:
                variables |= each.variables()
            try:
                command = Foreground(self._argv, variables, fds if self._inherit else [])
            except OSError as error:
                print_error(f"cannot run '{printable(self._argv[0])}': {error.strerror}")
                return EXIT_NOT_FOUND if isinstance(error, FileNotFoundError) else EXIT_CANNOT_RUN
            code = self._supervise(command, fds)
        finally:
            for each in reversed(taken):
                each.release(abrupt=self._abrupt)
        if code == -SIGINT:
            command.repeat_ctrl_c()
        return 128 - code if code < 0 else code  # Shells report signal n as 128 + n.

    def _supervise(self, command: Foreground, fds: list[int]) -> int:
        self._pid = command.pid
        self._started = identity.start_time(command.pid)
        self._times_out_at = time.monotonic() + self._timeout
        try:
            command.start_guard(fds, self._take_over)
            return self._wait_for_exit(command)
        except BaseException:
            self._stop(FOREVER)  # The locks are about to be freed, so it must not run on.
            raise
        finally:
            command.close()

    def _wait_for_exit(self, command: Foreground) -> int:
        while True:
            # A lock moves its deadline before it sets `lost`, so they are read in the other order.
            lost = any(each.lost for each in self._locks)
            deadline = self._deadline()
            time_left = 0.0 if lost else max(self._time_left(deadline), 0.0)
            if deadline != FOREVER:
                command.tell_guard(deadline)
            code = command.wait(min(time_left, _CHECK_INTERVAL))
            if code is not None:
                break
            if time_left == 0:
                self._stop(deadline)
                if time.monotonic() < self._times_out_at:
                    print_error("the lock could not be kept, so the command was stopped")
                    return EXIT_LOST
                print_error(f"the command timed out after {self._timeout:g}s and was stopped")
                return EXIT_TIMEOUT
        killed_by_signal = code < 0
        self._abrupt = killed_by_signal or (command.interrupted and code != 0)
        if killed_by_signal:
            # A killed shell leaves its current step running, which the next run would overlap.
            self._stop(deadline, spare_daemons=True)
        return code

    def _deadline(self) -> float:
        return min((each.deadline() for each in self._locks), default=FOREVER)

    def _time_left(self, deadline: float) -> float:
        """Seconds until the command must get TERM."""
        return min(self._times_out_at, deadline - _TERM_BEFORE) - time.monotonic()

    def _take_over(self, deadline: float) -> None:
        """Runs in the guard process, once the wrapper has died."""
        if deadline == FOREVER:  # The wrapper may have died before it told us the first deadline.
            deadline = self._deadline()
        if identity.is_alive(self._pid, self._started):
            for each in self._locks:
                each.orphaned(self._pid)
        while identity.is_alive(self._pid, self._started):
            if self._time_left(deadline) <= 0:
                self._stop(deadline)
            time.sleep(POLL)

    def _stop(self, deadline: float, *, spare_daemons: bool = False) -> None:
        """Ends the command and all that it started. A daemon is whatever has its own session."""
        from fusee.system.processes import termination, tree

        trees = [tree.Tree(self._pid, self._started, marker=self._marker, variable=self._variable)]
        if spare_daemons:
            wrapper = identity.find(os.getpid())
            [members] = tree.members(trees)
            trees = [
                tree.Tree(process.pid, process.started)
                for process in members
                if wrapper and process.session == wrapper.session
            ]
        if trees:
            grace = min(self._grace, deadline - _KILL_BEFORE - time.monotonic())
            termination.terminate(trees, grace)
