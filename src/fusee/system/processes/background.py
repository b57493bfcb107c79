"""Starts a process with no console, and redirects this process's own standard streams."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence

if sys.platform == "win32":
    from fusee.system.windows import background as _platform
else:
    from fusee.system.posix import background as _platform

STDIN = 0
STDOUT = 1
STDERR = 2

leave_running = _platform.leave_running


def start(
    argv: Sequence[str],
    env: Mapping[str, str],
    *,
    folder: str | None = None,
    stderr: int = subprocess.STDOUT,
) -> "subprocess.Popen[bytes]":
    """Its standard input and output are pipes."""
    pipe = subprocess.PIPE
    return _platform.start(argv, env=env, cwd=folder, stdin=pipe, stdout=pipe, stderr=stderr)


def send_stdout_to_stderr() -> None:
    _platform.redirect(STDOUT, STDERR)


def send_output_to(descriptor: int) -> None:
    _flush()
    _platform.redirect(STDOUT, descriptor)
    _platform.redirect(STDERR, descriptor)


def unbuffer_c_output() -> None:
    """C's `printf` otherwise holds back what goes to a pipe, until its buffer is full."""
    import ctypes

    with contextlib.suppress(OSError, ValueError, AttributeError):  # It is an unknown C library.
        if sys.platform == "win32":
            libc, unbuffered = ctypes.CDLL("ucrtbase"), 4
            stream_of = libc["__acrt_iob_func"]
            stream_of.restype = ctypes.c_void_p
            stdout = ctypes.c_void_p(stream_of(STDOUT))
        else:
            libc, unbuffered = ctypes.CDLL(None), 2
            name = "stdout" if sys.platform == "linux" else "__stdoutp"
            stdout = ctypes.c_void_p.in_dll(libc, name)
        libc.setvbuf(stdout, None, unbuffered, ctypes.c_size_t(0))


def silence(fd: int) -> None:
    """Redirects a descriptor to the null device."""
    null = os.open(os.devnull, os.O_RDWR)
    if fd <= STDERR:
        _platform.redirect(fd, null)
    else:
        os.dup2(null, fd, inheritable=False)
    os.close(null)


class OutputRedirect:
    """Sends all that this process and its children print into a pipe, whose end is `reader`."""

    def __init__(self) -> None:
        self.original_stdout = os.dup(STDOUT)
        self.original_stderr = os.dup(STDERR)
        self.reader, writer = os.pipe()
        send_output_to(writer)
        os.close(writer)

    def undo(self) -> None:
        _flush()
        _platform.redirect(STDOUT, self.original_stdout)
        _platform.redirect(STDERR, self.original_stderr)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
