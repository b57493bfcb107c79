"""Judges a PostgreSQL or MySQL server: its version, its settings, its clock and the way to it."""

import ipaddress
import time
from collections.abc import Iterator
from typing import Any, cast

from fusee.admin.doctor.findings import Finding, ok, problem, warning
from fusee.errors import DatabaseError
from fusee.model.text.addresses import POSTGRES
from fusee.store.db.connection_pool import SERVER_CONNECTIONS
from fusee.store.db.dialects.base import Session
from fusee.store.db.drivers.survey import Survey
from fusee.timing.durations import format_duration
from fusee.timing.moments import SECOND

_NODE_CONNECTIONS = 2 * SERVER_CONNECTIONS + 1  # for its jobs, for cluster locks, and to listen
_PACKET_FOR_ANY_JOB = 16 << 20
_HARMLESS_SKEW = 2.0  # seconds


def survey_of(db: Session) -> Survey:
    """Imports only the driver that is in use, since the other may not be installed."""
    if db.dialect.name == POSTGRES:
        from fusee.store.db.drivers.postgres import survey as postgres

        return postgres.survey(cast(Any, db))
    from fusee.store.db.drivers.mysql import survey as mysql

    return mysql.survey(cast(Any, db))


def check_server(db: Session, survey: Survey) -> Iterator[Finding]:
    yield check_version(survey, db.dialect.shown)
    if survey.is_read_only:
        yield problem(
            "read-only",
            "The server takes no writes. Give the URL of the primary, or end its read-only mode.",
        )
    yield check_tls(survey)
    if survey.is_pooled:
        yield ok(
            "pooler",
            "A pooler stands in between, so an idle node polls for jobs. For the shortest waits, "
            "give nodes the server's own URL.",
        )
    yield _check_connections(survey)
    if db.dialect.name == POSTGRES:
        settings = list(_check_postgres(survey, durable=db.dialect.durable))
    else:
        settings = list(_check_mysql(survey, durable=db.dialect.durable))
    yield from settings or [ok("settings", "None of them weakens a promise.")]
    yield _check_clock(db)


def check_version(survey: Survey, address: str) -> Finding:
    found = f"{survey.product} {_dotted(survey.version)}, at {address}."
    if survey.version < survey.oldest_version:
        oldest = _dotted(survey.oldest_version)
        return problem("database", f"{found} Fusee needs {oldest} or newer; upgrade the server.")
    if survey.version < survey.oldest_tested:
        tested = _dotted(survey.oldest_tested)
        return warning("database", f"{found} Fusee is tested from {tested} on; upgrade if you can.")
    return ok("database", found)


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def check_tls(survey: Survey) -> Finding:
    if survey.uses_tls and survey.checks_certificate:
        return ok("tls", "The connection is encrypted, and the server's certificate is checked.")
    if survey.peer is None or ipaddress.ip_address(survey.peer).is_loopback:
        return ok("tls", "The connection does not leave this machine.")
    if survey.product == "PostgreSQL":
        options = "sslrootcert=ca.pem&sslmode=verify-full"
    else:
        options = "ssl_ca=ca.pem&ssl_mode=VERIFY_IDENTITY"
    state = "uses TLS, but checks no certificate" if survey.uses_tls else "is not encrypted"
    return warning(
        "tls",
        f"The connection to {survey.peer} {state}. Unless you trust the network, give the server "
        f"a certificate, and add {options} to the URL.",
    )


def _check_connections(survey: Survey) -> Finding:
    tightest = min(survey.limits, key=lambda limit: limit.free)
    found = (
        f"{tightest.free:,} of the {tightest.allowed:,} that {tightest.setting} allows are free."
    )
    if tightest.free >= _NODE_CONNECTIONS or survey.is_pooled:  # A pooler makes its clients wait.
        return ok("connections", found)
    return warning(
        "connections",
        f"{found} One more node can use {_NODE_CONNECTIONS}. Raise that limit, or use a pooler.",
    )


def _check_postgres(survey: Survey, *, durable: bool) -> Iterator[Finding]:
    settings = survey.settings
    if settings["fsync"] == "off":
        yield warning(
            "fsync", "It is off, so a power cut can lose jobs and damage the database. Turn it on."
        )
    if settings["synchronous_commit"] == "off" and durable:
        yield warning(
            "synchronous_commit",
            "It is off. Fusee turns it on for its own connections, but a crash of the server can "
            "lose a job that was enqueued in your transaction or by SQL. Turn it on for those.",
        )
    if (encoding := settings["server_encoding"]) != "UTF8":
        yield warning(
            "encoding",
            f"It is {encoding}. Fusee stores a character that this lacks as an escape, which other "
            "programs see as such. If that matters, move to a database with ENCODING 'UTF8'.",
        )
    if len(survey.schemas) > 1:
        yield warning(
            "schemas",
            f"Each of the schemas {', '.join(survey.schemas)} has a set of Fusee's tables, and a "
            "node sees only one. Unless that is meant, give every role the same search_path.",
        )


def _check_mysql(survey: Survey, *, durable: bool) -> Iterator[Finding]:
    settings = survey.settings
    flush = settings["innodb_flush_log_at_trx_commit"]
    if flush in ("0", "2") and durable:  # MariaDB's 3 syncs as 1 does.
        yield warning(
            "innodb_flush_log_at_trx_commit",
            f"It is {flush}, so a power cut can lose the last second's jobs. Set it to 1.",
        )
    if settings["log_bin"] == "ON" and settings["binlog_format"] == "STATEMENT":
        yield problem(
            "binlog_format",
            "It is STATEMENT, so the server refuses Fusee's writes. Set it to ROW or MIXED.",
        )
    if (packet := int(settings["max_allowed_packet"])) < _PACKET_FOR_ANY_JOB:
        yield warning(
            "max_allowed_packet",
            f"It is {packet:,} bytes, so a large job may be refused. Set it to 16M or more.",
        )


def _check_clock(db: Session) -> Finding:
    before = time.time()
    theirs = db.now() / SECOND
    after = time.time()
    # The server read its clock at some moment between our two readings.
    skew = max(before - theirs, theirs - after)
    if skew <= _HARMLESS_SKEW:
        return ok("clock", "This machine's agrees with the database's.")
    direction = "ahead of" if theirs < before else "behind"
    return warning(
        "clock",
        f"This machine's is {format_duration(round(skew))} {direction} the database's, by which "
        "all jobs and schedules are timed. Keep both right with NTP.",
    )


def check_creation(db: Session) -> Finding | None:
    """Why the first use could not make the tables, if it could not."""
    if db.dialect.name == POSTGRES:
        from fusee.store.db.drivers.postgres import survey as postgres

        try:
            cast(Any, db).refuse_second_set_of_tables()
        except DatabaseError as refusal:
            return problem("schemas", str(refusal))
        may_create = postgres.may_create_tables(cast(Any, db))
    else:
        from fusee.store.db.drivers.mysql import survey as mysql

        may_create = mysql.may_create_tables(cast(Any, db))
    if may_create:
        return None
    return problem(
        "grants",
        "The database has no Fusee tables, and this account may not create any. GRANT it CREATE, "
        "or run `fusee migrate` with an account that may.",
    )
