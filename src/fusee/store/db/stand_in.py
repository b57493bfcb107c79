"""Lets the store's plain code use a caller's asynchronous connection.

That code is given a stand-in, which hands each statement back to the caller's own task. So a
statement is cancelled with its caller, and none is sent once the caller has gone on.
"""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

from fusee.store.db.async_connections import AsyncConnection
from fusee.store.db.dialects.rows import tuples
from fusee.store.db.statements import Answer, Statement

T = TypeVar("T")


class StandIn:
    """It looks like a plain connection of the driver, and has the real one's attributes."""

    __slots__ = ("run", "stands_for")

    def __init__(self, connection: AsyncConnection, run: Callable[[Statement], Answer]) -> None:
        self.stands_for = connection
        self.run = run

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stands_for.raw, name)

    @property
    def text_factory(self) -> Any:
        return self.stands_for.raw.text_factory

    @text_factory.setter
    def text_factory(self, factory: Any) -> None:
        self.stands_for.raw.text_factory = factory

    def cursor(self) -> "_Cursor":
        return _Cursor(self.run)


class _Cursor:
    def __init__(self, run: Callable[[Statement], Answer]) -> None:
        self._run = run

    def execute(self, sql: str, values: Sequence[Any]) -> "_Cursor":
        self._rows, self.rowcount, self.lastrowid = self._run(Statement(sql, values))
        self.description = bool(self._rows)
        return self

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self._run(Statement(sql, list(rows), is_many=True))

    def fetchall(self) -> list[Any]:
        return tuples(self._rows)

    def close(self) -> None:
        pass


class _Ended(NamedTuple):
    value: Any = None
    error: BaseException | None = None


async def in_thread(connection: AsyncConnection, work: Callable[[StandIn], T]) -> T:
    """For work that may also wait for a connection of our own.

    It gets a thread to itself. In a pool of threads on SQLite, those that wait for the write lock
    could keep out the one whose transaction holds it.
    """
    loop = asyncio.get_running_loop()
    requests = asyncio.Queue[Statement | _Ended]()
    answers = queue.SimpleQueue[Answer | BaseException]()
    is_abandoned = False

    def ask(statement: Statement) -> Answer:
        if is_abandoned:
            raise asyncio.CancelledError
        loop.call_soon_threadsafe(requests.put_nowait, statement)
        if isinstance(answer := answers.get(), BaseException):
            raise answer
        return answer

    def run() -> None:
        try:
            ended = _Ended(value=work(StandIn(connection, ask)))
        except BaseException as error:
            ended = _Ended(error=error)
        with contextlib.suppress(RuntimeError):  # The caller was cancelled, and its loop is closed.
            loop.call_soon_threadsafe(requests.put_nowait, ended)

    threading.Thread(target=run, name="fusee-enqueue", daemon=True).start()
    try:
        while isinstance(request := await requests.get(), Statement):
            try:
                answers.put(await connection.run(request))
            except Exception as error:
                answers.put(error)
    finally:
        is_abandoned = True
        answers.put(asyncio.CancelledError())
    if request.error:
        raise request.error
    return cast(T, request.value)


class _Unanswered(BaseException):
    def __init__(self, statement: Statement) -> None:
        self.statement = statement


async def by_replay(connection: AsyncConnection, work: Callable[[StandIn], T]) -> T:
    """Much quicker than a thread, for work that sends a statement or two and does nothing else.

    The work is stopped at each new statement, and run again from its start once that is answered.
    """
    answers: list[Answer] = []

    def ask(statement: Statement) -> Answer:
        if (answer := next(known, None)) is None:
            raise _Unanswered(statement)
        return answer

    stand_in = StandIn(connection, ask)
    while True:
        known = iter(answers)
        try:
            return work(stand_in)
        except _Unanswered as unanswered:
            statement = unanswered.statement
        answers.append(await connection.run(statement))
