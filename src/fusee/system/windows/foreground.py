"""A child cannot inherit a lock here, so it dies with its wrapper instead."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence

from fusee.system.windows import jobs, kernel, shell

assert sys.platform == "win32"


def shell_command(text: str) -> list[str]:
    return [shell.default(), "/c", text]


class Foreground:
    def __init__(self, argv: Sequence[str], variables: dict[str, str], fds: Sequence[int]):
        self.interrupted = False
        # The wrapper joins first, so that the command is in the job from its start.
        self._job = jobs.Job()
        self._job.enclose(os.getpid(), kernel.THIS_PROCESS)
        for number in signal.SIGINT, signal.SIGBREAK:  # The console tells the command too.
            signal.signal(number, self._note_interrupt)
        # cmd.exe has its own rules for quotes, so its text must not be quoted as an argument.
        is_shell_text = list(argv) == shell_command(argv[-1])
        command = argv[-1] if is_shell_text else argv
        env = os.environ | variables
        try:
            self._process = subprocess.Popen(
                shell.command_line(command, shell=None, env=env, cwd=""), env=env
            )
        except OSError:
            self.close()
            raise
        self.pid = self._process.pid

    def _note_interrupt(self, number: int, frame: object) -> None:
        self.interrupted = True

    def start_guard(self, fds: Sequence[int], take_over: Callable[[float], None]) -> None:
        """No guard is needed, since the command dies with its wrapper."""

    def tell_guard(self, deadline: float) -> None:
        pass

    def wait(self, seconds: float) -> int | None:
        try:
            return self._process.wait(min(seconds, 0.2))
        except subprocess.TimeoutExpired:
            return None

    def close(self) -> None:
        self._job.release()  # What the command left running on purpose may go on.

    def repeat_ctrl_c(self) -> None:
        pass
