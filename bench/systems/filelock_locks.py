"""filelock, with one lock object kept for every use."""

from filelock import FileLock

from bench.probe import URL

_lock = FileLock(URL)


def lock():
    return _lock
