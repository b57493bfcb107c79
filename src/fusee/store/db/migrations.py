"""Brings a database to this release's schema.

An empty database is made straight from schema.py. So a change to that file also needs a new step
here, for the databases that exist, and a released step never changes. A test holds the first
schema, and checks that the steps lead from it to schema.py.
"""

from collections.abc import Callable

from fusee.errors import DatabaseError
from fusee.store.db import schema
from fusee.store.db.dialects.base import Session


def _first_schema(db: Session) -> None:
    for table in schema.TABLES:
        for statement in db.create_table(table):
            db.execute(statement)
    db.insert("fusee_gate", ["id"], [(n,) for n in range(schema.GATE_ROWS)], ignore=True)


# MySQL commits each statement that changes a table, so a step must be safe to run twice.
STEPS: list[Callable[[Session], None]] = [_first_schema, _first_schema]


def version_of(db: Session) -> int:
    """0 for a database that Fusee has not used. A newer schema is refused."""
    if not db.has_table("fusee_meta"):
        return 0
    version: int = db.value("SELECT value FROM fusee_meta WHERE name = 'version'") or 0
    if version > len(STEPS):
        raise DatabaseError(
            f"{db.dialect.shown} has schema version {version}, and this Fusee knows versions up to "
            f"{len(STEPS)}. A newer release has used it; upgrade Fusee here too."
        )
    return version


def migrate(db: Session) -> None:
    """Runs inside a transaction."""
    with db.schema_lock():
        version = version_of(db)
        if not version:  # schema.py has every step in it already
            _first_schema(db)
            _stamp(db, len(STEPS))
            return
        for number in range(version, len(STEPS)):
            STEPS[number](db)
            _stamp(db, number + 1)


def _stamp(db: Session, version: int) -> None:
    db.upsert("fusee_meta", ["name", "value"], [("version", version), ("compatible", 2)])
