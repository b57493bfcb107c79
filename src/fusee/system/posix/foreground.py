"""A command that inherits its wrapper's locks, and is passed its signals."""

import errno
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence

from fusee.system.posix import filelock, processes

assert sys.platform != "win32"

_FROM_KEYBOARD = {signal.SIGINT, signal.SIGQUIT}
_FORWARDED = _FROM_KEYBOARD | {
    signal.SIGHUP,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGWINCH,
}
_AWAITED = _FORWARDED | {signal.SIGCHLD}


def shell_command(text: str) -> list[str]:
    return [os.environ.get("SHELL") or "/bin/sh", "-c", text]


class Foreground:
    """The running command. Other threads of this process must keep signals blocked."""

    def __init__(self, argv: Sequence[str], variables: dict[str, str], fds: Sequence[int]):
        self.interrupted = False  # It turns true at Ctrl-C or any other SIGINT.
        self._ctrl_c_typed = False
        self._guard_pid = 0
        self._guard_pipe = 0
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it were ignored, we would get no code.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        for fd in fds:
            os.set_inheritable(fd, True)
        self.pid = _spawn(argv, _environment() | variables, set(mask))

    def start_guard(self, fds: Sequence[int], take_over: Callable[[float], None]) -> None:
        """Forks a process that keeps the locks if this one is killed.

        Inheriting them is not enough: the command may close them, or leave them to a daemon.
        `take_over` gets the last deadline told, and returns once the command has ended.
        """
        copies = [os.dup(fd) for fd in fds]  # A forked child closes the originals.
        listening, self._guard_pipe = os.pipe()
        self._guard_pid = os.fork()
        if self._guard_pid:
            for fd in listening, *copies:
                os.close(fd)
            return
        try:
            os.setpgid(0, 0)  # The guard must outlive a kill of the wrapper's whole group.
            for fd in 0, 1, 2, self._guard_pipe:
                os.close(fd)
            deadline = float("inf")
            with open(listening, "rb") as deadlines:
                # The pipe ends when the wrapper dies.
                for line in deadlines:
                    deadline = float(line)
            take_over(deadline)
            for fd in copies:
                filelock.unlock(fd)
        finally:
            os._exit(0)

    def tell_guard(self, deadline: float) -> None:
        try:
            os.write(self._guard_pipe, b"%f\n" % deadline)
        except BrokenPipeError:
            return  # Someone has killed the guard. This process still keeps the deadline.

    def wait(self, seconds: float) -> int | None:
        """Waits for one signal and forwards it. Returns the exit code, or None if it still runs.

        A negative code is the number of the signal that killed the command.
        """
        number, typed = _next_signal(min(seconds, 3600))
        if number == signal.SIGINT:
            self.interrupted = True
            self._ctrl_c_typed = typed
        if number in _FORWARDED and not typed:  # A terminal signals the whole group itself.
            try:  # noqa: SIM105
                os.kill(self.pid, number)
            except PermissionError:
                pass  # The command has become another user's process.
        pid, status = os.waitpid(self.pid, os.WNOHANG)
        return os.waitstatus_to_exitcode(status) if pid else None

    def close(self) -> None:
        if self._guard_pid:
            os.kill(self._guard_pid, signal.SIGKILL)
            os.waitpid(self._guard_pid, 0)
            os.close(self._guard_pipe)

    def repeat_ctrl_c(self) -> None:
        """Dies of a typed Ctrl-C, as the command did: only then does a shell end its loop."""
        if self._ctrl_c_typed:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
            signal.raise_signal(signal.SIGINT)


def _spawn(argv: Sequence[str], environment: dict[str, str], mask: set[int]) -> int:
    ignored_by_python = signal.SIGPIPE, signal.SIGXFSZ
    try:
        return os.posix_spawnp(
            argv[0], list(argv), environment, setsigmask=mask, setsigdef=ignored_by_python
        )
    except OSError as error:
        if error.errno != errno.ENOEXEC or argv[0] == "/bin/sh":
            raise
    # It is a script with no #! line, which shells and flock(1) run all the same.
    return _spawn(["/bin/sh", "-c", 'exec "$@"', "sh", *argv], environment, mask)


def _environment() -> dict[str, str]:
    environment = dict(os.environ)
    # Python sets this for itself in the C locale, which is cron's.
    if environment.get("LC_CTYPE") in ("C.UTF-8", "C.utf8", "UTF-8"):
        del environment["LC_CTYPE"]
        if (original := processes.variable(os.getpid(), "LC_CTYPE")) is not None:
            environment["LC_CTYPE"] = original
    return environment


def _next_signal(seconds: float) -> tuple[int, bool]:
    """Returns the next signal, or 0 if none comes, and whether it was typed at the terminal."""
    if sys.platform == "darwin":  # macOS has no sigtimedwait.
        pending = signal.sigpending() & _AWAITED
        if not pending:
            time.sleep(min(seconds, 0.005))
            return 0, False
        number = signal.sigwait(pending)
        return number, number in _FROM_KEYBOARD and _has_terminal()
    info = signal.sigtimedwait(_AWAITED, seconds)
    if info is None:
        return 0, False
    sent_by_kernel = info.si_code > 0 and not info.si_pid
    return info.si_signo, info.si_signo in _FROM_KEYBOARD and sent_by_kernel


def _has_terminal() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
