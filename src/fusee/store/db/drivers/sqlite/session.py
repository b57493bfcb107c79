"""Our own connections to a SQLite file."""

import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from typing import Any

from fusee.errors import DatabaseUnavailable
from fusee.store.db.dialects.base import Session, T
from fusee.store.db.dialects.dialect import Dialect
from fusee.store.db.dialects.sqlite import SQLiteSession
from fusee.store.db.drivers.sqlite import errors
from fusee.system.files import access, filelock

_SETTINGS = (
    "fullfsync = ON",  # macOS's plain sync stops at the drive's cache
    "cache_size = -4000",
    "journal_size_limit = 67108864",
    "secure_delete = FAST",  # Debian's build would write out zeros for every freed page
    "temp_store = MEMORY",
)
_NODE_SETTINGS = ("wal_autocheckpoint = 4000",)  # one full turn can write the usual 1,000 pages


class OwnSession(SQLiteSession):
    """Writes under a file lock of our own.

    SQLite before 3.51.3 can corrupt its file when a checkpoint races a commit, and its own wait
    for a busy file is unfair. One writer at a time, checkpoints included, cures both.
    """

    def __init__(self, dialect: Dialect, path: str, patience: float, *, for_node: bool) -> None:
        self._path = path
        self._file = access.identity(path)
        self._patience = patience
        self._lock: int | None = None
        self._synced = dialect.durable
        self._in_wal = False
        connection = sqlite3.connect(
            path, timeout=patience, isolation_level=None, check_same_thread=False
        )
        super().__init__(dialect, connection)
        try:
            self.run(f"PRAGMA synchronous = {'FULL' if self._synced else 'NORMAL'}", ())
            for setting in _SETTINGS + _NODE_SETTINGS * for_node:
                self.run(f"PRAGMA {setting}", ())
        except BaseException:
            connection.close()
            raise

    def run(self, sql: str, values: Sequence[Any]) -> tuple[list[Any], int]:
        try:
            return super().run(sql, values)
        except sqlite3.Error as error:
            if not str(error).startswith("Could not decode"):
                raise errors.explain(error, self.dialect.shown) from None
        # Another program has stored bytes that are no UTF-8. They come out as lone surrogates.
        self.connection.text_factory = lambda data: data.decode(errors="surrogateescape")
        try:
            return super().run(sql, values)
        finally:
            self.connection.text_factory = str

    def run_many(self, sql: str, rows: Any) -> None:
        try:
            super().run_many(sql, rows)
        except sqlite3.Error as error:
            raise errors.explain(error, self.dialect.shown) from None

    def begin(self, durable: bool | None = None) -> None:
        lock = self._take_lock(durable)
        try:
            super().begin()
        except BaseException:
            filelock.unlock(lock)
            raise

    def alone(self, work: Callable[[Session], T]) -> T:
        lock = self._take_lock(None)
        try:
            return work(self)
        finally:
            filelock.unlock(lock)

    def _take_lock(self, durable: bool | None) -> int:
        if self._lock is None:
            try:
                path = os.path.join(self.dialect.run_folder(), "write.lock")
                self._lock = access.open_side_file(path, self._path)
            except OSError as error:
                raise errors.explain(error, self.dialect.shown) from None
        deadline = time.monotonic() + self._patience
        pause = 0.00005
        while not filelock.try_lock(self._lock):
            self._pause(pause, deadline)
            pause = min(pause * 2, 0.001) if pause < 0.001 else min(pause * 1.01, 0.02)
        try:
            while not self._in_wal:
                self._enter_wal(deadline)
            if self._synced != (durable := self.dialect.durable if durable is None else durable):
                self.run(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}", ())
                self._synced = durable
        except BaseException:
            filelock.unlock(self._lock)
            raise
        return self._lock

    def _enter_wal(self, deadline: float) -> None:
        try:
            self.run("PRAGMA journal_mode = WAL", ())
            self._in_wal = True
        except DatabaseUnavailable:  # this switch can fail at once, whatever the busy timeout
            self._pause(0.01, deadline)

    def _pause(self, seconds: float, deadline: float) -> None:
        if time.monotonic() > deadline:
            raise errors.busy(self.dialect.shown)
        time.sleep(seconds)

    def commit(self) -> None:
        self.run("COMMIT", ())
        filelock.unlock(self._lock or 0)

    def rollback(self) -> None:
        try:
            if self.connection.in_transaction:
                self.run("ROLLBACK", ())
        finally:
            filelock.unlock(self._lock or 0)

    def usable(self) -> bool:
        """A deleted or replaced file would take our commits and show them to nobody."""
        return access.identity(self._path) == self._file

    def close(self) -> None:
        self.connection.close()
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None
