"""How long a node sleeps. Polling is the guarantee, and a hint only cuts the wait."""

import contextlib
import time

from fusee.errors import DatabaseError
from fusee.node import journal
from fusee.store.db.dialects.dialect import Dialect, Listener
from fusee.system.ipc.poller import Poller
from fusee.timing.durations import format_duration

_LISTEN_AGAIN = 2.0


class Pacing:
    def __init__(self, poller: Poller, dialect: Dialect, key: str) -> None:
        self._poller, self._dialect, self._key = poller, dialect, key
        self._listener: Listener | None = None
        self._listen_at: float | None = 0.0
        self._active = time.monotonic()
        self._down_since: float | None = None
        self.retry_at = 0.0

    def listen(self) -> None:
        if self._listen_at is not None and time.monotonic() >= self._listen_at:
            self._listen_at = None
            try:
                self._listener = self._dialect.listen(self._key)
            except (DatabaseError, OSError):
                self._listen_at = time.monotonic() + _LISTEN_AGAIN
            if self._listener:
                self._poller.watch(self._listener, self._hinted)

    def _hinted(self) -> None:
        self.stir()
        try:
            if self._listener:
                self._listener.clear()
        except DatabaseError:
            self.close()

    def stir(self) -> None:
        self._active = time.monotonic()

    def poll_interval(self) -> float:
        """Short just after something happened, since more tends to follow; then ever longer."""
        quiet = time.monotonic() - self._active
        return min(max(quiet, 0.004), 0.5) if self._listener else min(max(quiet / 8, 0.005), 0.25)

    def failed(self, error: DatabaseError) -> None:
        now = time.monotonic()
        if self._down_since is None:
            self._down_since = now
            journal.warn(f"waiting for the database: {error}")
        self.retry_at = now + min(max((now - self._down_since) / 2, 0.02), 1.0)
        if self._dialect.is_server:
            self.close()  # the listening connection may have died in silence

    def succeeded(self) -> None:
        if self._down_since is not None:
            journal.say(
                f"the database is back after {format_duration(time.monotonic() - self._down_since)}"
            )
            self._down_since = None
            self.stir()

    def close(self) -> None:
        if self._listener:
            self._poller.forget(self._listener)
            with contextlib.suppress(OSError):
                self._listener.close()
            self._listener, self._listen_at = None, 0.0
