"""What a holder writes into a named lock's file. Any user can forge it, so it is only a hint.

The first byte is the state, so that one small write marks the lock as released. If the state still
says `HELD` when the next holder comes, the last one died abruptly. After that byte come the fields
of `Record`, each ended by a byte that no UTF-8 text contains.
"""

import os
import sys
import time
from functools import lru_cache

from fusee.locks.common.holder import Holder
from fusee.system.files import lockowners
from fusee.system.processes import identity

HELD = b"H"
SHARED = b"S"
RELEASED = b"-"

_END_OF_FIELD = b"\xff"
_FIELD_COUNT = 8
_TEXT_LIMIT = 1000
_YEAR_3000 = 32503680000


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


@lru_cache(maxsize=8)
def _process_fields(pid: int, command: str | None) -> bytes:
    """The fields that describe this process. Only a wrapper gives a command: the one it runs."""
    fields = (
        str(pid),
        repr(identity.start_time(pid)),
        identity.pid_space(),
        lockowners.host_name(),
        "python" if command is None else "wrapper",
        " ".join(sys.orig_argv) if command is None else command,
    )
    return _END_OF_FIELD.join(encode(text[:_TEXT_LIMIT]) for text in fields)


def compose(name: str, *, shared: bool, command: str | None) -> bytes:
    return b"%b%d\xff%b\xff%b\xff" % (
        SHARED if shared else HELD,
        time.time_ns(),
        _process_fields(os.getpid(), command),
        encode(name[:_TEXT_LIMIT]),
    )


class Record:
    def __init__(self, data: bytes) -> None:
        parts = data[1:].split(_END_OF_FIELD)[:_FIELD_COUNT]
        fields = [part.decode("utf-8", "surrogatepass") for part in parts]
        since, pid, started, pid_space, host, kind, command, name = fields
        self.since = int(since) / 1e9
        self.pid = int(pid)
        self.started = float(started)
        self.pid_space = pid_space
        self.host = host
        self.is_wrapper = kind == "wrapper"
        self.command = command
        self.name = name
        if not (0 < self.pid < 2**31 and 0 <= self.since < _YEAR_3000):
            raise ValueError(data)

    def holder(self) -> Holder:
        return Holder.at(pid=self.pid, host=self.host, since=self.since, command=self.command)

    def is_foreign(self) -> bool:
        """Whether it was written in another container or boot, where PIDs mean other processes."""
        return self.pid_space != identity.pid_space()

    def is_alive(self) -> bool:
        return not self.is_foreign() and identity.is_alive(self.pid, self.started)


def parse(data: bytes) -> Record | None:
    """Returns None if the lock was released, or if the bytes are no record."""
    if not data.startswith((HELD, SHARED)):
        return None
    try:
        return Record(data)
    except (ValueError, OverflowError):
        return None
