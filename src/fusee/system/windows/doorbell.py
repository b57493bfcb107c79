"""A doorbell is a named event, and an empty file that gives its name."""

import contextlib
import os
import sys

from fusee.system.windows import events

assert sys.platform == "win32"


class Doorbell(events.WakeupSocket):
    def __init__(self, path: str) -> None:
        open(path, "wb").close()
        super().__init__()
        self._path = path
        self._stop = events.listen(os.path.basename(path), self.wake)

    def close(self) -> None:
        self._stop()
        super().close()
        with contextlib.suppress(OSError):
            os.unlink(self._path)


def ring(path: str) -> None:
    with contextlib.suppress(OSError):
        events.fire(os.path.basename(path))
