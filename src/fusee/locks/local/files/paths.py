"""A lock on a file of the user's choice, as flock(1) and PHP take it."""

from __future__ import annotations

import errno
import os

from fusee.locks.common.holder import LockError, title
from fusee.locks.local.files.named import NamedFile, folders
from fusee.locks.local.files.open_file import OpenLockFile
from fusee.locks.local.files.record import Record
from fusee.system.files import lockfolder
from fusee.system.files.filelock import try_lock, wait_lock

_SIDECAR_NAMESPACE = b"\xff"  # No UTF-8 text has this byte, so no named lock has the same file.


class PathFile:
    """The user's file is never written to, so it cannot say who holds it.

    A wrapper, which gives its `command`, therefore also takes a named lock for the path and keeps
    its record there. That second lock is the sidecar.
    """

    __slots__ = ("_command", "name", "path", "shared")

    def __init__(self, path: str, *, shared: bool, command: str | None) -> None:
        self.name = path
        # `abspath` will not do, since it shortens `link/..` without following the link.
        self.path = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
        self.shared = shared
        self._command = command

    def acquire(self, *, block: bool) -> OpenLockFile | None:
        """Returns the locked file, or None if the lock is held and `block` is false."""
        try:
            try:
                file = self._lock(block=block, writable=False)
            except OSError as error:
                if error.errno != errno.EBADF:
                    raise
                # NFS gives an exclusive lock only on a file that is open for writing.
                file = self._lock(block=block, writable=True)
        except OSError as error:
            if error.errno is None:
                raise  # A signal handler raised it.
            raise LockError(
                f"{title(self.name)} cannot be opened: {error.strerror}. "
                "Give a file that this user can read, or create in a folder that exists."
            ) from None
        if file and self._command is not None:
            try:
                file.sidecar = self._sidecar().acquire(block=False)
            except LockError:
                return file  # A path lock must work even where the lock folder does not.
            if file.sidecar:
                file.previous = file.sidecar.previous
        return file

    def _lock(self, *, block: bool, writable: bool) -> OpenLockFile | None:
        while True:
            fd = os.open(self.path, os.O_RDWR) if writable else self._open_or_create()
            file = OpenLockFile(fd, self.path)
            try:
                if block:
                    wait_lock(fd, shared=self.shared)
                elif not try_lock(fd, shared=self.shared):
                    file.close()
                    return None
                if os.path.samestat(os.fstat(fd), os.stat(self.path)):
                    return file
            except FileNotFoundError:
                pass  # Some scripts remove their lock file when they are done.
            except BaseException:
                file.close()
                raise
            file.close()

    def _open_or_create(self) -> int:
        # One call with O_CREAT would be refused by Linux's protected_regular for another user's
        # file, and would follow a dangling symlink to make a file elsewhere.
        try:
            return lockfolder.open_read_only(self.path, create=False)
        except FileNotFoundError:
            try:
                return lockfolder.open_read_only(self.path, create=True)
            except FileExistsError:
                return lockfolder.open_read_only(self.path, create=False)

    def _sidecar(self) -> NamedFile:
        return NamedFile(
            os.path.realpath(self.path),
            folders()[0],
            shared=self.shared,
            command=self._command,
            namespace=_SIDECAR_NAMESPACE,
        )

    def release(self, file: OpenLockFile) -> None:
        try:
            if file.sidecar:
                self._sidecar().release(file.sidecar)
        finally:
            file.close()

    def record(self) -> Record | None:
        try:
            return self._sidecar().record()
        except LockError:
            return None
