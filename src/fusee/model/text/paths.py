"""Makes paths absolute, and keeps a symlink in them that a deploy may point elsewhere."""

import contextlib
import os


def here() -> str:
    """The current folder by the way that led there, which only the shell remembers."""
    way = os.environ.get("PWD", "")
    with contextlib.suppress(OSError):
        if way == os.path.abspath(way) and os.path.samefile(way, os.curdir):
            return way
    return os.getcwd()


def absolute(path: str, folder: str | None = None) -> str:
    """`..` leads out of the real folder, as it does for every other program."""
    path, folder = os.path.expanduser(path), folder or here()
    if os.pardir in os.path.normpath(path).split(os.sep):
        folder = os.path.realpath(folder)
    return os.path.abspath(os.path.join(folder, path))
