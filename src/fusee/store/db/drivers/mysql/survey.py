"""Asks MySQL or MariaDB about itself."""

import re
import ssl

from fusee.store.db.drivers.mysql.session import OwnSession
from fusee.store.db.drivers.survey import ConnectionLimit, Survey, is_refused

_OLDEST_VERSIONS = {
    "MySQL": (8, 0, 17),  # the first with the collation utf8mb4_0900_bin
    "MariaDB": (10, 6),  # the first with SKIP LOCKED and JSON_TABLE
}
_OLDEST_TESTED = {"MySQL": (8, 0, 19), "MariaDB": (10, 11)}
_SETTINGS = [
    "binlog_format",
    "innodb_flush_log_at_trx_commit",
    "innodb_read_only",
    "log_bin",
    "max_allowed_packet",
    "max_connections",
    "max_user_connections",
    "read_only",
    "transaction_read_only",
    "tx_read_only",
    "version",
]
_READ_ONLY_SETTINGS = ("read_only", "innodb_read_only", "transaction_read_only", "tx_read_only")


def survey(db: OwnSession) -> Survey:
    settings = dict(db.query("SHOW VARIABLES WHERE variable_name IN ?", _SETTINGS))
    product = "MariaDB" if "mariadb" in settings["version"].lower() else "MySQL"
    socket = db.connection._sock
    uses_tls = isinstance(socket, ssl.SSLSocket)
    return Survey(
        product=product,
        version=tuple(map(int, re.findall(r"\d+", settings["version"])[:3])),
        oldest_version=_OLDEST_VERSIONS[product],
        oldest_tested=_OLDEST_TESTED[product],
        settings=settings,
        is_read_only=any(settings.get(name, "OFF") != "OFF" for name in _READ_ONLY_SETTINGS),
        is_pooled=False,
        limits=_limits(db, settings),
        peer=None if db.connection.unix_socket else socket.getpeername()[0],
        uses_tls=uses_tls,
        checks_certificate=uses_tls and socket.context.verify_mode == ssl.CERT_REQUIRED,
        schemas=[],
    )


def _limits(db: OwnSession, settings: dict[str, str]) -> list[ConnectionLimit]:
    [(_, connected)] = db.query("SHOW GLOBAL STATUS LIKE 'Threads_connected'")
    limits = [
        ConnectionLimit("max_connections", int(settings["max_connections"]), int(connected) - 1)
    ]
    if (of_account := int(settings["max_user_connections"])) > 0:
        used = db.value(
            "SELECT COUNT(*) FROM information_schema.processlist "
            "WHERE user = SUBSTRING_INDEX(USER(), '@', 1) AND id <> CONNECTION_ID()"
        )
        limits.append(ConnectionLimit("the account's MAX_USER_CONNECTIONS", of_account, used))
    return limits


def may_create_tables(db: OwnSession) -> bool:
    """PREPARE checks the statement's privileges, and the statement is never executed."""
    return not is_refused(db, "PREPARE probe FROM 'CREATE TABLE fusee_meta (name INT)'")
