"""A dialect together with the means to connect."""

from abc import abstractmethod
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
    return {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(connection).mro()}
