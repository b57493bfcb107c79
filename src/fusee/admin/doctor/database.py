"""Opens the database, and checks its tables and our rights to them."""

import contextlib
import json
import os
from collections.abc import Iterator
from typing import cast

from fusee.admin.doctor import server
from fusee.admin.doctor.findings import Finding, ok, problem, some_of, warning
from fusee.admin.doctor.subject import Subject
from fusee.admin.explain import health
from fusee.errors import DatabaseError
from fusee.model import options as opts
from fusee.store import nodes
from fusee.store.database import Database
from fusee.store.db import migrations
from fusee.store.db.dialects.base import Session
from fusee.store.db.drivers.survey import denied_privileges
from fusee.store.queries import live_nodes
from fusee.store.schedules import schedule_rows
from fusee.system.processes import identity

_PATIENCE = 5.0  # seconds to wait for a lock or an answer


def check_database(subject: Subject) -> Iterator[Finding]:
    database = subject.database
    if database is None:
        return
    if not database.dialect.is_server:
        yield from _check_sqlite(database)
        if not os.path.exists(database.address):
            subject.local_nodes = []
            yield _not_set_up(f"There is no database at {database.shown} yet.")
            return
    connection = database.dialect.connect(create=False, patience=_PATIENCE, lease=0)
    with contextlib.closing(connection) as db:
        may_write = True
        if database.dialect.is_server:
            survey = server.survey_of(db)
            yield from server.check_server(db, survey)
            may_write = not survey.is_read_only
        yield from _check_tables(subject, db, database.app, may_write=may_write)


def _check_sqlite(database: Database) -> Iterator[Finding]:
    import sqlite3

    from fusee.store.db.drivers.sqlite.driver import SQLiteDriver

    with contextlib.suppress(PermissionError):  # The check of the files has reported it.
        cast(SQLiteDriver, database.dialect).check_version_and_place()
    yield ok("database", f"SQLite {sqlite3.sqlite_version}, for {database.shown}.")
    for note in health.notes(database):
        yield warning("sqlite", note)


def _not_set_up(fact: str) -> Finding:
    return warning("tables", f"{fact} If the address is right, run `fusee migrate` or `fusee run`.")


def _check_tables(subject: Subject, db: Session, app: str, *, may_write: bool) -> Iterator[Finding]:
    is_server, current = db.dialect.is_server, migrations.current_format()
    try:
        version = migrations.version_of(db)
    except DatabaseError as error:
        yield problem("tables", str(error))
        if is_server and may_write:
            yield from _check_grants(db, only="fusee_meta")
        return
    if not version:
        subject.local_nodes = []
        refusal = server.check_creation(db) if is_server and may_write else None
        yield refusal or _not_set_up("The database has no Fusee tables yet.")
    elif version < current:
        yield warning(
            "tables",
            f"They have schema version {version}, and the next use upgrades them to {current}. "
            "Make a backup, stop the nodes of the older release, and run `fusee migrate`.",
        )
    else:
        yield ok("tables", f"They have schema version {version}, and need no migration.")
        if is_server and may_write:
            yield from _check_grants(db)
        _read_schedules_and_nodes(subject, db, app)


def _check_grants(db: Session, only: str | None = None) -> Iterator[Finding]:
    denied = [one for one in denied_privileges(db) if only in (None, one.table)]
    if denied:
        missing = some_of([f"{privilege} on {table}" for privilege, table in denied])
        yield problem(
            "grants",
            f"This account lacks {missing}. A node needs SELECT, INSERT, UPDATE and DELETE on "
            "every fusee_ table; have their owner GRANT these.",
        )
    elif only is None:
        yield ok("grants", "This account may read and write every table.")


def _read_schedules_and_nodes(subject: Subject, db: Session, app: str) -> None:
    for row in schedule_rows.select(db, "WHERE app = ? AND retired = 0 ORDER BY name", app):
        # `row.plan` would refuse a time zone that this machine lacks, which is a later check's job.
        declared = subject.schedules.get(row.name) or json.loads(row.declared)
        edited = opts.merged(declared, json.loads(row.edits or "{}"))
        subject.schedules[row.name] = opts.merged({"timezone": row.zone}, edited)
    now = db.now()
    subject.local_nodes = [
        node
        for node in nodes.listed(db, app)
        if _runs_here(node) and not live_nodes.has_lost_lease(db, node, now)
    ]


def _runs_here(node: nodes.Owner) -> bool:
    process = json.loads(node.info)
    is_here = process.get("space") == identity.pid_space()
    return is_here and identity.is_alive(node.pid, process["since"])
