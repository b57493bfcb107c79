"""Opens our own connections to PostgreSQL, and recognises a caller's."""

from typing import Any

from fusee.store.db.dialects.base import Session
from fusee.store.db.dialects.dialect import Listener
from fusee.store.db.dialects.postgres import GuestSession, Postgres
from fusee.store.db.drivers.postgres.session import OwnSession, listen
from fusee.store.db.drivers.server import ServerDriver

_GUESTS = {("psycopg", "Connection"), ("psycopg2", "connection"), ("fusee", "Bridge")}


class PostgresDriver(ServerDriver, Postgres):
    def connect(self, create: bool, patience: float, lease: float) -> Session:
        return OwnSession(self, patience, lease)

    def visit(self, connection: Any) -> Session | None:
        kinds = {
            (kind.__module__.partition(".")[0], kind.__name__) for kind in type(connection).mro()
        }
        if kinds.isdisjoint(_GUESTS):
            return None
        return GuestSession(self, connection)

    def listen(self, key: str) -> Listener | None:
        return listen(self)
