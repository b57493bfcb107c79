"""Asks PostgreSQL about itself."""

from fusee.store.db.drivers.postgres.session import OwnSession
from fusee.store.db.drivers.survey import ConnectionLimit, Survey

_OLDEST_VERSION = (13,)
_SETTINGS = [
    "fsync",
    "max_connections",
    "reserved_connections",
    "server_encoding",
    "server_version_num",
    "superuser_reserved_connections",
    "synchronous_commit",
]


def survey(db: OwnSession) -> Survey:
    # `reset_val` is the value from before this connection's own SET.
    settings = dict(db.query("SELECT name, reset_val FROM pg_settings WHERE name IN ?", _SETTINGS))
    libpq = db.wire.libpq
    options = {option.keyword: option.val for option in libpq.info}
    return Survey(
        product="PostgreSQL",
        version=divmod(int(settings["server_version_num"]), 10_000),
        oldest_version=_OLDEST_VERSION,
        oldest_tested=_OLDEST_VERSION,
        settings=settings,
        is_read_only=db.value("SELECT current_setting('transaction_read_only')") == "on",
        is_pooled=db.is_pooled,
        limits=_limits(db, settings),
        peer=libpq.hostaddr.decode() or None,
        uses_tls=libpq.ssl_in_use,
        checks_certificate=options[b"sslmode"] in (b"verify-ca", b"verify-full"),
        schemas=db.schemas_with_tables(),
    )


def _limits(db: OwnSession, settings: dict[str, str]) -> list[ConnectionLimit]:
    # Without special rights, only these two columns tell a client from the server's own processes.
    others = (
        "SELECT count(*) FROM pg_stat_activity "
        "WHERE usename IS NOT NULL AND datname IS NOT NULL AND pid <> pg_backend_pid()"
    )
    reserved = int(settings["superuser_reserved_connections"])
    reserved += int(settings.get("reserved_connections", 0))  # It came with PostgreSQL 16.
    [(of_role, of_database)] = db.query(
        "SELECT rolconnlimit, datconnlimit FROM pg_roles, pg_database "
        "WHERE rolname = session_user AND datname = current_database()"
    )
    limits = [
        ConnectionLimit(
            "max_connections", int(settings["max_connections"]) - reserved, db.value(others)
        ),
        ConnectionLimit(
            "the role's CONNECTION LIMIT", of_role, db.value(f"{others} AND usename = session_user")
        ),
        ConnectionLimit(
            "the database's CONNECTION LIMIT",
            of_database,
            db.value(f"{others} AND datname = current_database()"),
        ),
    ]
    return [limit for limit in limits if limit.allowed >= 0]  # -1 means that there is none.


def may_create_tables(db: OwnSession) -> bool:
    """There is no current schema if the role may use none of those in its search path."""
    return bool(db.value("SELECT has_schema_privilege(current_schema(), 'CREATE')"))
