"""TOML files that name no database all share the user's own, and so must not share a name."""

import contextlib
import os

from fusee.config import toml_file
from fusee.errors import UsageError
from fusee.model import addresses, keys
from fusee.node.settings import Program
from fusee.system import files


def refuse_clash(path: str, program: Program, given_name: str | None) -> None:
    """Else a node of one project would run its own command for the other's job."""
    app = given_name or program.name
    folder = files.state_folder(f"projects-{keys.digest([ascii(addresses.own_database()), app])}")
    for note in os.listdir(folder):
        # A file that is gone or broken, or that has a database by now, is in nobody's way.
        with contextlib.suppress(OSError), open(os.path.join(folder, note), "rb") as file:
            other = os.fsdecode(file.read())
            if os.path.samefile(other, path) or not (theirs := _load(other)):
                continue
            shares = not (theirs.database or theirs.source) and (given_name or theirs.name) == app
            if shares and (both := _names(program) & _names(theirs)):
                raise UsageError(
                    f"{path} and {other} both declare {min(both)!r}, and neither names a database, "
                    "so they would run each other's jobs. Put a line such as database = "
                    '"jobs.db" or name = "shop" at the top of the first.'
                )
    own = os.path.join(folder, keys.digest(ascii(path)))
    with contextlib.suppress(OSError), open(own, "xb") as new:
        new.write(os.fsencode(path))


def _load(path: str) -> Program | None:
    with contextlib.suppress(UsageError):
        return toml_file.load(path)
    return None


def _names(program: Program) -> set[str]:
    return {task.name for task in program.declarations.tasks}
