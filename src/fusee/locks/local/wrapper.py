"""Runs a command under locks: the heart of `fusee lock`."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from fusee.locks.local.events import complain
from fusee.locks.local.holder import printable
from fusee.locks.local.machine_lock import lock
from fusee.locks.local.owners import marker
from fusee.locks.local.waiting import FOREVER, GRACE, POLL
from fusee.system.processes import identity
from fusee.system.processes.foreground import Foreground

if TYPE_CHECKING:
    from fusee.system.processes.tree import Tree

EXIT_LOST, EXIT_TIMEOUT, EXIT_CANNOT_RUN, EXIT_NOT_FOUND = 1, 124, 126, 127

_NOTICE = 1.0  # between TERM and a lock's deadline
_LOOK_AGAIN = 0.5
_KILL_TIME = 0.25  # between KILL and a lock's deadline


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
        """Called in a forked process if the wrapper was killed and its command runs on."""


class CommandLock(lock):
    """The machine's own lock, shown as held for a command."""

    lost = False

    def variables(self) -> dict[str, str]:
        return {}

    def descriptors(self) -> list[int]:
        return [each.fd for _, hold in self._held for each in (hold.note, hold) if each]

    def deadline(self) -> float:
        return FOREVER

    def orphaned(self, pid: int) -> None:
        pass  # the record keeps the wrapper's PID, and the next run reports its death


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
                child = Foreground(self._argv, variables, fds if self._inherit else [])
            except OSError as error:
                complain(f"cannot run '{printable(self._argv[0])}': {error.strerror}")
                return EXIT_NOT_FOUND if isinstance(error, FileNotFoundError) else EXIT_CANNOT_RUN
            code = self._supervise(child, fds)
        finally:
            for each in reversed(taken):
                each.release(self._abrupt)
        if code == -2:
            child.echo_interrupt()
        return 128 - code if code < 0 else code

    def _supervise(self, child: Foreground, fds: list[int]) -> int:
        self._pid, self._started = child.pid, identity.start_time(child.pid)
        self._end_time = time.monotonic() + self._timeout
        try:
            child.guard(fds, self._take_over)
            return self._watch(child)
        except BaseException:
            self._stop(FOREVER)  # the locks are about to be freed
            raise
        finally:
            child.close()

    def _watch(self, child: Foreground) -> int:
        while True:
            lost = any(each.lost for each in self._locks)  # first: it is set after the deadline
            deadline = self._deadline()
            left = 0.0 if lost else min(self._time_left(deadline), _LOOK_AGAIN)
            if deadline != FOREVER:
                child.tell_guard(deadline)
            if (code := child.wait(max(left, 0.0))) is not None:
                break
            if left <= 0:
                self._stop(deadline)
                if time.monotonic() < self._end_time:
                    complain("the lock could not be kept, so the command was stopped")
                    return EXIT_LOST
                complain(f"the command timed out after {self._timeout:g}s and was stopped")
                return EXIT_TIMEOUT
        self._abrupt = code < 0 or (child.interrupted and code != 0)
        if code < 0:
            self._stop(deadline, detached=False)
        return code

    def _deadline(self) -> float:
        return min((each.deadline() for each in self._locks), default=FOREVER)

    def _time_left(self, deadline: float) -> float:
        return min(self._end_time, deadline - _NOTICE) - time.monotonic()

    def _take_over(self, deadline: float) -> None:
        """In the guard process, once the wrapper has died."""
        if deadline == FOREVER:  # it may have died before it told the first one
            deadline = self._deadline()
        if identity.is_alive(self._pid, self._started):
            for each in self._locks:
                each.orphaned(self._pid)
        while identity.is_alive(self._pid, self._started):
            if self._time_left(deadline) <= 0:
                self._stop(deadline)
            time.sleep(POLL)

    def _stop(self, deadline: float, detached: bool = True) -> None:
        from fusee.system.processes import ending, tree

        trees: list[Tree] = [
            tree.Tree(self._pid, self._started, self._marker, variable=self._variable)
        ]
        if not detached:
            # A killed shell leaves its current step running, which the next run would overlap.
            # What has its own session is a daemon, and was meant to stay.
            me = identity.find(os.getpid())
            left = [p for p in tree.members(trees)[0] if me and p.session == me.session]
            trees = [tree.Tree(p.pid, p.started) for p in left]
        if trees:
            ending.end(trees, min(self._grace, deadline - _KILL_TIME - time.monotonic()))
