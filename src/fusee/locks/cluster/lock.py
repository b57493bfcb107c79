"""`app.lock`: one holder at a time on all the machines that share a database."""

import asyncio
import threading
import time
from collections.abc import Iterator
from typing import Any, Protocol, Self, cast

from fusee.errors import UsageError
from fusee.locks.cluster.contest import Contest, Terms
from fusee.locks.cluster.lease import Tenure
from fusee.locks.local.decorate import holding
from fusee.locks.local.events import Events
from fusee.locks.local.holder import Holder, title
from fusee.locks.local.machine_lock import Function, is_ctrl_c
from fusee.locks.local.waiting import LEASE, patience
from fusee.store.database import Database
from fusee.timing.durations import Duration, seconds


class HasStore(Protocol):
    @property
    def store(self) -> Database: ...


class ClusterLock:
    """A lock for `with`, `async with` or a decorator, renewed for as long as it is held.

    If it is held, `LockHeld` is raised after `wait`, a duration or True for ever. `replace` makes
    the holder lose it. A holder whose machine goes silent keeps it for one `lease`.
    """

    previous: Holder | None = None
    """The holder that died or was cut off without releasing the lock, if one did."""

    events = Events()
    command: str | None = None  # what the holder is shown to run, if not this program

    def __init__(
        self,
        app: HasStore,
        name: str,
        wait: bool | Duration = 0,
        replace: bool = False,
        *,
        lease: Duration = LEASE,
    ) -> None:
        if not isinstance(name, str):
            raise UsageError(f'A lock\'s name is text, not {name!r}. Write app.lock("import").')
        self.name = name
        self._app, self._wait, self._replace = app, patience(wait), replace
        self._lease = seconds(lease, "lease")
        if self._lease < 2:
            raise UsageError(f"lease is {lease!r}; give at least 2s.")
        # Threads may share this object, and a second gets in if the first has lost the lock. The
        # oldest tenure then answers for both, so that the first never sees the second's token.
        self._held: list[Tenure] = []
        self._last: Tenure | None = None
        self._lost = False

    @property
    def token(self) -> int:
        """Higher than that of every earlier holder."""
        return self._tenure().token

    @property
    def lost(self) -> bool:
        """True once it was replaced or could not be renewed: stop, for another may soon start."""
        return self._tenure().lost if self._held else self._lost

    def _tenure(self) -> Tenure:
        if tenure := next(iter(self._held), self._last):
            return tenure
        raise self._not_held()

    def _not_held(self) -> UsageError:
        return UsageError(f"{title(self.name)} is not held by this object.")

    def acquire(self, *, until: float | None = None) -> Self:
        """Takes the lock or raises `LockHeld`. `until`, a monotonic time, overrides `wait`."""
        contest = self._contest(until, blocks=True)
        for pause in self._turns(contest):
            time.sleep(pause)
            contest.attempt()
        return self

    async def __aenter__(self) -> Self:
        contest = self._contest(None, blocks=False)
        for pause in self._turns(contest):
            await asyncio.sleep(pause)
            try:
                await asyncio.to_thread(contest.attempt)
            except asyncio.CancelledError:  # the attempt goes on, and may yet win
                threading.Thread(target=contest.withdraw).start()
                raise
        return self

    def _contest(self, until: float | None, blocks: bool) -> Contest:
        until = time.monotonic() + self._wait if until is None else until
        terms = Terms(self.name, self._lease, self._replace, until, self.command, blocks)
        return Contest(self._app.store, terms, self.events)

    def _turns(self, contest: Contest) -> Iterator[float]:
        """The pause before each attempt, until one wins."""
        yield 0.0
        while not (tenure := contest.won):
            yield contest.pause()
        self._held.append(tenure)
        self._last, self.previous = tenure, contest.previous
        tenure.begin()
        if contest.replaced:
            self.events.replaced(self.name, contest.replaced)
        elif contest.previous:
            self.events.died(self.name, contest.previous)
        self.events.acquired(self.name)

    def release(self, abrupt: bool = False) -> None:
        """Frees the lock. After `abrupt`, the next holder is told that this one died."""
        try:
            tenure = self._held.pop(0)
        except IndexError:
            raise self._not_held() from None
        self._lost = tenure.lost
        if not tenure.inherited:
            tenure.end(abrupt)
            self.events.released(self.name)

    __enter__ = acquire

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.release(error is not None and is_ctrl_c(error))

    async def __aexit__(self, kind: object, error: Any, traceback: object) -> None:
        await asyncio.shield(asyncio.to_thread(self.__exit__, kind, error, traceback))

    def __call__(self, function: Function) -> Function:
        return cast(Function, holding(self, function))
