"""Opens our own connections to PostgreSQL, and recognises a caller's."""

import time
from typing import Any

from fusee.store.db.dialects.base import Session
from fusee.store.db.dialects.dialect import Listener
from fusee.store.db.dialects.postgres import AsyncpgSession, CallerSession, Postgres
from fusee.store.db.drivers.driver import class_names
from fusee.store.db.drivers.postgres import listener
from fusee.store.db.drivers.postgres.session import OwnSession
from fusee.store.db.drivers.server import ServerDriver

_NOTIFY_GAP = 0.01  # a node that was woken polls closely for a while, so it misses nothing
_CALLER_CONNECTIONS = {
    ("psycopg", "Connection"),
    ("psycopg2", "connection"),
    ("psycopg", "AsyncConnection"),
}
_ASYNCPG_CONNECTIONS = {("asyncpg", "Connection"), ("asyncpg", "PoolConnectionProxy")}


class PostgresDriver(ServerDriver, Postgres):
    def connect(self, create: bool, patience: float, lease: float) -> Session:
        return OwnSession(self, patience, lease)

    def session_on(self, connection: Any) -> Session | None:
        classes = class_names(connection)
        if classes & _CALLER_CONNECTIONS:
            return CallerSession(self, connection)
        if classes & _ASYNCPG_CONNECTIONS:
            return AsyncpgSession(self, connection)
        return None

    def is_time_to_announce(self) -> bool:
        return time.monotonic() - self.last_notified > _NOTIFY_GAP

    def listen(self, key: str) -> Listener | None:
        return listener.listen(self)
