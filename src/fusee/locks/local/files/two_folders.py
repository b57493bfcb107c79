"""A named lock on a machine that has no one folder which every process is sure to share.

It has a file in each of two folders, so programs exclude each other if they share either.
"""

from __future__ import annotations

from fusee.locks.common.holder import Holder, LockError
from fusee.locks.local.files.named import NamedFile
from fusee.locks.local.files.open_file import OpenLockFile
from fusee.locks.local.files.record import Record


class TwoFiles:
    """The second file is held as the sidecar of the first."""

    def __init__(self, first: NamedFile, second: NamedFile) -> None:
        self.name = first.name
        self._first = first
        self._second = second
        self._contended = first  # The holder is looked for here.
        self._previous: Holder | None = None  # A try that fails has wiped its record.

    @property
    def path(self) -> str:
        return self._contended.path

    def acquire(self, *, block: bool) -> OpenLockFile | None:
        """It never waits for one file while it has the other, and so seems to hold the lock."""
        while True:
            self._contended = self._first
            file = self._first.acquire(block=block)
            if file is None:
                return None
            self._previous = file.previous or self._previous
            has_both = False
            try:
                has_both = self._add_second(file)
            finally:
                if not has_both:
                    self._first.release(file)
            if has_both:
                file.previous = self._previous
                return file
            self._contended = self._second
            if not block:
                return None
            if freed := self._second.acquire(block=True):
                self._previous = freed.previous or self._previous
                self._second.release(freed)

    def _add_second(self, file: OpenLockFile) -> bool:
        try:
            file.sidecar = self._second.acquire(block=False)
        except LockError:
            return True  # A sandbox may forbid that folder, and the first one still works.
        if file.sidecar is None:
            return False
        self._previous = self._previous or file.sidecar.previous
        return True

    def release(self, file: OpenLockFile) -> None:
        try:
            if file.sidecar:
                self._second.release(file.sidecar)
        finally:
            self._first.release(file)

    def record(self) -> Record | None:
        return self._contended.record()
