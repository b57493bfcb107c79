"""One app's view of a database: connections, transactions and the schema on first use."""

import contextlib
import random
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from fusee.errors import DatabaseError, UsageError
from fusee.model.actors import Actor, current_actor
from fusee.store import backlog
from fusee.store.db import migrations, moved
from fusee.store.db.caller_connection import connection_in_use, driver_connection, is_async
from fusee.store.db.connection_pool import SERVER_CONNECTIONS, Sessions
from fusee.store.db.dialects.base import Conflict, OtherDatabase, Session
from fusee.store.db.drivers import driver_for
from fusee.store.db.drivers.driver import Driver, class_of
from fusee.store.db.shared_commits import SharedCommits
from fusee.store.jobs import rulebook
from fusee.store.jobs.change import Change

T = TypeVar("T")
_MOST_BACKENDS = 10_000
_LONGEST_UPGRADE = 86_400.0  # seconds that one of its statements may take
_UPGRADE_LEASE = 120.0  # if the upgrading process is cut off, the server frees its locks by then


class Database:
    is_sandbox = False  # A node on a test's sandbox plays every host.

    def __init__(
        self,
        address: str,
        app: str = "default",
        *,
        durability: str = "power",
        create: bool = True,
        patience: float | None = None,
        lease: float = 0.0,
    ) -> None:
        """Nothing opens until first use. `patience` is the longest wait for a lock or an answer."""
        self.address = address
        self.app = app
        self.dialect = driver_for(address, durable=durability == "power")
        self.shown = self.dialect.shown
        self.patience = patience or (10.0 if self.dialect.is_server else 60.0)
        self._connector = _Connector(self.dialect, create, self.patience, lease)
        # On SQLite a reader must never wait behind writers, and connections cost nobody else.
        limit = SERVER_CONNECTIONS if self.dialect.is_server else None
        self._sessions = Sessions(
            self._connector.connect, address, limit=limit, patience=self.patience
        )
        self._commits = SharedCommits()
        self._identity: object = None
        self._checked_backends: set[int] = set()  # those of callers' async connections
        self._is_waking = False
        # An app sets these: what `App(connection=)` gives, and what to call when a change joins it.
        self.default_connection: Callable[[], Any] = lambda: None
        self.on_join: Callable[[], object] = lambda: None
        self._prompt: dict[float, Database] = {}

    def read(self, work: Callable[[Session], T]) -> T:
        """Runs statements that need no transaction."""
        db = self._sessions.take()
        try:
            result = work(db)
        except BaseException as error:
            try:
                if type(error) is DatabaseError and db.usable():
                    migrations.version_of(db)  # raises if a newer release has changed the schema
            finally:
                self._discard(db, error)
            raise
        self._sessions.give(db)
        return result

    def check_readable(self) -> None:
        """A connection that is open may answer from its cache, so on SQLite a new one is asked."""
        if self.dialect.is_server:
            self.read(migrations.version_of)
        else:
            self._connector.connect().close()

    def transact(self, work: Callable[[Session], T], durable: bool | None = None) -> T:
        """Runs `work` in one transaction, again from its start if it loses a deadlock."""
        return self.read(lambda db: _transact(db, work, self.patience, durable))

    def change(self, work: Callable[[Change], T], *, audited: bool = True) -> T:
        """Changes jobs or schedules from outside a node, and wakes the nodes.

        What follows from the change may be too much for one transaction. It is then carried on in
        further ones, here or by a node. A change that nobody has asked for is not `audited`.
        """
        result, left = self._change_once(work, current_actor() if audited else None)
        while left:
            _, left = self._change_once(partial(backlog.work_off_these, ids=left))
        return result

    def _change_once(
        self, work: Callable[[Change], T], actor: Actor | None = None
    ) -> tuple[T, list[int]]:
        def apply(db: Session) -> tuple[T, list[int]]:
            change = rulebook.begin(db, self.app)
            change.actor = actor
            result = work(change)
            left = change.close()
            db.announce()
            return result, left

        caller = self.caller_with_write_lock()
        done = _in_savepoint(caller, apply) if caller else self.transact(apply)
        self.dialect.ring()
        return done

    def caller_with_write_lock(self) -> Session | None:
        """On SQLite, no connection of ours could write until that transaction has ended."""
        if self.dialect.is_server or (given := self.default_connection()) is None:
            return None
        from fusee.system.files import sqlite_writer

        raw = connection_in_use(given)
        is_sqlite = raw is not None and self.dialect.session_on(raw) is not None
        if is_sqlite and sqlite_writer.is_held_by(raw, self.address):
            self.on_join()
            return self._join_caller(given)
        return None

    def add(
        self, work: Callable[[Session], T], *, single: bool = False, connection: Any = None
    ) -> T:
        """Adds jobs and wakes the nodes. `single` work is one statement, and needs no BEGIN."""

        def announced(db: Session) -> T:
            db.announce()
            return work(db)

        alone = self._alone if single else self.transact
        result: T
        if connection is not None and (caller := self._join_caller(connection)):
            result = work(caller)
            self._wake_ahead()
        elif self.dialect.is_server:
            result = alone(announced)
        else:
            result = self._commits.run(work, self.transact, alone)
        self.dialect.ring()
        return result

    async def add_async(
        self, work: Callable[[Session], T], *, single: bool = False, connection: Any = None
    ) -> T:
        """Like `add`. The caller's connection may be an asynchronous one."""
        import asyncio

        if connection is None:
            return await asyncio.to_thread(self.add, work, single=single)
        if not is_async(connection):  # it belongs to this thread
            return self.add(work, single=single, connection=connection)
        from fusee.store.db import async_connections, stand_in

        caller = await async_connections.inside(connection)
        backend = caller.backend_in_transaction()
        if single and backend in self._checked_backends:
            with contextlib.suppress(OtherDatabase, _WouldBlock):  # those take the longer way
                result = await stand_in.by_replay(caller, partial(self._insert_checking, work))
                await self._wake_ahead_async()
                return result
        result = await stand_in.in_thread(
            caller, lambda own: self.add(work, single=single, connection=own)
        )
        if backend is not None:
            if len(self._checked_backends) > _MOST_BACKENDS:
                self._checked_backends.clear()
            self._checked_backends.add(backend)
        return result

    def _insert_checking(self, work: Callable[[Session], T], connection: Any) -> T:
        caller = self.dialect.session_on(connection)
        assert caller is not None
        caller.read_elsewhere, caller.expected_identity = _refuse_to_block, self._identity or ""
        return work(caller)

    async def _wake_ahead_async(self) -> None:
        if self.dialect.is_time_to_announce() and not self._is_waking:
            import asyncio

            self._is_waking = True
            try:
                await asyncio.to_thread(self._wake_ahead)
            finally:
                self._is_waking = False

    def _wake_ahead(self) -> None:
        """A node that is woken polls closely for a while, and so soon sees the caller's commit.

        A NOTIFY in the caller's own transaction would make all such commits wait for each other,
        and would rule out PREPARE TRANSACTION.
        """
        if self._only_inserts_for_callers and self.dialect.is_time_to_announce():
            with contextlib.suppress(DatabaseError):  # it is only a hint
                self.read(lambda db: db.announce_now())

    def _alone(self, work: Callable[[Session], T]) -> T:
        return self.read(lambda db: db.alone(work))

    def _join_caller(self, connection: Any) -> Session | None:
        """A session in the caller's transaction, or None if there is none to join."""
        raw = driver_connection(connection)
        caller = self.dialect.session_on(raw)
        if caller is None:
            raise UsageError(
                f"connection is a {class_of(raw).__module__}.{class_of(raw).__name__}, which "
                f"cannot lead to {self.shown}. Pass a connection to that database, or a "
                "SQLAlchemy session on it."
            )
        if not self._is_same(caller):
            raise UsageError(
                f"connection leads to another database than {self.shown}, where no node would find "
                "the job. Pass a connection to that database, or enqueue after your commit."
            )
        if not caller.join():
            return None
        if self._only_inserts_for_callers:
            caller.read_elsewhere = self.read
        if (
            not self.dialect.is_server
            and migrations.version_of(caller) < migrations.current_format()
        ):
            from fusee.store.db.migrations import caller_transaction

            caller_transaction.migrate(caller)
        return caller

    @property
    def _only_inserts_for_callers(self) -> bool:
        return self.dialect.is_server

    def _is_same(self, caller: Session) -> bool:
        if not self.dialect.is_server:
            return caller.identity() == self.dialect.path  # type: ignore[attr-defined,no-any-return]
        if self._identity is None or caller.identity() != self._identity:  # a restart changes it
            self._identity = self.read(lambda db: db.identity())
            return caller.identity() == self._identity
        return True

    def _discard(self, db: Session, error: BaseException) -> None:
        """After an interrupt nobody knows where the connection stands, so it is closed."""
        if isinstance(error, Exception) and db.usable():
            self._sessions.give(db)
        else:
            self._sessions.discard(db)

    def prompt(self, lease: float) -> "Database":
        """The same database, with waits so short that one dead connection costs no lease."""
        if not self.dialect.is_server:
            return self
        if lease not in self._prompt:
            patience = max(1, lease / 5)
            self._prompt[lease] = Database(self.address, self.app, patience=patience, lease=lease)
        return self._prompt[lease]

    def can_keep_connection(self) -> bool:
        return self._sessions.can_keep_connection()

    def advance_clock(self, micros: int) -> None:
        """For tests: this process sees the database's clock run ahead."""
        self.dialect.skew += micros
        self.dialect.translated.clear()

    def stop_creating(self) -> None:
        """From now on a missing database is an error, since someone has deleted it."""
        self._connector.create = False

    def close(self) -> None:
        """Closes idle connections. The next use opens a new one."""
        self._sessions.close()
        for other in self._prompt.values():
            other.close()


class _WouldBlock(Exception):
    """The work needs a connection of our own, which must not hold up the event loop."""


def _refuse_to_block(work: object) -> None:
    raise _WouldBlock


class _Connector:
    def __init__(self, dialect: Driver, create: bool, patience: float, lease: float) -> None:
        self.dialect = dialect
        self.create = create
        self.patience = patience
        self.lease = lease

    def connect(self) -> Session:
        db = self.dialect.connect(self.create, self.patience, self.lease)
        try:
            moved.refuse_if_closed(db)
            version = migrations.version_of(db)
            if not version and not self.create:
                raise DatabaseError(
                    f"{self.dialect.shown} has no Fusee tables. Check that it is the right "
                    "database, or set it up with `fusee migrate`."
                )
            is_behind = version < migrations.current_format()
            # On a server, this connection gives up on a statement after seconds.
            needs_long_statements = is_behind and version > 0 and self.dialect.is_server
            if is_behind and not needs_long_statements:
                _migrate(db)
        except BaseException:
            db.close()
            raise
        if not needs_long_statements:
            return db
        db.close()  # the server would drop a node's connection that lay idle for so long
        patient = self.dialect.connect(self.create, _LONGEST_UPGRADE, _UPGRADE_LEASE)
        with contextlib.closing(patient):
            _migrate(patient)
        return self.dialect.connect(self.create, self.patience, self.lease)


def _in_savepoint(db: Session, work: Callable[[Session], T]) -> T:
    """All or nothing, even if the caller catches the error and commits."""
    db.execute("SAVEPOINT fusee_change")
    try:
        result = work(db)
    except BaseException:
        with contextlib.suppress(Exception):  # some errors end the whole transaction
            db.execute("ROLLBACK TO fusee_change")
            db.execute("RELEASE fusee_change")
        raise
    db.execute("RELEASE fusee_change")
    return result


def _migrate(db: Session) -> None:
    _transact(db, migrations.migrate, 60.0, durable=True)


def _transact(
    db: Session, work: Callable[[Session], T], patience: float, durable: bool | None
) -> T:
    deadline = time.monotonic() + patience
    while True:
        db.begin(durable)
        try:
            result = work(db)
            db.commit()
            return result
        except Exception as error:
            with contextlib.suppress(DatabaseError):
                db.rollback()
            if not isinstance(error, Conflict) or time.monotonic() > deadline:
                raise
        time.sleep(random.random() / 200)
