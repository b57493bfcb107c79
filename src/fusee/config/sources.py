"""Reads the text that names a Python app: `shop.py` or `pkg.module[:app]`."""

import os

from fusee.errors import UsageError
from fusee.model import addresses, paths
from fusee.model.messages import Source


def source_from(text: str, folder: str) -> Source:
    where, colon, attribute = text.rpartition(":")
    if not (colon and attribute.isidentifier() and len(where) > 1):  # not C:shop
        where, attribute = text, ""
    is_module = all(part.isidentifier() for part in where.split("."))
    if where.lower().endswith((".db", ".sqlite", ".sqlite3")) or "://" in text:
        shown = addresses.without_password(text)
        raise UsageError(f"The app is {shown!r}, which looks like a database; use --db.")
    if is_module and not where.lower().endswith(".py"):
        return Source(module=where, attribute=attribute, path=[folder], argv=[where])
    file = paths.absolute(where, folder)
    if not os.path.isfile(file):
        raise UsageError(
            f"The app is {text!r}, and there is no such file. Name a Python file (shop.py), "
            "a module (shop.tasks:app) or a TOML file (fusee.toml)."
        )
    return Source(file=file, attribute=attribute, argv=[file])
