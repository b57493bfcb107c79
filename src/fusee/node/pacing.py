"""How long a node sleeps. Polling is the guarantee, and a hint only cuts the wait."""

import contextlib
import time

from fusee.errors import DatabaseError
from fusee.node import journal
from fusee.store.db.dialects.dialect import Dialect, Listener
from fusee.system.ipc.poller import Poller
from fusee.timing.durations import format_duration

_LISTEN_AGAIN = 2.0
LONGEST_POLL = 0.5


class Pacing:
    def __init__(self, poller: Poller, dialect: Dialect, key: str) -> None:
        self._poller = poller
        self._dialect = dialect
        self._key = key
        self._listener: Listener | None = None
        self._listen_at: float | None = 0.0
        self._last_activity = time.monotonic()
        self._down_since: float | None = None
        self._is_watcher = False
        self.retry_at = 0.0
        self.was_hinted = False  # Whoever has looked at the database clears it.

    def listen(self, *, is_watcher: bool) -> None:
        """Only a watcher listens. PostgreSQL wakes every connection that does, for each hint."""
        if is_watcher and not self._is_watcher:
            self.note_activity()  # It has missed the hints since its look.
        self._is_watcher = is_watcher
        if not is_watcher:
            self.close()
        elif self._listen_at is not None and time.monotonic() >= self._listen_at:
            self._listen_at = None
            try:
                self._listener = self._dialect.listen(self._key)
            except (DatabaseError, OSError):
                self._listen_at = time.monotonic() + _LISTEN_AGAIN
            if self._listener:
                self._poller.watch(self._listener, self._on_hint)

    def _on_hint(self) -> None:
        self.was_hinted = True
        self.note_activity()
        try:
            if self._listener:
                self._listener.clear()
        except DatabaseError:
            self.close()

    def note_activity(self) -> None:
        self._last_activity = time.monotonic()

    @property
    def is_standing_by(self) -> bool:
        """The watchers have polled since this node last wrote, and know the due times as well."""
        return not self._is_watcher and time.monotonic() - self._last_activity > LONGEST_POLL

    def poll_interval(self, *, is_full: bool) -> float:
        """Short just after something happened, since more tends to follow; then ever longer."""
        quiet = time.monotonic() - self._last_activity
        if is_full and not self._is_watcher:  # The end of a job will wake it.
            return LONGEST_POLL
        # If a hint ends the wait, or a watcher gets there first, it can grow faster and further.
        if self._listener or not self._is_watcher:
            return min(max(quiet, 0.004), LONGEST_POLL)
        return min(max(quiet / 8, 0.005), 0.25)

    def failed(self, error: DatabaseError) -> None:
        now = time.monotonic()
        if self._down_since is None:
            self._down_since = now
            journal.warn(f"waiting for the database: {error}")
        self.retry_at = now + min(max((now - self._down_since) / 2, 0.02), 1.0)
        if self._dialect.is_server:
            self.close()  # The listening connection may have died in silence.

    def succeeded(self) -> None:
        if self._down_since is not None:
            journal.say(
                f"the database is back after {format_duration(time.monotonic() - self._down_since)}"
            )
            self._down_since = None
            self.note_activity()

    def close(self) -> None:
        if self._listener:
            self._poller.forget(self._listener)
            with contextlib.suppress(OSError):
                self._listener.close()
            self._listener = None
            self._listen_at = 0.0
