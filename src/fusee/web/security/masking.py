"""Keeps secrets out of what the web shows."""

from collections.abc import Mapping
from typing import Any

from fusee.model.commands.repeating import ITEMS
from fusee.model.declarations import targets
from fusee.model.text.variables import HIDDEN, without_values


def options(given: Mapping[str, Any]) -> dict[str, Any]:
    shown = targets.without_secrets(given)
    shown.pop(ITEMS, None)  # A poll's record has these among its other options.
    for name in shown.keys() & {"command", "poll"}:
        shown[name] = without_values(shown[name])
    if "env" in shown:
        shown["env"] = dict.fromkeys(shown["env"], HIDDEN)
    if "stdin" in shown:
        shown["stdin"] = HIDDEN
    return shown
