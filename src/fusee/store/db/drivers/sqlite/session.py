"""Our own connections to a SQLite file."""

import math
import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from typing import Any

from fusee.errors import DatabaseUnavailable, UsageError
from fusee.store.db.dialects.base import Session, T
from fusee.store.db.dialects.dialect import Dialect
from fusee.store.db.dialects.sqlite import SQLiteSession
from fusee.store.db.drivers.sqlite import errors
from fusee.system.files import access, filelock, sqlite_writer
from fusee.system.files.sqlite_writer import SUSPICIOUS_WAIT

_SETTINGS = (
    "fullfsync = ON",  # macOS's plain sync stops at the drive's cache
    "cache_size = -4000",
    "journal_size_limit = 67108864",
    "secure_delete = FAST",  # Debian's build would write out zeros for every freed page
    "temp_store = MEMORY",
)
_NODE_SETTING = "wal_autocheckpoint = 4000"  # one full turn can write the usual 1,000 pages


class OwnSession(SQLiteSession):
    """Writes under a file lock of our own.

    SQLite before 3.51.3 can corrupt its file when a checkpoint races a commit, and its own wait
    for a busy file is unfair. One writer at a time, checkpoints included, cures both.
    """

    def __init__(self, dialect: Dialect, path: str, patience: float, *, for_node: bool) -> None:
        self._path = path
        self._file_identity = access.identity(path)
        self._patience = patience
        self._lock_file: int | None = None
        self._in_wal = False
        self._is_for_node = for_node
        self._busy_timeout = patience if for_node else min(patience, SUSPICIOUS_WAIT)
        connection = sqlite3.connect(
            path, timeout=self._busy_timeout, isolation_level=None, check_same_thread=False
        )
        super().__init__(dialect, connection)
        try:
            self._set_durable(dialect.durable)
            for setting in _SETTINGS:
                self.run(f"PRAGMA {setting}", ())
            if for_node:
                self.run(f"PRAGMA {_NODE_SETTING}", ())
        except BaseException:
            connection.close()
            raise

    def run(self, sql: str, values: Sequence[Any]) -> tuple[list[Any], int]:
        try:
            return super().run(sql, values)
        except errors.STATEMENT_ERRORS as error:
            if errors.is_busy(error) and not (self._is_for_node or self.connection.in_transaction):
                return self._run_patiently(sql, values)
            if self.connection.text_factory is not str or not errors.is_undecodable_row(error):
                raise errors.explain(error, self.dialect.shown) from None
        # Another program has stored bytes that are not UTF-8. They come out as lone surrogates.
        self.connection.text_factory = lambda data: data.decode(errors="surrogateescape")
        try:
            return self.run(sql, values)
        finally:
            self.connection.text_factory = str

    def _run_patiently(self, sql: str, values: Sequence[Any]) -> tuple[list[Any], int]:
        """The file has been busy for a while, and the statement has done nothing yet."""
        self._refuse_to_wait_for_caller()
        deadline = time.monotonic() + self._patience - self._busy_timeout
        while True:
            self._sleep(0.01, deadline)
            try:
                return super().run(sql, values)
            except errors.STATEMENT_ERRORS as error:
                if not errors.is_busy(error):
                    raise errors.explain(error, self.dialect.shown) from None

    def _refuse_to_wait_for_caller(self) -> None:
        if not self._is_for_node and sqlite_writer.is_held_by_this_thread(self._path):
            raise UsageError(sqlite_writer.refusal(self.dialect.shown))

    def run_many(self, sql: str, rows: Any) -> None:
        try:
            super().run_many(sql, rows)
        except errors.STATEMENT_ERRORS as error:
            raise errors.explain(error, self.dialect.shown) from None

    def begin(self, durable: bool | None = None) -> None:
        self._lock_for_writing(self.dialect.durable if durable is None else durable)
        try:
            super().begin()
        except BaseException:
            self._unlock()
            raise

    def alone(self, work: Callable[[Session], T]) -> T:
        self._lock_for_writing(self.dialect.durable)
        try:
            return work(self)
        finally:
            self._unlock()

    def commit(self) -> None:
        self.run("COMMIT", ())
        self._unlock()

    def rollback(self) -> None:
        try:
            if self.connection.in_transaction:
                self.run("ROLLBACK", ())
        finally:
            self._unlock()

    def _lock_for_writing(self, durable: bool) -> None:
        if self._lock_file is None:
            self._lock_file = self._open_lock_file()
        deadline = time.monotonic() + self._patience
        check_at = deadline - self._patience + SUSPICIOUS_WAIT
        pause = 0.00005
        while not filelock.try_lock(self._lock_file):
            if time.monotonic() > check_at:  # A node may have taken this lock, and wait as well.
                check_at = math.inf
                self._refuse_to_wait_for_caller()
            self._sleep(pause, deadline)
            # Most writes end within a millisecond. A longer wait slows its polling only gently.
            pause = min(pause * 2, 0.001) if pause < 0.001 else min(pause * 1.01, 0.02)
        try:
            while not self._in_wal:
                self._enter_wal(deadline)
            if durable != self._durable:
                self._set_durable(durable)
        except BaseException:
            self._unlock()
            raise

    def _open_lock_file(self) -> int:
        try:
            path = os.path.join(self.dialect.run_folder(), "write.lock")
            lock_file = access.open_side_file(path, self._path)
            # The database may have been shared with other users since this file was made. A file
            # that has content or a second name is not our lock, and someone may have planted it.
            found = os.fstat(lock_file)
            if found.st_size == 0 and found.st_nlink == 1:
                access.share_like(lock_file, self._path)
        except OSError as error:
            raise errors.explain(error, self.dialect.shown) from None
        return lock_file

    def _unlock(self) -> None:
        if self._lock_file is not None:
            filelock.unlock(self._lock_file)

    def _set_durable(self, durable: bool) -> None:
        self.run(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}", ())
        self._durable = durable

    def _enter_wal(self, deadline: float) -> None:
        try:
            self.run("PRAGMA journal_mode = WAL", ())
            self._in_wal = True
        except DatabaseUnavailable:  # this switch can fail at once, whatever the busy timeout
            self._sleep(0.01, deadline)

    def _sleep(self, seconds: float, deadline: float) -> None:
        if time.monotonic() > deadline:
            raise errors.busy(self.dialect.shown)
        time.sleep(seconds)

    def usable(self) -> bool:
        """A deleted or replaced file would take our commits and show them to nobody."""
        return access.identity(self._path) == self._file_identity

    def close(self) -> None:
        self.connection.close()
        if self._lock_file is not None:
            os.close(self._lock_file)
            self._lock_file = None
