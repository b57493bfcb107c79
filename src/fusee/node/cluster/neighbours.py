"""TOML files that name no database are one app in the user's own, so only one may have a node."""

import math
import os
from urllib.parse import quote, unquote_to_bytes

import msgspec

from fusee.errors import UsageError
from fusee.node.cluster.membership import is_gone
from fusee.store import nodes
from fusee.store.database import Database


def info(file: str | None) -> dict[str, str]:
    """What a node says of itself. JSON could not hold every path."""
    return {"file": quote(os.fsencode(file))} if file else {}


def refuse_other(database: Database, file: str, before: float = math.inf) -> None:
    """Of two nodes that start together, the one with the lower id stays."""
    for owner in database.read(lambda db: nodes.listed(db, database.app)):
        other = os.fsdecode(unquote_to_bytes(msgspec.json.decode(owner.info).get("file", "")))
        differs = other and os.path.realpath(other) != os.path.realpath(file)
        if differs and owner.id < before and not is_gone(database, owner):
            raise UsageError(
                f"{owner} runs {other}. Neither that file nor {file} names a database, so they "
                "would run each other's jobs. If they are two projects, put a line such as "
                'name = "shop" at the top of this one; if not, use `fusee daemon stop` first.'
            )
