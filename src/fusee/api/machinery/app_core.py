"""The part of an App that its tasks, jobs and schedules work with.

App makes all of those, so they depend on this protocol and never import App. Only their public
`app` property gives it back whole, under the name that the package's type stub exports.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from fusee.model.declarations.registry import Registry

if TYPE_CHECKING:
    from fusee.store.database import Database


class AppCore(Protocol):
    name: str
    registry: Registry
    timezone: str | None
    connection: Callable[[], Any] | None  # It returns the transaction that an enqueue joins.

    @property
    def store(self) -> "Database": ...

    def _add_failure_handler(self, of: Any, target: Any, values: Mapping[str, Any]) -> Any: ...
