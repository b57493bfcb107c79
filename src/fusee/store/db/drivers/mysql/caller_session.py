"""Sessions on a caller's own connection to MySQL."""

import re
from typing import Any

from fusee.errors import UsageError
from fusee.store.db.dialects.dialect import Dialect
from fusee.store.db.dialects.mysql import MySQLSession

_FOUR_BYTE_CHARACTER = re.compile("[\U00010000-\U0010ffff]")
_SERVER_STATUS_IN_TRANSACTION = 1


class CallerSession(MySQLSession):
    """On PyMySQL or mysqlclient, or a stand-in for aiomysql or asyncmy."""

    def __init__(self, dialect: Dialect, connection: Any) -> None:
        super().__init__(dialect, connection, server_version=connection.get_server_info())

    def join(self) -> bool:
        # mysqlclient does not tell, so there a transaction is taken to be open.
        status = getattr(self.connection, "server_status", _SERVER_STATUS_IN_TRANSACTION)
        return bool(status & _SERVER_STATUS_IN_TRANSACTION) or not self.connection.get_autocommit()

    def _execute(self, cursor: Any, sql: str, values: list[Any]) -> None:
        _check_characters(self.connection.character_set_name(), values)
        cursor.execute(sql, values)


class ConnectorSession(MySQLSession):
    """On mysql-connector-python."""

    def __init__(self, dialect: Dialect, connection: Any) -> None:
        # Newer releases have only the property, and older ones only the method.
        version = getattr(connection, "server_info", None) or connection.get_server_info()
        super().__init__(dialect, connection, server_version=version)

    def join(self) -> bool:
        return bool(self.connection.in_transaction or not self.connection.autocommit)

    def _execute(self, cursor: Any, sql: str, values: list[Any]) -> None:
        """This driver takes no tuple as a value, so each of its items gets a mark of its own."""
        _check_characters(self.connection.charset, values)
        marks = []
        items: list[Any] = []
        for value in values:
            if type(value) is tuple:
                marks.append(f"({', '.join(['%s'] * len(value))})")
                items += value
            else:
                marks.append("%s")
                items.append(value)
        cursor.execute(sql % tuple(marks), items)


def _check_characters(character_set: str, values: list[Any]) -> None:
    """Outside strict mode, the server would store question marks in their place."""
    if character_set in ("utf8", "utf8mb3"):
        for value in values:
            if type(value) is str and (found := _FOUR_BYTE_CHARACTER.search(value)):
                raise UsageError(
                    f"connection has the character set {character_set}, which cannot carry "
                    f"{found[0]!r}. Open it with the character set utf8mb4."
                )
