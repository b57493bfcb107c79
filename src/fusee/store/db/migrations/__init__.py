"""Brings a database to this release's format.

An empty database is made straight from schema.py. So a change to that file also needs a new step
here, for the databases that exist, and a released step never changes. A test holds a database of
format 1, and checks that the steps lead from it to schema.py.

fusee_meta has these rows:

    version         the format
    compatible      the oldest format whose code can use the database
    upgrading_from  only while a `Breaking` step is under way, or after it was cut short
"""

from collections.abc import Callable
from dataclasses import dataclass

from fusee.errors import DatabaseError, DatabaseUnavailable
from fusee.store.db import schema
from fusee.store.db.dialects.base import Conflict, Session

Step = Callable[[Session], None]


@dataclass(frozen=True)
class Breaking:
    """A step after which older code cannot use the database. Any other step may only add."""

    step: Step

    def __call__(self, db: Session) -> None:
        self.step(db)


def _create_tables(db: Session) -> None:
    for table in schema.TABLES:
        for statement in db.create_table(table):
            db.execute(statement)
    db.insert("fusee_gate", ["id"], [(n,) for n in range(schema.GATE_ROWS)], ignore=True)


def _to_format_2(db: Session) -> None:
    from fusee.store.db.migrations import to_format_2

    to_format_2.upgrade(db)


# The step at index N leads from format N to the next. MySQL commits each statement that changes
# a table, so a step must be safe to cut short after any statement and to run again.
STEPS: list[Step] = [Breaking(_create_tables), Breaking(_to_format_2)]

_META = "(SELECT value FROM fusee_meta WHERE name = '{}')"
_VERSIONS = "SELECT " + ", ".join(map(_META.format, ("version", "compatible", "upgrading_from")))


def current_format() -> int:
    return len(STEPS)


def version_of(db: Session) -> int:
    """The last format that is complete, or 0 if Fusee has not used the database.

    A newer format is refused, unless it has only added to this release's.
    """
    if not db.has_table("fusee_meta"):
        return 0
    [(version, compatible, upgrading_from)] = db.query(_VERSIONS)
    if (compatible or version or 0) > current_format():
        raise DatabaseError(
            f"{db.dialect.shown} has schema version {version}, and this Fusee knows versions up to "
            f"{current_format()}. A newer release has used it; upgrade Fusee here too."
        )
    return int(upgrading_from or version or 0)


def migrate(db: Session) -> None:
    """Runs inside a transaction, on a connection whose statements may take long."""
    with db.schema_lock():
        version = version_of(db)
        if not version:  # schema.py has every step in it already
            _create_tables(db)
            breaking = [n for n, step in enumerate(STEPS, 1) if isinstance(step, Breaking)]
            _stamp(db, version=current_format(), compatible=breaking[-1])
            return
        for old in range(version, current_format()):
            _take_step(db, old)


def _take_step(db: Session, old: int) -> None:
    from fusee.store.db.migrations import altering, older_nodes

    step, new = STEPS[old], old + 1
    tables = altering.tables_of(db)
    if isinstance(step, Breaking):
        older_nodes.refuse_if_alive(db)  # with no lock, so that a refusal disturbs none of them
    try:
        tables.limit_lock_waits()
        if isinstance(step, Breaking):
            with tables.no_node_joining():
                older_nodes.refuse_if_alive(db)
                # Older code reads these when it connects, and a node does so in each turn.
                _stamp(db, version=new, compatible=new, upgrading_from=old)
        step(db)
        _stamp(db, version=new)
        db.execute("DELETE FROM fusee_meta WHERE name = 'upgrading_from'")
    except (Conflict, older_nodes.StillRunning):
        raise
    except DatabaseError as error:
        kind = DatabaseUnavailable if isinstance(error, DatabaseUnavailable) else DatabaseError
        raise kind(
            f"The upgrade to schema version {new} has stopped: {str(error).rstrip('.')}. No job is "
            "lost. End any open transaction on Fusee's tables, and run `fusee migrate` with an "
            "account that may alter them."
        ) from None


def _stamp(db: Session, **values: int) -> None:
    db.upsert("fusee_meta", ["name", "value"], list(values.items()))
