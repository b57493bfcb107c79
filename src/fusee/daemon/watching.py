"""Notices that an app's files have changed, for `run --reload`."""

import contextlib
import os
import time
from collections.abc import Iterator

from fusee.model.modules import module_of_file
from fusee.node.code import forget_bytecode
from fusee.node.settings import Program

_EVERY = 0.3
_MOST_FOLDERS = 5000  # an app in a home folder must not have all of it read again and again
_SKIPPED = ("__pycache__", "node_modules", "site-packages")


class Watcher:
    def __init__(self) -> None:
        self._seen: dict[str, tuple[int, int]] | None = None
        self._pending: set[str] = set()
        self._look_at = 0.0

    def changed(self, program: Program) -> list[str]:
        """The files that have changed, once they are at rest: an editor saves in several steps."""
        if (began := time.monotonic()) < self._look_at:
            return []
        now = {}
        for path in _files(program):
            with contextlib.suppress(OSError):
                found = os.stat(path)
                now[path] = found.st_mtime_ns, found.st_size
        self._look_at = began + max(_EVERY, 10 * (time.monotonic() - began))
        before, self._seen = now if self._seen is None else self._seen, now
        if differing := {path for path, _ in now.items() ^ before.items()}:
            self._pending |= differing
            return []
        paths, self._pending = sorted(self._pending), set()
        for path in paths:
            forget_bytecode(path)
        return paths


def _files(program: Program) -> Iterator[str]:
    yield from program.files
    if not (source := program.source):
        return
    if source.file:
        yield source.file
    walk = os.walk(module_of_file(source.file)[1] if source.file else os.getcwd())
    for _, (folder, folders, names) in zip(range(_MOST_FOLDERS), walk, strict=False):
        if "pyvenv.cfg" in names:
            folders.clear()
            continue
        folders[:] = sorted(f for f in folders if not f.startswith(".") and f not in _SKIPPED)
        yield from (os.path.join(folder, n) for n in names if n.endswith(".py") and n[0] != ".")
