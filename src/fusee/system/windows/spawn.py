"""Each child starts suspended, and is put in a Job Object before it runs."""

import contextlib
import errno
import msvcrt
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fusee.system.windows import channel, jobs, kernel, pipes, signals, tree
from fusee.system.windows import shell as shells

assert sys.platform == "win32"

CAN_FORK = False
_SUSPENDED = 4
_ESSENTIAL = ("SYSTEMROOT", "COMSPEC", "PATHEXT")  # Many programs cannot start without these.
_console_code_page = kernel.function("GetConsoleCP")
_ended: deque[tuple[int, int]] = deque()


class Lifeline(jobs.Job):
    def handles(self) -> list[int]:
        return [_JobHandle(self)]


class _JobHandle(int):
    """Stands for a job among the handles given to `start_python`."""

    def __new__(cls, job: jobs.Job) -> "_JobHandle":
        self = super().__new__(cls, 0)
        self.job = job
        return self

    job: jobs.Job


def hold_lifeline(handles: Sequence[int]) -> None:
    """The keeper has put this process in its Job Object, so it only starts to listen for TERM."""
    signals.deliver_sigterm()


def after_fork(action: Callable[[], None]) -> None:
    pass


def adopt_orphans() -> None:
    """Does nothing, since orphans stay in their Job Object."""


def start_python(
    module: str, handles: Sequence[int], env: Mapping[str, str], *args: str
) -> "subprocess.Popen[bytes]":
    job = next((handle.job for handle in handles if isinstance(handle, _JobHandle)), None)
    passed = [handle for handle in handles if not isinstance(handle, _JobHandle)]
    python, env = interpreter(env)
    # In our console, if there is one, it can print there; in a group of its own it gets no Ctrl-C.
    flags = subprocess.CREATE_NEW_PROCESS_GROUP
    if not _console_code_page():
        flags |= subprocess.CREATE_NO_WINDOW
    try:
        for handle in passed:
            os.set_handle_inheritable(handle, True)
        argv = [python, "-P", "-m", module, *args, *map(str, passed)]
        startup = subprocess.STARTUPINFO(lpAttributeList={"handle_list": passed})
        return _start(argv, job, flags, stdin=subprocess.DEVNULL, env=env, startupinfo=startup)
    finally:
        channel.close_handles(passed)


def interpreter(env: Mapping[str, str]) -> tuple[str, Mapping[str, str]]:
    """A venv's python.exe only launches the real one, under another PID, so it is passed over."""
    real = getattr(sys, "_base_executable", sys.executable)
    if os.path.normcase(real) == os.path.normcase(sys.executable):
        return real, env
    return real, {**env, "__PYVENV_LAUNCHER__": sys.executable}


def inherited_handles(words: Sequence[str]) -> list[int]:
    signal.signal(signal.SIGBREAK, signal.SIG_IGN)  # Ctrl-Break is meant for the supervisor.
    return [int(word) for word in words]


def _start(
    command: str | list[str], job: jobs.Job | None, flags: int, **options: Any
) -> "subprocess.Popen[bytes]":
    process = subprocess.Popen(command, creationflags=flags | _SUSPENDED, **options)
    handle = int(process._handle)  # type: ignore[attr-defined]
    try:
        if job:
            job.enclose(process.pid, handle)
    except OSError:
        process.kill()
        raise
    tree.resume_handle(handle)
    return process


def start_command(
    command: str | list[str],
    *,
    shell: str | None,
    cwd: str | None,
    env: Mapping[str, str],
    user: str | None,
    stdin: bytes | pipes.InputPipe,
    lifeline: Lifeline | None,
    stderr: int | None = None,
) -> "tuple[subprocess.Popen[bytes], pipes.PipeReader]":
    if cwd and not os.path.isdir(cwd):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), cwd)
    essential = {name: os.environ[name] for name in _ESSENTIAL if name in os.environ}
    env = essential | {name.upper(): value for name, value in env.items()}
    line = shells.command_line(command, shell=shell, env=env, cwd=cwd or "")
    with contextlib.ExitStack() as files:
        if isinstance(stdin, pipes.InputPipe):
            source = stdin.reader
        else:
            file = files.enter_context(tempfile.TemporaryFile())
            file.write(stdin)
            file.seek(0)
            source = file.fileno()
        errors = None
        if stderr is not None:
            errors = msvcrt.open_osfhandle(kernel.duplicate(stderr), os.O_NOINHERIT)
            files.callback(os.close, errors)
        output, handle = pipes.pipe()
        try:
            with open(pipes.descriptor_of(handle), "wb") as sink:
                streams = {"stdin": source, "stdout": sink, "stderr": errors or sink}
                flags = subprocess.CREATE_NO_WINDOW
                return _start(line, lifeline, flags, cwd=cwd, env=env, **streams), output
        except BaseException:
            output.close()
            raise


def account(user: str | None) -> dict[str, str] | None:
    if user is not None and user.casefold() != os.environ.get("USERNAME", "").casefold():
        raise PermissionError(f"it must run as {user!r}, and on Windows only their own node can")
    return None


def hand_to_reaper(process: "subprocess.Popen[bytes]") -> int:
    def wait() -> None:
        code = process.wait()
        if _is_abrupt(code):
            code -= 2**32
        _ended.append((process.pid, code))
        signals.child_exited()

    threading.Thread(target=wait, daemon=True).start()
    return process.pid


def reap() -> list[tuple[int, int]]:
    """A crash or a kill gives a negative code, as a signal does."""
    return [_ended.popleft() for _ in range(len(_ended))]


def has_children() -> bool:
    """Windows has no cheap way to tell, and no fork."""
    return False


def usage_of_ended_children() -> int:
    return 0


def room_for_children() -> int:
    return 400  # `select` watches at most 512 sockets.


def _is_abrupt(code: int) -> bool:
    """Whether it is one of the kernel's own error codes, which a crash or a kill gives."""
    return 0xC0000000 <= code % 2**32 <= 0xCFFFFFFF


def describe_exit(code: int) -> str:
    if was_killed(code):
        return "was killed"
    if _is_abrupt(code):
        return f"crashed with code 0x{code % 2**32:X}"
    return f"exited with code {code}"


def was_killed(code: int) -> bool:
    return code % 2**32 == tree.KILLED
