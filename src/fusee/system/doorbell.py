"""Wakes the nodes of one SQLite file. It is only a hint: they also poll."""

import contextlib
import os
import stat

from fusee.system.files import share_like

_SUFFIX = ".bell"


class Doorbell:
    """A node's end: a named pipe in the database's run folder."""

    def __init__(self, folder: str, key: str) -> None:
        self._path = os.path.join(folder, key + _SUFFIX)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path)
        os.mkfifo(self._path, 0o600)
        self._fd = os.open(self._path, os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW)
        share_like(self._fd, folder)

    def fileno(self) -> int:
        return self._fd

    def clear(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self._fd, 1 << 16)

    def close(self) -> None:
        os.close(self._fd)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path)


def ring(folder: str) -> None:
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            if name.endswith(_SUFFIX):
                _ring(os.path.join(folder, name))


def _ring(path: str) -> None:
    # Opened for reading too, so that a dead node's pipe cannot raise SIGPIPE in the caller.
    with contextlib.suppress(OSError):
        fd = os.open(path, os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW)
        try:
            if stat.S_ISFIFO(os.fstat(fd).st_mode):
                os.write(fd, b".")
        finally:
            os.close(fd)
