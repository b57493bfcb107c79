"""A database as a whole: how it spells things, and how to wake its nodes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Protocol


class Listener(Protocol):
    """Becomes readable when there may be new work for a node."""

    def fileno(self) -> int: ...
    def clear(self) -> None: ...
    def close(self) -> None: ...


class Dialect(ABC):
    name: ClassVar[str]
    clock: ClassVar[str]  # SQL for the microseconds since 1970
    types: ClassVar[Mapping[str, str]]  # the SQL for each type that schema.py uses
    byte_length: ClassVar[str] = "octet_length(args)"
    is_server: ClassVar[bool] = True
    shown: str  # its address, without a password

    def __init__(self, durable: bool) -> None:
        self.durable = durable
        self.skew = 0  # microseconds by which a test has moved the clock on
        self.translated: dict[str, str] = {}  # the store's statements, in this dialect

    def now_sql(self) -> str:
        return f"({self.clock} + {self.skew})"

    @abstractmethod
    def run_folder(self) -> str:
        """Where this machine's nodes keep their lock files."""

    def listen(self, key: str) -> Listener | None:
        """None if this database cannot wake a node, which then only polls."""
        return None

    def is_time_to_announce(self) -> bool:
        """False if `Session.announce_now` would do nothing, which then needs no connection."""
        return False

    def ring(self) -> None:  # noqa: B027
        """Wakes the nodes after a commit, unless `Session.announce` has."""

    def is_private(self) -> bool:
        """Whether only this user can write the database."""
        return False
