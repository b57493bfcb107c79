"""Closes a SQLite file whose jobs have moved to a server, so that none runs or waits in both.

A new connection of ours is refused. Triggers refuse the writes of those that are open already, and
of programs that insert with SQL.
"""

from fusee.errors import DatabaseError
from fusee.store.db import schema
from fusee.store.db.dialects.base import Session

BEGINNING = "The jobs of this SQLite file have moved to "


def _triggers() -> list[tuple[str, str]]:
    """Each one's name, and when it fires."""
    return [
        (f"{table.name}_moved_{write.lower()}", f"BEFORE {write} ON {table.name}")
        for table in schema.TABLES
        for write in ("INSERT", "UPDATE", "DELETE")
    ]


def close(db: Session, new_address: str) -> None:
    """`new_address` has no password."""
    refusal = (
        f"{BEGINNING}{new_address}. Use that URL instead. To go back to the file as it was, stop "
        "the nodes on that server, and run `fusee --db FILE migrate --reopen`."
    )
    db.execute("CREATE TABLE fusee_moved (refusal TEXT)")
    db.execute("INSERT INTO fusee_moved VALUES (?)", refusal)
    literal = refusal.replace("'", "''")  # RAISE takes no parameter.
    for name, event in _triggers():
        db.run(f"CREATE TRIGGER {name} {event} BEGIN SELECT RAISE(ABORT, '{literal}'); END", ())


def refuse_if_closed(db: Session) -> None:
    if not db.dialect.is_server and db.has_table("fusee_moved"):
        raise DatabaseError(f"{db.dialect.shown}: {db.value('SELECT refusal FROM fusee_moved')}")


def reopen(db: Session) -> bool:
    """Says whether it was closed."""
    if not db.has_table("fusee_moved"):
        return False
    for name, _ in _triggers():
        db.execute(f"DROP TRIGGER IF EXISTS {name}")
    db.execute("DROP TABLE fusee_moved")
    return True
