"""The store on one of Django's own connections, where it sees what is not yet committed."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from fusee.errors import UsageError
from fusee.store.database import Database
from fusee.store.db import migrations, schema
from fusee.store.db.dialects.base import Session

T = TypeVar("T")


class _ClosedAfterUse(Database):
    """Leaves no connection open, which would keep Django from dropping its test database."""

    def read(self, work: Callable[[Session], T]) -> T:
        try:
            return super().read(work)
        finally:
            self.close()


class OnDjangoConnection(Database):
    """In a TestCase every job, and all that `drain` does, is thus rolled back with the test."""

    def __init__(self, wrapper: Any, address: str, app: str) -> None:
        """`address` chooses the dialect and the place of lock files. It is never opened."""
        super().__init__(address, app)
        self._wrapper = wrapper
        self._lock = threading.RLock()

    def read(self, work: Callable[[Session], T]) -> T:
        wrapper = self._wrapper
        with self._lock:
            if wrapper._thread_ident == threading.get_ident() or wrapper.connection is None:
                wrapper.cursor().close()  # This connects, or refuses a test that has no database.
            if (db := self.dialect.session_on(wrapper.connection)) is None:
                raise UsageError(
                    f"Fusee cannot keep jobs in the {wrapper.display_name} test database; use "
                    "fusee.testing.Sandbox in this test."
                )
            return work(db)

    def transact(self, work: Callable[[Session], T], durable: bool | None = None) -> T:
        def in_transaction(db: Session) -> T:
            nested = self._wrapper.in_atomic_block
            db.execute("SAVEPOINT fusee" if nested else "BEGIN")
            try:
                result = work(db)
            except BaseException:
                db.execute("ROLLBACK TO SAVEPOINT fusee" if nested else "ROLLBACK")
                raise
            db.execute("RELEASE SAVEPOINT fusee" if nested else "COMMIT")
            return result

        return self.read(in_transaction)

    def prompt(self, lease: float) -> Database:
        return _ClosedAfterUse(self.address, self.app) if self.dialect.is_server else self

    @property
    def _only_inserts_for_callers(self) -> bool:
        return False  # A test's transaction is never committed, and no node waits for it.

    def _is_same(self, session: Session) -> bool:
        return True  # A database in memory has no identity.

    def reset(self) -> None:
        """Makes the tables, or empties them."""

        def clear(db: Session) -> None:
            migrations.migrate(db)
            for table in schema.DATA_TABLES:
                db.execute(f"DELETE FROM {table.name}")

        self.transact(clear)
