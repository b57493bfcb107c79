"""The connection that `App(connection=)` gives to a call which names none."""

from typing import Any

from fusee.api.machinery import enqueue_hooks
from fusee.api.machinery.app_core import AppCore


def chosen_connection(app: AppCore, given: Any) -> Any:
    """The transaction to join. `...` stands for the app's default, and None for none at all."""
    return default_connection(app) if given is ... else given


def default_connection(app: AppCore) -> Any:
    if app.connection is None or (connection := app.connection()) is None:
        return None
    if (job := enqueue_hooks.running_job()) and not app.store.is_sandbox:
        job._join(connection, app.connection)
    return connection
