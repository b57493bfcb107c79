"""Lets a spawned worker run the code that its node loaded, whatever is on disk by now.

A forked worker has that by nature. Without it, a broken or half-copied release would stop every
new worker, and an edit would reach some jobs before the reload that was meant to bring it in.
"""

import contextlib
import marshal
import os
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType

import fusee

_SIZE_LIMIT = 16 << 20  # An app whose code has more bytes than this is imported from disk.

Modules = dict[str, CodeType | None]  # The key is the path of the module's source.


@contextlib.contextmanager
def importing(pinned: bytes = b"") -> Iterator[Modules]:
    """Imports in here use the `pinned` code where there is some. It yields what they have used."""
    modules: Modules = marshal.loads(pinned) if pinned else {}
    from_disk = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        if loader.path not in modules:
            modules[loader.path] = from_disk(loader, name)
        return modules[loader.path]

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign,assignment]
    try:
        yield modules
    finally:
        SourceFileLoader.get_code = from_disk  # type: ignore[method-assign]


def pin(modules: Modules) -> bytes:
    """The code of the user's own modules. Libraries are left to be read from disk."""
    data = marshal.dumps({path: code for path, code in modules.items() if not _is_library(path)})
    return data if len(data) <= _SIZE_LIMIT else b""


def _is_library(path: str) -> bool:
    fusee_folder = os.path.dirname(fusee.__file__) + os.sep
    standard_library = os.path.dirname(os.__file__) + os.sep
    if path.startswith((fusee_folder, standard_library)):
        return True
    folders = path.split(os.sep)
    return "site-packages" in folders or "dist-packages" in folders
