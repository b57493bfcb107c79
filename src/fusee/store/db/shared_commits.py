"""Lets threads share one commit, which on SQLite is most of what a write costs."""

import os
import threading
from collections.abc import Callable
from typing import Any

from fusee.errors import CommitUnknown, DatabaseError, DataRefused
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
        self.turn = threading.Lock()  # released when it is finished, or is first in line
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
        """The first in line wakes those whose work it has done, and the one who leads next."""
        with self._guard:
            if self._line == [entry]:
                self._line = []
                return
            was_first = self._line[:1] == [entry]
            others = [other for other in self._line if other is not entry]
            if not was_first:  # it was interrupted while it waited
                self._line = others
                return
            finished = [other for other in others if other.finished]
            self._line = [other for other in others if not other.finished]
            for other in finished + self._line[:1]:
                other.turn.release()


def _lead(entries: list[_Entry], transact: Runner) -> None:
    """Runs the entries' work in one transaction, and gives each entry its outcome."""
    try:
        values = transact(lambda db: [entry.work(db) for entry in entries])
    except Exception as error:
        if isinstance(error, DatabaseError) and not isinstance(error, DataRefused):
            for entry in entries:
                entry.error = type(error)(*error.args)  # each thread raises a copy of its own
                entry.finished = True
        elif len(entries) == 1:
            raise
        else:  # one entry is at fault, and must not fail the others; they stay in line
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
            entry.value = value
            entry.finished = True
