"""Each child gets a session of its own."""

import contextlib
import fcntl
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fusee.system.posix import channel, pipes

assert sys.platform != "win32"

CAN_FORK = sys.platform == "linux"  # The frameworks of macOS crash after a fork without exec.

_PR_SET_CHILD_SUBREAPER = 36
_RESERVED_DESCRIPTORS = 32
_DESCRIPTORS_PER_CHILD = 5


class Lifeline:
    """Has the kernel kill a child's process group if its keeper dies. Only Linux can do that.

    It is a pipe whose reading end the child keeps open. When the keeper's end closes, the pipe
    becomes readable, and the signal for asynchronous I/O, which is set to SIGKILL, is sent.
    """

    def __init__(self) -> None:
        self.reader, self._writer = os.pipe()

    def arm(self, pid: int) -> None:
        arm_lifeline(self.reader, pid)

    def release(self) -> None:
        """Lets go of the group without killing what is left of it."""
        fcntl.fcntl(self.reader, fcntl.F_SETFL, 0)
        channel.close_handles([self.reader, self._writer])

    def handles(self) -> list[int]:
        """The handles to pass to a Python child, which gives them to `hold_lifeline`."""
        return [os.dup(self.reader)]


def arm_lifeline(handle: int, pid: int) -> None:
    if sys.platform == "linux":
        with contextlib.suppress(ProcessLookupError):
            fcntl.fcntl(handle, fcntl.F_SETOWN, -pid)
            fcntl.fcntl(handle, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(handle, fcntl.F_SETFL, os.O_ASYNC)


def hold_lifeline(handles: Sequence[int]) -> None:
    """A Python child ties its own group to the lifeline that it was given."""
    for handle in handles:
        arm_lifeline(handle, os.getpid())


def after_fork(action: Callable[[], None]) -> None:
    os.register_at_fork(after_in_child=action)


def start_python(
    module: str, handles: Sequence[int], env: Mapping[str, str], *args: str
) -> "subprocess.Popen[bytes]":
    """Runs a module of ours. It finds the handles, which are closed here, after `args`."""
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", module, *args, *map(str, handles)],
            stdin=subprocess.DEVNULL,
            env=env,
            pass_fds=handles,
            start_new_session=True,
        )
    finally:
        channel.close_handles(handles)


def inherited_handles(words: Sequence[str]) -> list[int]:
    """The handles that `start_python` passed."""
    return [int(word) for word in words]


def hand_to_reaper(process: "subprocess.Popen[bytes]") -> int:
    """Returns its PID. From now on only `reap` waits for it, so no exit code is lost in a race."""
    process.returncode = 0  # `subprocess` never waits for a process that it believes has ended.
    return process.pid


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
    """Standard error shares the pipe of standard output, unless `stderr` is another's handle."""
    argv = [shell or "/bin/sh", "-c", command] if isinstance(command, str) else command
    with _input_file(stdin) as source:
        output, sink = pipes.pipe()
        try:
            process = subprocess.Popen(
                argv,
                stdin=source,
                stdout=sink,
                stderr=sink if stderr is None else stderr,
                cwd=cwd,
                env=env,
                pass_fds=[lifeline.reader] if lifeline else [],
                start_new_session=True,
                **_credentials(user),
            )
        except BaseException:
            output.close()
            raise
        finally:
            os.close(sink)
    if lifeline:
        lifeline.arm(process.pid)
    return process, output


def _input_file(data: bytes | pipes.InputPipe) -> Any:
    """Bytes go in a file, since a command that reads nothing would block whoever fills a pipe."""
    if isinstance(data, pipes.InputPipe):
        return contextlib.nullcontext(data.reader)
    if hasattr(os, "memfd_create"):  # Python from conda-forge or uv lacks it, even on Linux.
        file = open(os.memfd_create("stdin"), "w+b")  # noqa: SIM115
    else:
        import tempfile  # It is imported late, since it costs a megabyte of memory.

        file = tempfile.TemporaryFile()  # noqa: SIM115
    file.write(data)
    file.seek(0)
    return file


def account(user: str | None) -> dict[str, str] | None:
    """The variables that describe `user`, or None if that is who we are."""
    import pwd

    if user is None:
        return None
    try:
        entry = pwd.getpwnam(user)
    except KeyError:
        raise PermissionError(f"there is no user {user!r} on this machine") from None
    if entry.pw_uid == os.geteuid():
        return None
    if os.geteuid() != 0:
        raise PermissionError(f"it must run as {user!r}, and only a node run by root can switch")
    return {"HOME": entry.pw_dir, "USER": user, "LOGNAME": user}


def _credentials(user: str | None) -> dict[str, Any]:
    if user is None or account(user) is None:
        return {}
    import pwd

    entry = pwd.getpwnam(user)
    groups = os.getgrouplist(user, entry.pw_gid)
    return {"user": entry.pw_uid, "group": entry.pw_gid, "extra_groups": groups}


def adopt_orphans() -> None:
    """Makes this process the parent of every descendant whose own parent exits."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def reap() -> list[tuple[int, int]]:
    """The PID and exit code of each child that has ended; a signal's number is negative."""
    ended = []
    with contextlib.suppress(ChildProcessError):
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == 0:
                break
            ended.append((pid, os.waitstatus_to_exitcode(status)))
    return ended


def has_children() -> bool:
    if not hasattr(os, "waitid"):  # macOS has it only from Python 3.13.
        return True
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def usage_of_ended_children() -> int:
    """A number that is 0 at first, and changes whenever this process has waited for a child."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt


def room_for_children() -> int:
    """How many children fit under the limit on open files, at a few descriptors each."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limit == resource.RLIM_INFINITY:
        return 1 << 20
    return max(4, (limit - _RESERVED_DESCRIPTORS) // _DESCRIPTORS_PER_CHILD)


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    names = {member.value: member.name for member in signal.Signals}
    name = names.get(-code, f"signal {-code}")
    return f"was killed by {name}"


def was_killed(code: int) -> bool:
    return code == -signal.SIGKILL
