"""A lock on a file of the user's choice, as flock(1) and PHP take it. It is never written to."""

from __future__ import annotations

import errno
import os

from fusee.locks.local.hold import Hold
from fusee.locks.local.holder import LockError, title
from fusee.locks.local.named import NamedFile
from fusee.locks.local.record import Record
from fusee.system.files import lockfolder
from fusee.system.files.filelock import try_lock, wait_lock


class PathFile:
    """A wrapper, which gives its `command`, also describes itself in a named lock: the note."""

    __slots__ = ("_command", "name", "path", "shared")

    def __init__(self, path: str, shared: bool, command: str | None) -> None:
        self.name = path
        # Not abspath, which reads `link/..` without following the link.
        self.path = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
        self.shared = shared
        self._command = command

    def take(self, block: bool) -> Hold | None:
        try:
            try:
                hold = self._lock(block, writable=False)
            except OSError as error:
                if error.errno != errno.EBADF:
                    raise
                hold = self._lock(block, writable=True)  # NFS wants that for an exclusive lock
        except OSError as error:
            if error.errno is None:
                raise  # from a signal handler
            raise LockError(
                f"{title(self.name)} cannot be opened: {error.strerror}. "
                "Give a file that this user can read, or create in a folder that exists."
            ) from None
        if hold and self._command is not None:
            try:
                hold.note = self._note().take(block=False)
            except LockError:
                return hold  # a path lock must work without the lock folder
            hold.previous = hold.note.previous if hold.note else None
        return hold

    def _lock(self, block: bool, writable: bool) -> Hold | None:
        while True:
            hold = Hold(os.open(self.path, os.O_RDWR) if writable else self._open(), self.path)
            try:
                if block:
                    wait_lock(hold.fd, self.shared)
                elif not try_lock(hold.fd, self.shared):
                    hold.close()
                    return None
                if os.path.samestat(os.fstat(hold.fd), os.stat(self.path)):
                    return hold
            except FileNotFoundError:
                pass  # some scripts remove their lock file when they are done
            except BaseException:
                hold.close()
                raise
            hold.close()

    def _open(self) -> int:
        # In two steps, for protected_regular, and so that no symlink makes a file elsewhere.
        try:
            return lockfolder.open_unwritten(self.path, create=False)
        except FileNotFoundError:
            try:
                return lockfolder.open_unwritten(self.path, create=True)
            except FileExistsError:
                return lockfolder.open_unwritten(self.path, create=False)

    def _note(self) -> NamedFile:
        real = os.path.realpath(self.path)
        return NamedFile(real, self.shared, self._command, realm=b"\xff")  # in no UTF-8 name

    def give_back(self, hold: Hold) -> None:
        try:
            if hold.note:
                self._note().give_back(hold.note)
        finally:
            hold.close()

    def record(self) -> Record | None:
        try:
            return self._note().record()
        except LockError:
            return None
