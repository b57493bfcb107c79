"""A named lock: a file in the machine's lock folder, which exists while the lock is in use.

A holder removes the file before it unlocks it. So whoever gets a lock checks that the path still
leads to the file that it locked, and starts again if not.
"""

from __future__ import annotations

import atexit
import os
from _blake2 import blake2b  # Importing hashlib would load OpenSSL, which is slow.
from functools import lru_cache
from stat import S_ISREG

from fusee.locks.common.holder import LockError, printable, title
from fusee.locks.local.files import record
from fusee.locks.local.files.open_file import OpenLockFile
from fusee.system.files import lockfolder
from fusee.system.files.filelock import try_lock, wait_lock

PREFIX = "fusee-"
SUFFIX = ".lock"


def folders() -> tuple[str, ...]:
    """One, or two that are both used."""
    return _folders(os.environ.get("FUSEE_LOCK_DIR"))


@lru_cache(maxsize=4)
def _folders(setting: str | None) -> tuple[str, ...]:
    if setting and not os.path.isabs(setting):
        raise LockError(
            f"FUSEE_LOCK_DIR is {setting!r}, which is another folder for each current directory. "
            "Give an absolute path."
        )
    return (setting,) if setting else lockfolder.default_folders()


class NamedFile:
    """The file is named by a hash of the lock's name, so that any text is a safe name."""

    __slots__ = ("_command", "name", "path", "shared")

    def __init__(
        self,
        name: str,
        folder: str,
        *,
        shared: bool = False,
        command: str | None = None,
        namespace: bytes = b"",
    ) -> None:
        digest = blake2b(namespace + record.encode(name), digest_size=16).hexdigest()
        self.path = f"{folder}{os.sep}{PREFIX}{digest}{SUFFIX}"
        self.name = name
        self.shared = shared
        self._command = command

    def acquire(self, *, block: bool) -> OpenLockFile | None:
        """Returns the locked file, or None if the lock is held and `block` is false."""
        try:
            while True:
                fd = lockfolder.open_shared(self.path, likely_there=self.path in _reuse.kept)
                file = OpenLockFile(fd, self.path)
                try:
                    if not try_lock(fd, shared=self.shared):
                        _require_plain_file(os.fstat(fd))
                        if not block:
                            file.close()
                            return None
                        wait_lock(fd, shared=self.shared)
                    size = _size_if_still_there(file)
                    if size is not None:
                        self._write_record(file, size)
                        return file
                except BaseException:
                    file.close()
                    raise
                file.close()
        except OSError as error:
            if error.errno is None:
                raise  # A signal handler raised it, such as the caller's own TimeoutError.
            reason = "it is a symlink" if os.path.islink(self.path) else error.strerror
            raise LockError(
                f"{title(self.name)} cannot use {printable(self.path, 1000)}: {reason}. Remove "
                "what is there, or set FUSEE_LOCK_DIR to a folder that all its users can write to."
            ) from None

    def _write_record(self, file: OpenLockFile, size: int) -> None:
        """A record that is already there may tell that the last holder died."""
        if size:
            data = lockfolder.read(file.fd)
            if data.startswith(record.HELD) and (left_behind := record.parse(data)):
                file.previous = left_behind.holder()
        _write(file, record.compose(self.name, shared=self.shared, command=self._command))

    def release(self, file: OpenLockFile) -> None:
        if self.shared and not _lock_if_unused(file):
            file.close()  # Others still share the lock, and the last of them removes the file.
        elif _reuse.should_keep(self.path):
            _write(file, record.RELEASED)
            file.close()
        else:
            _remove(file)

    def record(self) -> record.Record | None:
        return read_record(self.path)


def mark_released(file: OpenLockFile) -> None:
    for one in filter(None, (file, file.sidecar)):
        _write(one, record.RELEASED)


def read_record(path: str) -> record.Record | None:
    try:
        file = OpenLockFile(lockfolder.open_existing(path), path)
        try:
            return record.parse(lockfolder.read(file.fd))
        finally:
            file.close()
    except OSError:
        return None


def _require_plain_file(status: os.stat_result) -> None:
    if not S_ISREG(status.st_mode):
        raise OSError(0, "it is not a plain file")
    if status.st_nlink > 1:
        raise OSError(0, "it is a hard link to another file")


def _size_if_still_there(file: OpenLockFile) -> int | None:
    """The file's size, or None if it was removed after it was opened."""
    opened = os.fstat(file.fd)
    try:
        at_path = os.lstat(file.path)
    except FileNotFoundError:
        return None
    if at_path.st_ino != opened.st_ino:
        return None
    # The check goes by the path. If someone planted a hard link and has removed it since, the
    # open file is their target and has a link count of one.
    _require_plain_file(at_path)
    return at_path.st_size


def _lock_if_unused(file: OpenLockFile) -> bool:
    """Takes the exclusive lock, which is needed to remove the file, if nobody else has a lock."""
    return try_lock(file.fd) and _size_if_still_there(file) is not None


def _write(file: OpenLockFile, data: bytes) -> None:
    try:
        lockfolder.write(file.fd, data, 0)
    except OSError:
        return  # With a full disk or a read-only file the record is missing, but the lock works.


def _remove(file: OpenLockFile) -> None:
    try:
        if not lockfolder.remove_held(file.path):
            _write(file, record.RELEASED)
    finally:
        file.close()
    lockfolder.remove_closed(file.path)


class _FileReuse:
    """Keeps the file of a name that is taken over and over, until another name or the exit.

    Making and removing the file costs three times as much as all the rest of a lock.
    """

    KEEP_AFTER = 50  # A file is kept once its name has been released this often in a row.

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._last_path = ""
        self._repeats = 0
        self.kept: set[str] = set()

    def should_keep(self, path: str) -> bool:
        if path != self._last_path:
            self._last_path = path
            self._repeats = 0
            if self.kept:
                self.remove_kept_files()
        self._repeats += 1
        if self._repeats < self.KEEP_AFTER:
            return False
        self.kept.add(path)
        return True

    def remove_kept_files(self) -> None:
        for path in self.kept.copy():
            self.kept.discard(path)
            try:
                file = OpenLockFile(lockfolder.open_existing(path), path)
            except OSError:
                continue
            try:
                # A record that says `HELD` stays, to tell the next holder of a death.
                if _lock_if_unused(file) and not lockfolder.read(file.fd).startswith(record.HELD):
                    _remove(file)
            except OSError:
                continue
            finally:
                file.close()


_reuse = _FileReuse()
atexit.register(_reuse.remove_kept_files)
lockfolder.after_fork(_reuse.reset)
