"""What a lock reports, and where those lines go."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from fusee.locks.common.holder import Holder, LockHeld, title

if TYPE_CHECKING:
    from collections.abc import Callable
    from logging import Logger

# These are the levels of `logging`, which is imported only when there is something to log.
_INFO = 20
_WARNING = 30

watchers: list[Callable[[str, bool], None]] = []  # Each hears a name, and whether it is now held.


class Events:
    """Logs to `fusee.locks`."""

    _logger: Logger | None = None

    def verbose(self) -> bool:
        # Nobody listens before logging is imported, and importing it would slow every start.
        if self._logger:
            return self._logger.isEnabledFor(_INFO)
        return "logging" in sys.modules and self._log().isEnabledFor(_INFO)

    def _emit(self, level: int, line: str) -> None:
        self._log().log(level, "%s", line)

    def _log(self) -> Logger:
        import logging

        self._logger = logging.getLogger("fusee.locks")
        return self._logger

    def warn(self, line: str) -> None:
        self._emit(_WARNING, line)

    def acquired(self, name: str) -> None:
        for watcher in watchers:
            watcher(name, True)
        if self.verbose():
            self._emit(_INFO, f"{title(name)} acquired")

    def released(self, name: str) -> None:
        for watcher in watchers:
            watcher(name, False)
        if self.verbose():
            self._emit(_INFO, f"{title(name)} released")

    def in_progress(self, held: LockHeld) -> None:
        if self.verbose():
            self._emit(_INFO, str(held))

    def refused(self, held: LockHeld) -> None:
        self.in_progress(held)

    def died(self, name: str, holder: Holder) -> None:
        self._emit(_WARNING, f"{title(name)}: the previous holder died abruptly: {holder}")

    def replaced(self, name: str, holder: Holder | None) -> None:
        self._emit(_WARNING, f"{title(name)}: replaced the previous holder: {holder or 'unknown'}")


class PrintedEvents(Events):
    """Writes to standard error. Cron mails any output, so routine events need `verbose`."""

    def __init__(self, *, verbose: bool) -> None:
        self._verbose = verbose

    def verbose(self) -> bool:
        return self._verbose

    def _emit(self, level: int, line: str) -> None:
        print_error(line)

    def refused(self, held: LockHeld) -> None:
        """The caller prints this one itself, unless it was told to be quiet."""


def print_error(line: object) -> None:
    try:
        if sys.stderr:
            print(f"fusee: {line}", file=sys.stderr, flush=True)
    except OSError:
        return  # A closed pipe or a full log must not stop the job.
