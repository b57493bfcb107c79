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

_MOST = 16 << 20  # bytes; a larger app is imported from disk

Modules = dict[str, CodeType | None]  # by the path of their source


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
    """The user's own modules. Libraries are left to the disk."""
    ours, standard = os.path.dirname(fusee.__file__), os.path.dirname(os.__file__)
    own = {
        path: code
        for path, code in modules.items()
        if not path.startswith((ours + os.sep, standard + os.sep))
        and {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))
    }
    data = marshal.dumps(own)
    return data if len(data) <= _MOST else b""
