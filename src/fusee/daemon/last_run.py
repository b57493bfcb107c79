"""Notes where an app's last node ran, so that it is found while the app's files are broken.

Only a working app can name its database, and the PID file's default path depends on that.
"""

import contextlib
import os

import msgspec

from fusee.model.calls import keys
from fusee.model.nodes.messages import Source
from fusee.node.settings import Program
from fusee.system.files import access

Origin = Source | str  # an app's module, or one of its files


class Place(msgspec.Struct):
    database: str  # It has no password.
    app: str


def key_of(origin: Origin) -> str:
    named: object = origin
    if isinstance(origin, Source):
        named = [origin.file or [origin.module, origin.path[:1]], origin.attribute]
    return keys.digest(ascii(named))


def note_pidfile(program: Program, path: str) -> None:
    _write(program, "", os.fsencode(path))


def pidfile_of(origin: Origin) -> str | None:
    return os.fsdecode(_read(origin, "")) or None


def note_place(program: Program, place: Place) -> None:
    with contextlib.suppress(UnicodeError):  # JSON cannot hold every path.
        _write(program, ".place", msgspec.json.encode(place))


def place_of(origin: Origin) -> Place | None:
    with contextlib.suppress(msgspec.MsgspecError):
        return msgspec.json.decode(_read(origin, ".place"), type=Place)
    return None


def _path(origin: Origin, suffix: str) -> str:
    return os.path.join(access.state_folder("daemons"), key_of(origin) + suffix)


def _write(program: Program, suffix: str, data: bytes) -> None:
    for origin in program.origins:
        if _read(origin, suffix) != data:  # While it is written, a reader finds it empty.
            with contextlib.suppress(OSError), open(_path(origin, suffix), "wb") as file:
                file.write(data)


def _read(origin: Origin, suffix: str) -> bytes:
    with contextlib.suppress(OSError), open(_path(origin, suffix), "rb") as file:
        return file.read()
    return b""
