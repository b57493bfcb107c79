"""Turns a command into what `CreateProcess` takes."""

import errno
import os
import subprocess
from collections.abc import Mapping, Sequence


def default() -> str:
    return os.environ.get("COMSPEC", "cmd.exe")


def command_line(
    command: str | Sequence[str], *, shell: str | None, env: Mapping[str, str], cwd: str
) -> str:
    """Text goes to the shell. A list's program is found as that shell would find it."""
    argv = [shell or default(), "-c", command] if isinstance(command, str) else list(command)
    argv[0] = _program(argv[0], env, cwd)
    if not isinstance(command, str) or os.path.basename(argv[0]).lower() != "cmd.exe":
        return subprocess.list2cmdline(argv)
    if "\n" in command.strip():
        raise OSError("cmd.exe would run only its first line; join them with &&, or use a file")
    return f'"{argv[0]}" /d /s /c "{command.strip()}"'  # cmd.exe has its own rules for quotes.


def _program(name: str, env: Mapping[str, str], cwd: str) -> str:
    """Windows itself would search our PATH and folder, not the command's, and only for an .exe."""
    known = env.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").lower().split(";")
    _, extension = os.path.splitext(name)
    endings = [""] if extension.lower() in known else known
    folders = [""] if os.path.dirname(name) else env.get("PATH", "").split(os.pathsep)
    for folder in folders:
        for ending in endings:
            path = os.path.join(cwd, folder.strip('"'), name + ending)
            if os.path.isfile(path):
                return os.path.abspath(path)
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
