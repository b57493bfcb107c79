"""Tells from a node's row in fusee_owner, and its files on this machine, whether it is dead."""

import os
import socket

import msgspec

from fusee.store.db.dialects.dialect import Dialect
from fusee.system.processes import identity
from fusee.system.processes.presence import Presence


def presence_of(dialect: Dialect, presence: str) -> Presence:
    return Presence(dialect.run_folder(), os.path.basename(presence))


def is_gone(dialect: Dialect, *, presence: str, host: str, pid: int, info: str) -> bool:
    """Whether this machine can tell that the node is dead."""
    if dialect.is_server and host != socket.gethostname():
        return False  # a home folder on the network may show its file, but not its lock
    found = presence_of(dialect, presence)
    if found.exists() or dialect.is_server:
        return found.is_dead()
    process = msgspec.json.decode(info)  # its file was deleted, or the database was copied here
    here = process["space"] == identity.pid_space()
    return not (here and identity.is_alive(pid, process["since"]))
