"""Steps the store's clock for all of a run's processes at once, as a step on its server would."""

import mmap
import os
import time
from functools import cache

from fusee.store.db.dialects.dialect import Dialect

PATH = "CHAOS_CLOCK"


@cache
def _shared():
    """Opened at first use: a file that an import leaves open would rule out the fork server."""
    with open(os.environ[PATH], "r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 8)).cast("q")


def now():
    """The store's time, in seconds."""
    return time.time() + _shared()[0] / 1_000_000


def step(seconds):
    _shared()[0] += int(seconds * 1_000_000)


def follow():
    """Makes every store in this process add the shared offset to its clock."""

    def statements(dialect):  # their text holds the offset
        return vars(dialect).setdefault("by_skew", {}).setdefault(dialect.skew, {})

    Dialect.skew = property(lambda dialect: _shared()[0], lambda dialect, value: None)
    Dialect.translated = property(statements, lambda dialect, value: None)
