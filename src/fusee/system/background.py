"""Starts a process with no console, and takes over a process's own standard streams."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence

if sys.platform == "win32":

    def start(argv: Sequence[str], env: Mapping[str, str]) -> "subprocess.Popen[bytes]":
        # A hidden console, which its children inherit: with none, each would open a window.
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        try:  # ssh and CI runners end their Job Object's processes when they close
            return _piped(argv, env, flags | subprocess.CREATE_BREAKAWAY_FROM_JOB)
        except PermissionError:
            return _piped(argv, env, flags)

    def let_go(process: "subprocess.Popen[bytes]") -> None:
        process.returncode = 0  # it is the daemon itself, so nobody waits for it

    def _point(fd: int, target: int) -> None:
        import ctypes
        import msvcrt

        os.dup2(target, fd)
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(fd))
        ctypes.windll.kernel32.SetStdHandle(-10 - fd, handle)

else:
    _STEP = "import subprocess as s, sys, os; p = s.Popen(sys.argv[1:]); os._exit(0)"

    def start(argv: Sequence[str], env: Mapping[str, str]) -> "subprocess.Popen[bytes]":
        """Never a plain fork, since the caller may have threads and connections.

        A process in between exits at once, so the daemon leads no session that could gain a
        terminal, and leaves no zombie in a caller that lives on.
        """
        return _piped([sys.executable, "-I", "-S", "-c", _STEP, *argv], env, 0)

    def let_go(process: "subprocess.Popen[bytes]") -> None:
        process.wait()

    def _point(fd: int, target: int) -> None:
        os.dup2(target, fd)


def _piped(argv: Sequence[str], env: Mapping[str, str], flags: int) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        argv,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=env,
        start_new_session=True,
        creationflags=flags,
    )


def silence(fd: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    if fd <= 2:
        _point(fd, null)
    else:
        os.dup2(null, fd, inheritable=False)
    os.close(null)


class Diversion:
    """Sends all that this process and its children print into a pipe."""

    def __init__(self) -> None:
        _flush()
        self.stdout, self.stderr = os.dup(1), os.dup(2)  # where it went before
        self.reader, writer = os.pipe()
        _point(1, writer)
        _point(2, writer)
        os.close(writer)

    def undo(self) -> None:
        _flush()
        _point(1, self.stdout)
        _point(2, self.stderr)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
