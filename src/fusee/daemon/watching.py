"""Notices that an app's files have changed, for `run --reload`."""

import contextlib
import itertools
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from fusee.model.declarations.modules import module_of_file
from fusee.node.code import forget_bytecode
from fusee.node.settings import Program

_SCAN_INTERVAL = 0.3
_LOAD_LIMIT = 0.1  # Scans of a large tree take no more than this share of the supervisor's time.
_FOLDER_LIMIT = 5000  # An app in a home folder must not have all of that read again and again.
_SKIPPED_FOLDERS = ("__pycache__", "node_modules", "site-packages")


class _Version(NamedTuple):
    modified: int
    size: int


class Watcher:
    def __init__(self) -> None:
        self._versions: dict[str, _Version] | None = None
        self._changed: set[str] = set()
        self._next_scan = 0.0

    def changed(self, program: Program) -> list[str]:
        """The files that have changed, once they are at rest: an editor saves in several steps."""
        began = time.monotonic()
        if began < self._next_scan:
            return []
        current = _scan(program)
        self._next_scan = began + max(_SCAN_INTERVAL, (time.monotonic() - began) / _LOAD_LIMIT)
        previous = self._versions
        self._versions = current
        if previous is None:
            return []
        if current != previous:
            for path in current.keys() | previous.keys():
                if current.get(path) != previous.get(path):
                    self._changed.add(path)
            return []
        paths = sorted(self._changed)
        self._changed.clear()
        for path in paths:
            forget_bytecode(path)
        return paths


def _scan(program: Program) -> dict[str, _Version]:
    versions = {}
    for path in _files(program):
        with contextlib.suppress(OSError):
            status = os.stat(path)
            versions[path] = _Version(status.st_mtime_ns, status.st_size)
    return versions


def _files(program: Program) -> Iterator[str]:
    yield from program.files
    source = program.source
    if source is None:
        return
    if source.file:
        yield source.file
        _, root = module_of_file(source.file)
    else:
        root = os.getcwd()
    for folder, subfolders, names in itertools.islice(os.walk(root), _FOLDER_LIMIT):
        if "pyvenv.cfg" in names:  # This folder is a virtual environment.
            subfolders.clear()
            continue
        subfolders[:] = sorted(name for name in subfolders if _is_watched(name))
        for name in names:
            if name.endswith(".py") and _is_watched(name):
                yield os.path.join(folder, name)


def _is_watched(name: str) -> bool:
    return not name.startswith(".") and name not in _SKIPPED_FOLDERS
