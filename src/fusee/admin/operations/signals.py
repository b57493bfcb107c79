"""Sends a signal from a name and JSON text."""

import msgspec

from fusee.admin.listings.records import Record
from fusee.api.machinery import signalling
from fusee.errors import UsageError
from fusee.model.actors import Interface, current_actor
from fusee.model.calls import payload
from fusee.store.database import Database
from fusee.store.queries import step_queries


def send(database: Database, name: str, value: str | bytes = "null") -> Record:
    """`waiting` counts the jobs that were waiting for it. Others may still come to their wait."""
    try:
        data = value.encode() if isinstance(value, str) else value
        payload.check_size(data, "The signal's value")
        text = data.decode("utf-8-sig")
        msgspec.json.decode(text)
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise UsageError(
            f"The signal's value is not JSON: {error}. Text needs its quotes, as in '\"yes\"'."
        ) from None
    signal = signalling.prepare(name, msgspec.Raw(text))
    waiting = database.read(lambda db: step_queries.count_listeners(db, database.app, name))
    sent = signalling.store(database, signal)
    if current_actor().interface in (Interface.COMMAND_LINE, Interface.DASHBOARD):
        database.change(lambda change: change.record("", "signalled", f"sent the signal {name}"))
    return {"id": sent, "name": name, "waiting": waiting}
