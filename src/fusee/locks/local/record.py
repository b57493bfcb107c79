"""What a holder writes into a named lock's file. Any user can forge it: it is only a hint.

The first byte is the state, so that one small write marks the lock as released. A state that
still says `HELD` when the next holder comes is how an abrupt death is seen.
"""

import os
import sys
import time
from functools import lru_cache

from fusee.locks.local.holder import Holder
from fusee.system.files import lockowners
from fusee.system.processes import identity

HELD, SHARED, RELEASED = b"H", b"S", b"-"

_END = b"\xff"  # ends each field, and is in no UTF-8 text
_TEXT_LIMIT = 1000
_LAST_TIME = 32503680000  # the year 3000


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


@lru_cache(maxsize=8)
def _signature(pid: int, command: str | None) -> bytes:
    """The fields that describe this process. A wrapper gives the command that it runs."""
    fields = (
        str(pid),
        repr(identity.start_time(pid)),
        identity.pid_space(),
        lockowners.host_name(),
        "python" if command is None else "wrapper",
        " ".join(sys.orig_argv) if command is None else command,
    )
    return _END.join(encode(text[:_TEXT_LIMIT]) for text in fields)


def compose(name: str, shared: bool, command: str | None) -> bytes:
    return b"%b%d\xff%b\xff%b\xff" % (
        SHARED if shared else HELD,
        time.time_ns(),
        _signature(os.getpid(), command),
        encode(name[:_TEXT_LIMIT]),
    )


class Record:
    def __init__(self, data: bytes) -> None:
        fields = [part.decode("utf-8", "surrogatepass") for part in data[1:].split(_END)[:8]]
        since, pid, started, self.space, self.host, kind, self.command, self.name = fields
        self.state = data[:1]
        self.since = int(since) / 1e9
        self.pid = int(pid)
        self.started = float(started)
        self.wrapper = kind == "wrapper"
        if not (0 < self.pid < 2**31 and 0 <= self.since < _LAST_TIME):
            raise ValueError(data)

    def holder(self) -> Holder:
        return Holder.at(self.pid, self.host, self.since, self.command)

    def is_foreign(self) -> bool:
        """Written in another container or boot, where PIDs mean other processes."""
        return self.space != identity.pid_space()

    def is_alive(self) -> bool:
        return not self.is_foreign() and identity.is_alive(self.pid, self.started)


def parse(data: bytes) -> Record | None:
    """The record of a holder that has not released, if the bytes are one."""
    try:
        return Record(data) if data[:1] in (HELD, SHARED) else None
    except (ValueError, OverflowError):
        return None
