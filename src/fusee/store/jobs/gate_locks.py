"""On a server, the transactions that count or let through the same jobs take turns."""

from collections.abc import Iterable

from fusee.store.catalog import Catalog
from fusee.store.db import schema
from fusee.store.db.dialects.base import Session


class GateLocks:
    """The locks of one transaction. One row stands for many gates and lines."""

    def __init__(self, db: Session, catalog: Catalog) -> None:
        self._db = db
        self._catalog = catalog
        self._held: set[int] = set()
        self._are_rules_current: bool | None = None

    def take(self, ids: Iterable[int], *, wait: bool) -> set[int]:
        """Those of the gates or lines that are locked now."""
        ids = set(ids)
        if not self._db.dialect.is_server:
            return ids
        if rows := sorted({one % schema.GATE_ROWS for one in ids} - self._held):
            sql = "SELECT id FROM fusee_gate NOT INDEXED WHERE id IN ? ORDER BY id FOR UPDATE"
            # Waiting for a lock while holding others could deadlock with another node.
            may_wait = wait and not self._held
            self._held.update(self._db.column(sql if may_wait else f"{sql} SKIP LOCKED", rows))
            self._are_rules_current = None
        return {one for one in ids if one % schema.GATE_ROWS in self._held}

    def take_all(self) -> None:
        """This waits for the claims that are under way."""
        sql = "SELECT id FROM fusee_gate NOT INDEXED WHERE id >= 0 ORDER BY id FOR UPDATE"
        self._held.update(self._db.column(sql))

    @property
    def are_rules_current(self) -> bool:
        """An edit may have been committed since this node last looked."""
        if self._are_rules_current is None:
            self._are_rules_current = self._catalog.is_current(self._db)
        return self._are_rules_current
