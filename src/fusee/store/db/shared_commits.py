"""Lets threads share one commit, which on SQLite is most of what a write costs."""

import os
import threading
from collections.abc import Callable
from typing import Any

from fusee.errors import CommitUnknown, DatabaseError
from fusee.store.db.dialects.base import Session

Work = Callable[[Session], Any]
Runner = Callable[[Work], Any]


class _Entry:
    __slots__ = ("error", "finished", "turn", "value", "work")

    def __init__(self, work: Work) -> None:
        self.work = work
        self.value: Any = None
        self.error: BaseException | None = None
        self.finished = False
        self.turn = threading.Lock()
        self.turn.acquire()


class SharedCommits:
    """The first thread in line runs the work of all behind it, in one transaction."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._guard = threading.Lock()
        self._line: list[_Entry] = []

    def run(self, work: Work, transact: Runner, alone: Runner) -> Any:
        """`alone` runs the work if there is no other to share with."""
        if self._pid != os.getpid():  # the threads in line stayed in the parent
            self._reset()
        entry = _Entry(work)
        try:
            with self._guard:
                self._line.append(entry)
                first = len(self._line) == 1
            if not first:
                entry.turn.acquire()
            if not entry.finished:
                if len(self._line) == 1:
                    return alone(work)
                _lead(self._line.copy(), transact)
        finally:
            if entry in self._line:
                self._leave(entry)
        if entry.error:
            raise entry.error
        return entry.value

    def _leave(self, entry: _Entry) -> None:
        with self._guard:
            line = self._line
            if line == [entry]:
                self._line = []
                return
            if line[:1] != [entry]:  # interrupted while it waited
                self._line = [other for other in line if other is not entry]
                return
            self._line = [other for other in line[1:] if not other.finished]
            for other in [other for other in line[1:] if other.finished] + self._line[:1]:
                other.turn.release()


def _lead(entries: list[_Entry], transact: Runner) -> None:
    try:
        values = transact(lambda db: [entry.work(db) for entry in entries])
    except DatabaseError as error:
        for entry in entries:
            entry.error, entry.finished = type(error)(*error.args), True
    except Exception:  # one entry's own fault must not fail its neighbours
        if len(entries) == 1:
            raise
        _lead(entries[:1], transact)
    except BaseException:
        # Ctrl-C may have come just after the commit, so the others must not run again.
        for entry in entries[1:]:
            entry.error = CommitUnknown(
                "The thread that was committing this change was interrupted."
            )
            entry.finished = True
        raise
    else:
        for entry, value in zip(entries, values, strict=True):
            entry.value, entry.finished = value, True
