"""Finds a service that was installed earlier, and reads its file back."""

import glob
import os
import re
import shlex
import sys
from typing import NamedTuple

from fusee.system import services
from fusee.system.services.definition import Service


class Definition(NamedTuple):
    program: str
    folder: str
    settings: frozenset[str]  # the names of all that the file sets


class Installed(NamedTuple):
    path: str
    definition: Definition
    missing_settings: list[str]  # This release would write them, and the file lacks them.
    is_enabled: bool | None  # None where no file tells whether it starts at boot
    start: list[str]


def find(name: str, kind: str) -> Installed | None:
    """Looks for the machine's service of that name, and then for this user's."""
    for system in (True, False):
        blank = Service(name, [sys.executable], os.sep, {}, {}, None, system, stop_timeout=0)
        setup = services.describe(blank, kind)
        path, fresh_text = next(iter(setup.files.items()))
        if not os.path.exists(path):
            continue
        with open(path, "rb") as file:
            definition = _READERS[kind](file.read())
        fresh = _READERS[kind](fresh_text.encode(setup.encoding))
        missing = sorted(fresh.settings - definition.settings)
        is_enabled = _is_wanted(path) if kind == "systemd" else None
        return Installed(path, definition, missing, is_enabled, setup.start)
    return None


def _is_wanted(unit: str) -> bool:
    """`systemctl enable` links a unit into the `.wants` folder of a target."""
    folder, name = map(glob.escape, os.path.split(unit))
    return bool(glob.glob(os.path.join(folder, "*.wants", name)))


def _read_unit(data: bytes) -> Definition:
    text = os.fsdecode(data).replace("%%", "%")
    settings = dict(re.findall(r"(?m)^\s*(\w+)\s*=\s*(.*)$", text))
    program = next(iter(shlex.split(settings.get("ExecStart", ""))), "")
    return Definition(program, settings.get("WorkingDirectory", os.sep), frozenset(settings))


def _read_property_list(data: bytes) -> Definition:
    import plistlib

    properties = plistlib.loads(data)
    folder = properties.get("WorkingDirectory", os.sep)
    return Definition(properties["ProgramArguments"][0], folder, frozenset(properties))


def _read_task(data: bytes) -> Definition:
    from xml.etree import ElementTree

    elements = ElementTree.fromstring(data).iter()
    texts = {element.tag.rpartition("}")[2]: element.text or "" for element in elements}
    return Definition(texts["Command"], texts.get("WorkingDirectory", os.sep), frozenset(texts))


_READERS = {"systemd": _read_unit, "launchd": _read_property_list, "windows": _read_task}
