"""What a server says about itself and about our account. Nothing here writes."""

from dataclasses import dataclass
from typing import NamedTuple

from fusee.errors import DatabaseError, DatabaseUnavailable
from fusee.store.db import schema
from fusee.store.db.dialects.base import Session


class ConnectionLimit(NamedTuple):
    setting: str
    allowed: int
    used: int  # by others than the connection that asks

    @property
    def free(self) -> int:
        return max(0, self.allowed - self.used)


@dataclass(frozen=True)
class Survey:
    product: str
    version: tuple[int, ...]
    oldest_version: tuple[int, ...]  # of this product, that has all the SQL which Fusee uses
    oldest_tested: tuple[int, ...]
    settings: dict[str, str]  # as a new connection finds them, before Fusee changes any
    is_read_only: bool
    is_pooled: bool
    limits: list[ConnectionLimit]
    peer: str | None  # the server's IP address, or None over a Unix socket
    uses_tls: bool
    checks_certificate: bool
    schemas: list[str]  # those that hold a set of Fusee's tables; MySQL has none to tell apart


class Denied(NamedTuple):
    privilege: str
    table: str


def denied_privileges(db: Session) -> list[Denied]:
    """EXPLAIN checks a statement's privileges, through any role, and does not run it."""
    denied = []
    for table in schema.TABLES:
        first, columns = next(iter(table.columns)), ", ".join(table.columns)
        select = f"SELECT {columns} FROM {table.name} WHERE 1 = 0"
        statements = {
            "SELECT": select,
            "INSERT": f"INSERT INTO {table.name} ({columns}) {select}",
            "UPDATE": f"UPDATE {table.name} SET {first} = {first} WHERE 1 = 0",
            "DELETE": f"DELETE FROM {table.name} WHERE 1 = 0",
        }
        for privilege, statement in statements.items():
            if is_refused(db, f"EXPLAIN {statement}"):
                denied.append(Denied(privilege, table.name))
                if privilege == "SELECT":  # The other statements read the table too.
                    break
    return denied


def is_refused(db: Session, statement: str) -> bool:
    try:
        db.query(statement)
    except DatabaseUnavailable:
        raise
    except DatabaseError:
        return True
    return False
