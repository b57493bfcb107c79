"""Wakes the nodes of one SQLite file when there is new work.

Each node listens on a doorbell in the run folder, and a producer rings all that it finds there.
This is only a hint, since nodes also poll.
"""

import contextlib
import os
import sys

if sys.platform == "win32":
    from fusee.system.windows import doorbell as _platform
else:
    from fusee.system.posix import doorbell as _platform

_SUFFIX = ".bell"


class Doorbell(_platform.Doorbell):
    """A node's end, in the database's run folder."""

    def __init__(self, folder: str, key: str) -> None:
        super().__init__(os.path.join(folder, key + _SUFFIX))


def ring(folder: str) -> None:
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            if name.endswith(_SUFFIX):
                _platform.ring(os.path.join(folder, name))
