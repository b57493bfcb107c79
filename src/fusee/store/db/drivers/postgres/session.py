"""Our own connections to PostgreSQL: their settings and transactions."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from fusee.errors import DatabaseError
from fusee.store.db.dialects.postgres import CHANNEL, PostgresSession
from fusee.store.db.dialects.rows import Row
from fusee.store.db.drivers.postgres import address
from fusee.store.db.drivers.postgres.wire import Statement, Wire
from fusee.store.db.drivers.server import ANSWER_MARGIN, ServerDriver, commits
from fusee.system.ipc.pipes import wait_for

# A queue's tables swing between empty and huge faster than statistics follow, and a plan made
# for an empty one reads all of a huge one. Our statements are written for index scans.
_PLANNER_SETTINGS = {
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_sort": "off",
    "enable_nestloop": "off",
    "enable_mergejoin": "off",
    "jit": "off",
}
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
_MOST_HELD_BACK = 20  # statements
_MOST_AT_ONCE = 8  # for more rows, a statement in bulk is worth a second round trip
_LARGEST_HELD_BACK = 1 << 20  # characters in one value


class OwnSession(PostgresSession):
    """Behind a pooler, each transaction may get another server session and must set it up anew."""

    dialect: ServerDriver

    def __init__(self, dialect: ServerDriver, patience: float, lease: float) -> None:
        super().__init__(dialect)
        parameters, role = address.parse(dialect)
        self.wire = Wire(dialect, parameters, timeout=patience + ANSWER_MARGIN)
        self.is_pooled = False
        self._begin_script = _BEGIN
        self._can_pipeline = False
        self._in_transaction = False
        self._held_back: list[Statement] = []  # to be sent along with the next statement
        self._holds_back_requirement = False
        # Which statements need a setting that, behind a pooler, only a transaction can carry.
        self._reads_need_transaction = False
        self._writes_need_transaction = False
        try:
            self._set_up(patience, lease, role)
        except BaseException:
            self.close()
            raise

    def _set_up(self, patience: float, lease: float, role: str | None) -> None:
        [(pid, usual_sync)] = self.query(
            "SELECT pg_backend_pid(), current_setting('synchronous_commit')"
        )
        self.is_pooled = pid != self.wire.libpq.backend_pid  # a pooler makes up a PID for clients
        # Every value but "off" syncs. The server's own is kept, since it may wait for replicas.
        self._sync_level = "on" if usual_sync == "off" else usual_sync
        settings: dict[str, object] = {
            **_PLANNER_SETTINGS,
            "lock_timeout": int(patience * 1000),
            # Frees the row locks of a process that is cut off in the middle of a transaction.
            "idle_in_transaction_session_timeout": int(lease / 2 * 1000) if lease else 60_000,
            "synchronous_commit": self._sync_level if self.dialect.durable else "off",
        }
        if role:
            settings["role"] = role
        if self.is_pooled:
            self._begin_script = f"{_BEGIN}; {self._script('SET LOCAL', settings)}"
            must_force_sync = self.dialect.durable and usual_sync == "off"
            self._reads_need_transaction = bool(role)
            self._writes_need_transaction = bool(role) or must_force_sync
        else:
            settings["default_transaction_isolation"] = "read committed"
            self.wire.run_script(self._script("SET", settings))
            self.wire.may_prepare = True
            self._can_pipeline = psycopg.Pipeline.is_supported()
            if self._can_pipeline:
                self.most_at_once = _MOST_AT_ONCE

    def _script(self, command: str, settings: dict[str, object]) -> str:
        quote = self.wire.quote
        return "; ".join(f"{command} {name} = {quote(value)}" for name, value in settings.items())

    def send(self, sql: str, *values: Any) -> None:
        if self._can_hold_back(values):
            self._held_back.append(Statement(self._sql(sql), values))
        else:
            self.execute(sql, *values)

    def query_later(self, take: Callable[[list[Any]], None], sql: str, *values: Any) -> None:
        if self._can_hold_back(values):
            self._held_back.append(Statement(self._sql(sql), values, lambda rows, _: take(rows)))
        else:
            super().query_later(take, sql, *values)

    def require(self, refuse: Callable[[], None], sql: str, *values: Any) -> None:
        def check(rows: list[Any], count: int) -> None:
            if not count:
                refuse()

        if self._can_hold_back(values):
            self._held_back.append(Statement(self._sql(sql), values, check))
            self._holds_back_requirement = True
        else:
            super().require(refuse, sql, *values)

    def execute_each(self, sql: str, rows: Sequence[Row]) -> int:
        """Statements that are sent in one go share one transaction, even without a BEGIN."""
        if len(rows) == 1 or not self._can_pipeline:
            return super().execute_each(sql, rows)
        counts: list[int] = []
        self._run_with_held_back(
            [Statement(self._sql(sql), row, lambda _, count: counts.append(count)) for row in rows],
            committing=commits(sql, in_transaction=self._in_transaction),
        )
        return sum(counts)

    def _can_hold_back(self, values: Sequence[Any]) -> bool:
        is_small = all(len(value) < _LARGEST_HELD_BACK for value in values if type(value) is str)
        has_room = len(self._held_back) < _MOST_HELD_BACK
        return self._can_pipeline and self._in_transaction and is_small and has_room

    def run(self, sql: str, values: Sequence[Any]) -> tuple[list[Any], int]:
        committing = commits(sql, in_transaction=self._in_transaction)
        wrap = self._writes_need_transaction if committing else self._reads_need_transaction
        if wrap and not self._in_transaction:
            return self._run_in_own_transaction(sql, values)
        return self._run_with_held_back([Statement(sql, values)], committing=committing)

    def _run_with_held_back(
        self, statements: list[Statement], *, committing: bool
    ) -> tuple[list[Any], int]:
        statements = [*self._held_back, *statements]
        self._held_back, self._holds_back_requirement = [], False
        return self.wire.run(statements, committing=committing)

    def _run_in_own_transaction(self, sql: str, values: Sequence[Any]) -> tuple[list[Any], int]:
        self.begin()
        try:
            answer = self.run(sql, values)
            self.commit()
        except DatabaseError:
            self.rollback()
            raise
        return answer

    def begin(self, durable: bool | None = None) -> None:
        if durable and not self.dialect.durable:
            sync = self._script("SET LOCAL", {"synchronous_commit": self._sync_level})
            self.wire.run_script(f"{self._begin_script}; {sync}")
        elif self._can_pipeline:
            self._held_back = [Statement(self._begin_script, ())]
        else:
            self.wire.run_script(self._begin_script)
        self._in_transaction = True

    def commit(self) -> None:
        if self._holds_back_requirement:
            self._run_with_held_back([], committing=False)
        if self.notify:
            self.notify = False
            self.send(f"NOTIFY {CHANNEL}")
        # PostgreSQL answers the COMMIT of a failed transaction with a rollback, and no error.
        if not self._held_back and self.wire.libpq.transaction_status == TransactionStatus.INERROR:
            raise DatabaseError(f"{self.dialect.shown}: a statement failed, so nothing was stored.")
        self.run("COMMIT", ())
        self._in_transaction = False

    def rollback(self) -> None:
        self._in_transaction = False
        self._held_back, self._holds_back_requirement = [], False
        self.notify = False
        if self.wire.is_open and self.wire.libpq.transaction_status != TransactionStatus.IDLE:
            self.wire.run_script("ROLLBACK")

    def announce(self) -> None:
        # A transaction that notifies takes a lock on the whole cluster, so few of them do.
        if self.dialect.is_time_to_announce():
            self.dialect.last_notified = time.monotonic()
            super().announce()

    def announce_now(self) -> None:
        self.announce()
        if self.notify:
            self.notify = False
            self.execute(f"NOTIFY {CHANNEL}")

    def usable(self) -> bool:
        """An idle connection has something to read only if the server has closed it."""
        return self.wire.is_open and not wait_for(self.wire.libpq.socket, 0)

    def close(self) -> None:
        self.wire.close()
