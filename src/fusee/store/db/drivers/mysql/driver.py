"""Opens our own connections to MySQL, and recognises a caller's."""

from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import pymysql
from pymysql.constants import CLIENT

from fusee.errors import UsageError
from fusee.store.db.dialects.base import Session
from fusee.store.db.dialects.mysql import MySQL, MySQLSession
from fusee.store.db.drivers.mysql.session import OwnSession
from fusee.store.db.drivers.server import CONNECT_TIMEOUT, ServerDriver

_URL_OPTIONS = ("unix_socket", "ssl_ca", "ssl_cert", "ssl_key", "read_default_file")
_URL_FLAGS = ("ssl_verify_cert", "ssl_verify_identity", "ssl_disabled")


class MySQLDriver(ServerDriver, MySQL):
    def connect(self, create: bool, patience: float, lease: float) -> Session:
        timeout = patience + 2
        try:
            connection = pymysql.connect(
                **self._address(),
                autocommit=True,
                charset="utf8mb4",
                client_flag=CLIENT.FOUND_ROWS,  # else a renewal that changes nothing looks lost
                connect_timeout=CONNECT_TIMEOUT,
                read_timeout=timeout,
                write_timeout=timeout,
            )
        except (pymysql.Error, OSError) as error:
            refused = error.args[0] in (1044, 1045, 1049, 1698)
            raise (self.refused if refused else self.unreachable)(error.args[-1]) from None
        return OwnSession(self, connection, patience, lease)

    def _address(self) -> dict[str, Any]:
        try:
            url = urlsplit(self.url)
            port, query = url.port or 3306, dict(parse_qsl(url.query))
        except ValueError:
            url, port, query = urlsplit(""), 0, {}
        query.pop("charset", None)
        if not url.path[1:] or set(query) - {*_URL_OPTIONS, *_URL_FLAGS}:
            raise UsageError(
                f"{self.shown} is no valid URL; write mysql://USER:PASSWORD@HOST:PORT/DATABASE, "
                "with "
                f"special characters percent-encoded. After '?' it takes "
                f"{', '.join(_URL_OPTIONS + _URL_FLAGS)}."
            )
        flags = {k: v.lower() in ("1", "true", "yes") for k, v in query.items() if k in _URL_FLAGS}
        return {
            "host": url.hostname or "localhost",
            "port": port,
            "user": unquote(url.username or "") or None,
            "password": unquote(url.password or "").encode(),
            "database": unquote(url.path[1:]),
            **query,
            **flags,
        }

    def visit(self, connection: Any) -> Session | None:
        drivers = {kind.__module__.partition(".")[0] for kind in type(connection).mro()}
        if drivers.isdisjoint({"pymysql", "MySQLdb"}):
            return None
        return MySQLSession(self, connection)
