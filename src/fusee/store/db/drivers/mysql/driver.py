"""Opens our own connections to MySQL, and recognises a caller's."""

from typing import Any

from fusee.store.db.dialects.base import Session
from fusee.store.db.dialects.mysql import MySQL
from fusee.store.db.drivers.driver import class_names
from fusee.store.db.drivers.mysql.caller_session import CallerSession, ConnectorSession
from fusee.store.db.drivers.mysql.session import OwnSession
from fusee.store.db.drivers.server import ServerDriver


class MySQLDriver(ServerDriver, MySQL):
    def connect(self, create: bool, patience: float, lease: float) -> Session:
        return OwnSession(self, patience, lease)

    def session_on(self, connection: Any) -> Session | None:
        classes = class_names(connection)
        if classes & {
            (name, "Connection") for name in ("pymysql", "MySQLdb", "aiomysql", "asyncmy")
        }:
            return CallerSession(self, connection)
        if classes & {("mysql", "MySQLConnectionAbstract"), ("mysql", "PooledMySQLConnection")}:
            return ConnectorSession(self, connection)
        return None
