"""`fusee.single_instance`: one run of a script at a time."""

from __future__ import annotations

import atexit
import os
import sys
import time
from typing import TYPE_CHECKING

from fusee.errors import UsageError
from fusee.locks.common.events import Events, print_error
from fusee.locks.common.holder import EXIT_HELD, Holder, LockHeld
from fusee.locks.common.waiting import patience
from fusee.locks.local.files import named
from fusee.locks.local.machine_lock import lock

if TYPE_CHECKING:
    from types import FrameType

    from fusee.timing.durations import Duration

_SYMLINK_LIMIT = 40

_locks: list[_LockUntilExit] = []


def single_instance(wait: bool | Duration = 0, replace: bool = False) -> Holder | None:
    """Holds a lock named after the running script until it exits; exits 75 if another run has it.

    Returns the run that died without releasing the lock, if one did.
    """
    until = time.monotonic() + patience(wait)
    if not _locks and not _is_multiprocessing_child():
        # Every run takes its names in the same order, so two runs cannot deadlock.
        _acquire_all(sorted(script_names(_script())), until=until, replace=replace)
    return next((each.previous for each in _locks if each.previous), None)


def _acquire_all(names: list[str], *, until: float, replace: bool) -> None:
    events = _ReportOneDeath()
    try:
        for name in names:
            each = _LockUntilExit(name, replace=replace)
            each.events = events
            _locks.append(each.acquire(until=until))
    except BaseException as error:
        while _locks:
            _locks.pop().release()
        if not isinstance(error, LockHeld):
            raise
        print_error(error)
        raise SystemExit(EXIT_HELD) from None
    atexit.register(_at_exit)


class _ReportOneDeath(Events):
    """A run that died has left its record under each of the script's names."""

    _reported = False

    def died(self, name: str, holder: Holder) -> None:
        if not self._reported:
            super().died(name, holder)
        self._reported = True

    def replaced(self, name: str, holder: Holder | None) -> None:
        self._reported = True
        super().replaced(name, holder)


class _LockUntilExit(lock):
    def mark_released(self) -> None:
        """Records a normal end, but leaves the unlocking to the kernel at the exit.

        Other exit handlers may still have work to do, such as waiting for children.
        """
        for target, file in self._held:
            if not file.is_closed:
                named.mark_released(file)
                self.events.released(target.name)


def _at_exit() -> None:
    if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        for each in _locks:
            each.mark_released()


def _is_multiprocessing_child() -> bool:
    """Spawned children and the fork server import the script again, as part of the same run."""
    module = sys.modules.get("multiprocessing.process")
    if module is None:
        return False
    importing = getattr(module.current_process(), "_inheriting", False)
    return importing or module.parent_process() is not None


def _main_file() -> str | None:
    """A profiler stays `__main__` itself, and runs the script in a second namespace so named."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals.get("__name__") == "__main__" and "__file__" in frame.f_globals:
            return str(frame.f_globals["__file__"])
        frame = frame.f_back
    return getattr(sys.modules["__main__"], "__file__", None)


def _script() -> str:
    path = _main_file()
    if path is None or path == "<stdin>":
        raise UsageError(
            "single_instance() names its lock after the script's file, and this program has "
            'none. Use `with fusee.lock("a-name"):` instead.'
        )
    return os.path.join(os.getcwd(), path) if not os.path.isabs(path) else path


def script_names(script: str) -> set[str]:
    """The path as given, and as it reads after each symlink in it is followed.

    The real path alone changes with each release behind `current`; the given path alone differs
    between a symlink and its target. Two runs of one script share at least one of these.
    """
    real = os.path.realpath(script)
    starts = [script]
    # Python knows only the real current directory. The shell remembers the way that led there.
    shell_folder = os.environ.get("PWD", "")
    if os.path.isabs(shell_folder):
        real_folder = os.path.join(os.path.realpath(shell_folder), "")
        if script.startswith(real_folder):
            starts.append(os.path.join(shell_folder, script.removeprefix(real_folder)))
    names = {real}
    for start in starts:
        path: str | None = start
        for _ in range(_SYMLINK_LIMIT):
            if path is None:
                break
            name = os.path.normpath(path)
            if os.path.realpath(name) == real:
                names.add(name)
            path = _follow_first_link(path)
    return {os.path.normcase(name) for name in names}


def _follow_first_link(path: str) -> str | None:
    parts = path.split(os.sep)
    for count in range(2, len(parts) + 1):
        link = os.sep.join(parts[:count])
        if os.path.islink(link):
            return os.path.join(os.path.dirname(link), os.readlink(link), *parts[count:])
    return None
