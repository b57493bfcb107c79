"""Reads the text that names a Python app: `shop.py` or `pkg.module[:app]`."""

import os

from fusee.errors import UsageError
from fusee.model.nodes.messages import Source
from fusee.model.text import addresses, paths


def source_from(text: str, folder: str) -> Source:
    location, colon, attribute = text.rpartition(":")
    # A single letter before the colon is a drive on Windows, as in C:shop.
    if not (colon and attribute.isidentifier() and len(location) > 1):
        location, attribute = text, ""
    is_module = all(part.isidentifier() for part in location.split("."))
    if location.lower().endswith((".db", ".sqlite", ".sqlite3")) or "://" in text:
        shown = addresses.without_password(text)
        raise UsageError(f"The app is {shown!r}, which looks like a database; use --db.")
    if is_module and not location.lower().endswith(".py"):
        return Source(module=location, attribute=attribute, path=[folder], argv=[location])
    file = paths.absolute(location, folder)
    if not os.path.isfile(file):
        raise UsageError(
            f"The app is {text!r}, and there is no such file. Name a Python file (shop.py), "
            "a module (shop.tasks:app) or a TOML file (fusee.toml)."
        )
    return Source(file=file, attribute=attribute, argv=[file])
