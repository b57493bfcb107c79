"""Opens our own connections to a SQLite file, and recognises a caller's."""

import os
import sqlite3
import time
from typing import Any

from fusee.errors import DatabaseError
from fusee.store.db.dialects.base import Session
from fusee.store.db.dialects.dialect import Listener
from fusee.store.db.dialects.sqlite import SQLite, SQLiteSession
from fusee.store.db.drivers.driver import Driver, class_names
from fusee.store.db.drivers.sqlite import errors
from fusee.store.db.drivers.sqlite.session import OwnSession
from fusee.system.files import access
from fusee.system.ipc import doorbell

_OLDEST_VERSION = (3, 33)  # the first with UPDATE ... FROM
_RING_GAP = 0.001  # a node that was woken looks again soon, so it misses nothing


class SQLiteDriver(Driver, SQLite):
    def __init__(self, path: str, durable: bool) -> None:
        super().__init__(durable)
        self.shown = path
        self.path = os.path.realpath(path)
        self._run_folder = self.path + "-run"
        self._last_rung = 0.0

    def connect(self, create: bool, patience: float, lease: float) -> Session:
        try:
            self.check_version_and_place()
            if not os.path.exists(self.path):
                self._create(allowed=create)
            return OwnSession(self, self.path, patience, for_node=bool(lease))
        except (OSError, sqlite3.Error) as error:
            raise errors.explain(error, self.shown) from None

    def check_version_and_place(self) -> None:
        _check_version()
        if kind := access.network_file_system(self.path):
            raise DatabaseError(
                f"{self.shown} is on a network file system ({kind}), where SQLite cannot lock "
                "safely. Put it on a local disk, or use PostgreSQL or MySQL."
            )
        if os.path.isdir(self.path):
            raise DatabaseError(f"{self.shown} is a folder; give the path of a database file.")
        # SQLite would leave read-only side files, which go on refusing after a chmod of the file.
        unopened = os.path.exists(self.path) and not os.path.exists(self.path + "-wal")
        if unopened and not os.access(self.path, os.W_OK):
            raise PermissionError("it is read-only")

    def _create(self, *, allowed: bool) -> None:
        if not allowed:
            raise DatabaseError(
                f"There is no database at {self.shown}. Check the path, or make it with "
                "`fusee add`, `fusee run` or `fusee migrate`."
            )
        os.makedirs(os.path.dirname(self.path), 0o700, exist_ok=True)
        access.create_private(self.path)

    def session_on(self, connection: Any) -> Session | None:
        if not class_names(connection) & {("sqlite3", "Connection"), ("aiosqlite", "Connection")}:
            return None
        _check_version()
        return SQLiteSession(self, connection)

    def run_folder(self) -> str:
        access.make_side_folder(self._run_folder, self.path)
        return self._run_folder

    def listen(self, key: str) -> Listener | None:
        return doorbell.Doorbell(self.run_folder(), key)

    def ring(self) -> None:
        if (now := time.perf_counter()) - self._last_rung > _RING_GAP:
            self._last_rung = now
            doorbell.ring(self._run_folder)

    def is_private(self) -> bool:
        return not access.others_can_write(self.path)


def _check_version() -> None:
    if sqlite3.sqlite_version_info < _OLDEST_VERSION:
        raise DatabaseError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and Fusee needs "
            f"{'.'.join(map(str, _OLDEST_VERSION))} or newer. Use a Python with a newer one, such "
            "as uv's or conda-forge's, or use PostgreSQL or MySQL."
        )
