"""Who holds a lock, and the errors that say so."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from fusee.errors import FuseeError
from fusee.system.files.lockowners import host_name

if TYPE_CHECKING:
    from datetime import datetime

EXIT_HELD = 75  # This is EX_TEMPFAIL in sysexits.h.
WAITS_FOR_ITSELF = "this thread holds it, and would wait for itself for ever"


class Holder:
    """A process that holds a lock, or held it."""

    # It is not a dataclass, since importing that module would slow the start of `fusee lock`.

    __slots__ = ("command", "host", "pid", "since")

    def __init__(self, pid: int, host: str, since: datetime, command: str) -> None:
        self.pid = pid
        self.host = host
        self.since = since
        self.command = command

    @classmethod
    def at(cls, *, pid: int, host: str, since: float, command: str) -> Holder:
        """Makes a holder whose `since` is given as a Unix time."""
        from datetime import UTC, datetime

        return cls(pid, host, datetime.fromtimestamp(since, UTC), command)

    @property
    def age(self) -> str:
        from fusee.timing.durations import format_duration

        return format_duration(round(max(0.0, time.time() - self.since.timestamp()), 1))

    def _fields(self) -> tuple[int, str, datetime, str]:
        return self.pid, self.host, self.since, self.command

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Holder) and self._fields() == other._fields()

    def __hash__(self) -> int:
        return hash(self._fields())

    def __repr__(self) -> str:
        return "Holder(pid={!r}, host={!r}, since={!r}, command={!r})".format(*self._fields())

    def __str__(self) -> str:
        where = "" if self.host in ("", host_name()) else f" on {printable(self.host)}"
        return f"PID {self.pid}{where} ({printable(self.command)}), started {self.age} ago"


class LockError(FuseeError):
    """The lock's file cannot be used."""


class LockHeld(FuseeError):
    """Someone else has the lock. `holder` is None if the system does not say who."""

    def __init__(self, name: str, holder: Holder | None = None, note: str = "") -> None:
        super().__init__(name, holder, note)
        self.name = name
        self.holder = holder
        self.note = note

    def __str__(self) -> str:
        holder = self.holder or "another process"
        line = f"{title(self.name)} is already in progress: held by {holder}"
        return f"{line}; {self.note}" if self.note else line


def title(name: str) -> str:
    return f"lock '{printable(name)}'"


def printable(text: str, limit: int = 200) -> str:
    """One short line in which escapes and other control characters are spelled out."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:limit])
    return shown + "..." if len(text) > limit else shown
