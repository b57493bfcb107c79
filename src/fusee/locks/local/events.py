"""The four things that a lock reports, and where they go."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from fusee.locks.local.holder import Holder, LockHeld, title

if TYPE_CHECKING:
    from logging import Logger

_INFO, _WARNING = 20, 30


class Events:
    """Logs to `fusee.locks`."""

    _logger: Logger | None = None

    def verbose(self) -> bool:
        # Nobody listens before logging is imported, and importing it would slow every start.
        if self._logger:
            return self._logger.isEnabledFor(_INFO)
        return "logging" in sys.modules and self._log().isEnabledFor(_INFO)

    def say(self, level: int, line: str) -> None:
        self._log().log(level, "%s", line)

    def _log(self) -> Logger:
        import logging

        self._logger = logging.getLogger("fusee.locks")
        return self._logger

    def warn(self, line: str) -> None:
        self.say(_WARNING, line)

    def acquired(self, name: str) -> None:
        if self.verbose():
            self.say(_INFO, f"{title(name)} acquired")

    def released(self, name: str) -> None:
        if self.verbose():
            self.say(_INFO, f"{title(name)} released")

    def in_progress(self, held: LockHeld) -> None:
        if self.verbose():
            self.say(_INFO, str(held))

    def refused(self, held: LockHeld) -> None:
        self.in_progress(held)

    def died(self, name: str, holder: Holder) -> None:
        self.say(_WARNING, f"{title(name)}: the previous holder died abruptly: {holder}")

    def replaced(self, name: str, holder: Holder | None) -> None:
        self.say(_WARNING, f"{title(name)}: replaced the previous holder: {holder or 'unknown'}")


class Printed(Events):
    """Writes to standard error. Cron mails any output, so routine events need `verbose`."""

    def __init__(self, verbose: bool) -> None:
        self._verbose = verbose

    def verbose(self) -> bool:
        return self._verbose

    def say(self, level: int, line: str) -> None:
        complain(line)

    def refused(self, held: LockHeld) -> None:
        pass  # the caller prints it


def complain(line: object) -> None:
    try:
        if sys.stderr:
            print(f"fusee: {line}", file=sys.stderr, flush=True)
    except OSError:
        return  # a closed pipe or a full log must not stop the job
