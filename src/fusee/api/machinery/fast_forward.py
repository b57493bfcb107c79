"""Ends durable waits for a test, whenever its `drain` has nothing else to do."""

from collections.abc import Mapping

from fusee.api.machinery import signalling
from fusee.errors import UsageError
from fusee.store.database import Database
from fusee.store.jobs.durable import waits
from fusee.store.queries import step_queries
from fusee.timing.typed import shown

_MOST_SKIPS = 1000  # A job that sleeps more often than this may never end.


class FastForward:
    def __init__(
        self, database: Database, *, skip_sleeps: bool, signals: Mapping[str, object]
    ) -> None:
        if not isinstance(signals, Mapping):
            raise UsageError(f"signals is {shown(signals)}; give a dict of names and their values.")
        self._database = database
        self._skips_sleeps = skip_sleeps
        self._unsent = [signalling.prepare(name, value) for name, value in signals.items()]
        self._skips: dict[int, int] = {}

    def move(self) -> bool:
        """Ends one wait, and says whether there was one to end."""
        return self._send_signal() or (self._skips_sleeps and self._skip_sleep())

    def _send_signal(self) -> bool:
        for signal in self._unsent:
            if self._is_awaited(signal.name):
                self._unsent.remove(signal)
                signalling.store(self._database, signal)
                return True
        return False

    def _is_awaited(self, name: str) -> bool:
        database = self._database
        return database.read(lambda db: step_queries.count_listeners(db, database.app, name)) > 0

    def _skip_sleep(self) -> bool:
        job = self._database.change(waits.skip_first_sleep, audited=False)
        if job is None:
            return False
        self._skips[job] = self._skips.get(job, 0) + 1
        if self._skips[job] > _MOST_SKIPS:
            raise UsageError(
                f"Job {job} has slept {_MOST_SKIPS:,} times and may never end. Test it with "
                "sandbox.run_for(duration), in place of skip_sleeps."
            )
        return True
