"""Who is alive on this machine: a node holds a file lock, and the kernel frees it at its death."""

import contextlib
import os
import time
import zlib
from collections.abc import Callable, Iterator

from fusee.system.files import access, filelock, tickets
from fusee.system.processes import identity, ledger, tree

_NODE, _KEEPER, _LEDGER, _BELL = ".node", ".keeper", ".ledger", ".bell"


def _prefix(app: str) -> str:
    return f"{zlib.crc32(app.encode()):08x}"


class Presence:
    """The files of one node. Jobs never inherit its lock, so none of them can keep it alive."""

    def __init__(self, folder: str, key: str) -> None:
        self.key = key
        self._folder = folder
        self._base = os.path.join(folder, key)
        self.ledger = self._base + _LEDGER
        self.keeper_lock = self._base + _KEEPER
        self._fd: int | None = None

    @classmethod
    def create(cls, folder: str, app: str) -> "Presence":
        presence = cls(folder, (_prefix(app) + os.urandom(16).hex())[: ledger.KEY_LENGTH])
        presence.hold()
        return presence

    def hold(self) -> None:
        """Takes the lock; and again, if someone has deleted the file."""
        if self._fd is not None and self.exists():
            return
        os.makedirs(self._folder, 0o700, exist_ok=True)
        old, self._fd = self._fd, access.open_side_file(self._base + _NODE, self._folder)
        filelock.wait_lock(self._fd)
        os.write(self._fd, identity.pid_space().encode())  # last: an empty file is not yet locked
        if old is not None:
            os.close(old)

    def new_ledger(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.ledger)
        ledger.create(self.ledger)
        os.close(access.open_side_file(self.keeper_lock, self._folder))

    def exists(self) -> bool:
        return os.path.exists(self._base + _NODE)

    def is_dead(self) -> bool:
        try:
            fresh = not os.path.getsize(self._base + _NODE) and self.age() < 10
            return not fresh and _is_free(self._base + _NODE)
        except OSError:
            return False

    def age(self) -> float:
        return time.time() - os.path.getmtime(self._base + _NODE)

    def end_processes(self, patience: float = 0.2) -> bool:
        """Kills whatever still runs of this node's jobs. True once nothing does."""
        try:
            with open(self._base + _NODE) as file:
                # Another user's ledger could name any process at all.
                killable = file.read() == identity.pid_space() and access.is_ours(self.ledger)
            if killable and not self._kill(patience):
                return False
            return _within(patience, lambda: _is_free(self.keeper_lock))
        except FileNotFoundError:  # it never had a keeper, or another node has cleaned up
            return True

    def _kill(self, patience: float) -> bool:
        # Twice: the keeper's death cuts the lines of descent, and its life may start one more.
        keeper, trees = ledger.recorded(self.key, self.ledger)
        tree.kill(trees, patience)
        tree.kill_one(keeper.pid, keeper.started)
        if not _within(patience, lambda: not identity.is_alive(keeper.pid, keeper.started)):
            return False
        trees = ledger.recorded(self.key, self.ledger)[1]
        # Until its exec, a child still carries the keeper's marker.
        return tree.kill([*trees, keeper._replace(pid=0)] if keeper.pid else trees, patience)

    def remove(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None
        own_files = [self._base + suffix for suffix in (_LEDGER, _KEEPER, _BELL, _NODE)]
        for path in (*tickets.files_beside(self.ledger), *own_files):
            with contextlib.suppress(OSError):
                os.unlink(path)


def _within(seconds: float, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.002)
    return met


def _is_free(path: str) -> bool:
    fd = os.open(path, os.O_RDONLY)
    try:
        return filelock.try_lock(fd, shared=True)  # shared, so that two who look see the same
    finally:
        os.close(fd)


def all_in(folder: str, app: str) -> Iterator[Presence]:
    for name in os.listdir(folder):
        if name.startswith(_prefix(app)) and name.endswith(_NODE):
            yield Presence(folder, name.removesuffix(_NODE))
