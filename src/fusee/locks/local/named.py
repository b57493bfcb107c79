"""A named lock: a file in the machine's lock folder, which exists while the lock is in use.

A holder removes the file before it unlocks it. So whoever gets a lock checks that the path still
leads to the file that it locked, and starts again if not.
"""

from __future__ import annotations

import atexit
import os
from _blake2 import blake2b  # hashlib would load OpenSSL first
from functools import lru_cache
from stat import S_ISREG

from fusee.locks.local import record
from fusee.locks.local.hold import Hold
from fusee.locks.local.holder import LockError, printable, title
from fusee.system.files import lockfolder
from fusee.system.files.filelock import try_lock, wait_lock

PREFIX, SUFFIX = "fusee-", ".lock"


def folder() -> str:
    return _folder(os.environ.get("FUSEE_LOCK_DIR"))


@lru_cache(maxsize=4)
def _folder(setting: str | None) -> str:
    if setting and not os.path.isabs(setting):
        raise LockError(
            f"FUSEE_LOCK_DIR is {setting!r}, which is another folder for each current directory. "
            "Give an absolute path."
        )
    return setting or lockfolder.default_folder()


class NamedFile:
    """The file is named by a hash, so any text is a safe name. `realm` keeps equal names apart."""

    __slots__ = ("_command", "name", "path", "shared")

    def __init__(self, name: str, shared: bool, command: str | None, realm: bytes = b"") -> None:
        digest = blake2b(realm + record.encode(name), digest_size=16).hexdigest()
        self.path = f"{folder()}{os.sep}{PREFIX}{digest}{SUFFIX}"
        self.name = name
        self.shared = shared
        self._command = command

    def take(self, block: bool) -> Hold | None:
        try:
            while True:
                hold = Hold(lockfolder.open_shared(self.path, self.path in _streak.kept), self.path)
                try:
                    if not try_lock(hold.fd, self.shared):
                        _check(os.fstat(hold.fd))
                        if not block:
                            hold.close()
                            return None
                        wait_lock(hold.fd, self.shared)
                    if (size := _size_if_current(hold)) is not None:
                        self._sign(hold, size)
                        return hold
                except BaseException:
                    hold.close()
                    raise
                hold.close()
        except OSError as error:
            if error.errno is None:
                raise  # from a signal handler, such as the caller's own TimeoutError
            reason = "it is a symlink" if os.path.islink(self.path) else error.strerror
            raise LockError(
                f"{title(self.name)} cannot use {printable(self.path, 1000)}: {reason}. Remove "
                "what is there, or set FUSEE_LOCK_DIR to a folder that all its users can write to."
            ) from None

    def _sign(self, hold: Hold, size: int) -> None:
        if size and (data := lockfolder.read(hold.fd))[:1] == record.HELD:
            found = record.parse(data)
            hold.previous = found.holder() if found else None
        _write(hold, record.compose(self.name, self.shared, self._command))

    def give_back(self, hold: Hold) -> None:
        if self.shared and not (try_lock(hold.fd) and _size_if_current(hold) is not None):
            hold.close()  # others still share it; the last one removes the file
        elif _streak.keeps(self.path):
            _write(hold, record.RELEASED)
            hold.close()
        else:
            _remove(hold)

    def mark_released(self, hold: Hold) -> None:
        _write(hold, record.RELEASED)

    def record(self) -> record.Record | None:
        return read_record(self.path)


def read_record(path: str) -> record.Record | None:
    try:
        hold = Hold(lockfolder.open_existing(path), path)
        try:
            return record.parse(lockfolder.read(hold.fd))
        finally:
            hold.close()
    except OSError:
        return None


def _check(file: os.stat_result) -> None:
    if not S_ISREG(file.st_mode):
        raise OSError(0, "it is not a plain file")
    if file.st_nlink > 1:
        raise OSError(0, "it is a hard link to another file")


def _size_if_current(hold: Hold) -> int | None:
    """The file's size, or None if it was removed after it was opened."""
    opened = os.fstat(hold.fd)
    try:
        named = os.lstat(hold.path)
    except FileNotFoundError:
        return None
    if named.st_ino != opened.st_ino:
        return None
    _check(named)  # by name: a planted link that was removed since leaves a count of one
    return named.st_size


def _write(hold: Hold, data: bytes) -> None:
    try:
        lockfolder.write(hold.fd, data, 0)
    except OSError:
        return  # a full disk or a read-only file costs the hint, not the lock


def _remove(hold: Hold) -> None:
    try:
        if not lockfolder.remove_held(hold.path):
            _write(hold, record.RELEASED)
    finally:
        hold.close()
    lockfolder.remove_closed(hold.path)


class _Streak:
    """Spares the file of a name that is taken over and over, until another name or the exit.

    Making and removing the file costs three times as much as all the rest of a lock.
    """

    LENGTH = 50

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._path = ""
        self._count = 0
        self.kept: set[str] = set()

    def keeps(self, path: str) -> bool:
        if path != self._path:
            self._path, self._count = path, 0
            if self.kept:
                self.sweep()
        self._count += 1
        if self._count < self.LENGTH:
            return False
        self.kept.add(path)
        return True

    def sweep(self) -> None:
        for path in self.kept.copy():
            self.kept.discard(path)
            try:
                hold = Hold(lockfolder.open_existing(path), path)
            except OSError:
                continue
            try:
                unused = try_lock(hold.fd) and _size_if_current(hold) is not None
                if unused and lockfolder.read(hold.fd)[:1] != record.HELD:
                    _remove(hold)
            except OSError:
                continue
            finally:
                hold.close()


_streak = _Streak()
atexit.register(_streak.sweep)
lockfolder.after_fork(_streak.forget)
