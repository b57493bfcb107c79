"""Opens our own connections to PostgreSQL, and recognises a caller's."""

from typing import Any

from fusee.store.db.dialects.base import Session
from fusee.store.db.dialects.dialect import Listener
from fusee.store.db.dialects.postgres import CallerSession, Postgres
from fusee.store.db.drivers.driver import class_names
from fusee.store.db.drivers.postgres import listener
from fusee.store.db.drivers.postgres.session import OwnSession
from fusee.store.db.drivers.server import ServerDriver

_CALLER_CONNECTIONS = {("psycopg", "Connection"), ("psycopg2", "connection"), ("fusee", "Bridge")}


class PostgresDriver(ServerDriver, Postgres):
    def connect(self, create: bool, patience: float, lease: float) -> Session:
        return OwnSession(self, patience, lease)

    def session_on(self, connection: Any) -> Session | None:
        if class_names(connection) & _CALLER_CONNECTIONS:
            return CallerSession(self, connection)
        return None

    def listen(self, key: str) -> Listener | None:
        return listener.listen(self)
