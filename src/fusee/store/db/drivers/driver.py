"""A dialect together with the means to connect."""

from abc import abstractmethod
from functools import lru_cache
from typing import Any

from fusee.store.db.dialects.base import Session
from fusee.store.db.dialects.dialect import Dialect


class Driver(Dialect):
    @abstractmethod
    def connect(self, create: bool, patience: float, lease: float) -> Session:
        """`patience` bounds each wait. Only a node has a `lease`, which bounds its row locks."""

    @abstractmethod
    def session_on(self, connection: Any) -> Session | None:
        """A session on the caller's connection, or None if that is of another kind."""


def class_names(connection: object) -> set[tuple[str, str]]:
    """The package and name of each class of a connection, so that no package need be imported."""
    return _names_in(class_of(connection))


def class_of(connection: Any) -> type:
    """The driver's class, also for a stand-in."""
    is_stand_in = hasattr(type(connection), "stands_for")
    return type(connection.stands_for.raw if is_stand_in else connection)


@lru_cache(maxsize=64)
def _names_in(kind: type) -> set[tuple[str, str]]:
    return {(base.__module__.partition(".")[0], base.__name__) for base in kind.__mro__}
