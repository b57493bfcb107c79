"""A connection that only listens for NOTIFY, to wake a node."""

import psycopg

from fusee.store.db.dialects.postgres import CHANNEL
from fusee.store.db.drivers.postgres.session import OwnSession
from fusee.store.db.drivers.server import CONNECT_TIMEOUT, ServerDriver


class Notifications:
    def __init__(self, session: OwnSession) -> None:
        self._session = session
        self._socket = session.wire.libpq.socket  # libpq forgets it once the connection breaks

    def fileno(self) -> int:
        return self._socket

    def clear(self) -> None:
        libpq = self._session.wire.libpq
        try:
            libpq.consume_input()
        except psycopg.OperationalError as error:
            raise self._session.dialect.unreachable(error) from None
        while libpq.notifies():
            pass

    def close(self) -> None:
        self._session.close()


def listen(driver: ServerDriver) -> Notifications | None:
    """None behind a pooler, where LISTEN does not last."""
    session = OwnSession(driver, patience=CONNECT_TIMEOUT, lease=0)
    if session.is_pooled:
        session.close()
        return None
    session.wire.run_script(f"LISTEN {CHANNEL}")
    return Notifications(session)
