"""The stored resources. What is declared and what an operator has set are kept apart."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import msgspec

from fusee.model import options as opts
from fusee.model.calls import keys
from fusee.model.jobs.resources import Resource
from fusee.store.db.dialects.base import Session


class ResourceRow(NamedTuple):
    name: str
    declared: dict[str, Any]
    edits: dict[str, Any]  # None lifts what is declared

    def over(self, implied: Mapping[str, Any] | None = None) -> Resource:
        """The numbers in force. A group has `implied` ones until somebody gives others."""
        if not (self.declared or self.edits or implied):
            return Resource.unknown(self.name)
        return Resource(self.name, **opts.merged(self.declared or implied or {}, self.edits))


def gate_id(app: str, name: str) -> int:
    """Stands for the resource among the starts that count against rates."""
    return keys.number_for({"app": app, "resource": name})


def read(db: Session, app: str) -> dict[str, ResourceRow]:
    rows = db.query("SELECT name, declared, edits FROM fusee_resource WHERE app = ?", app)
    decode = msgspec.json.decode
    return {
        name: ResourceRow(name, decode(declared or "{}"), decode(edits or "{}"))
        for name, declared, edits in rows
    }


def declare(db: Session, app: str, resources: Iterable[Resource]) -> bool:
    """Whether anything changed. The caller has locked the app.

    One that is no longer declared stays as it was, since stored commands and old jobs may use it.
    """
    wanted = {one.name: opts.merged({"limit": one.limit, "rate": one.rate}) for one in resources}
    stored = read(db, app) if wanted else {}
    changed = [
        (app, name, _text(numbers))
        for name, numbers in sorted(wanted.items())
        if name not in stored or stored[name].declared != numbers
    ]
    db.upsert("fusee_resource", ["app", "name", "declared"], changed)
    return bool(changed)


def save_edits(db: Session, app: str, row: ResourceRow) -> None:
    if row.declared or row.edits:
        db.upsert("fusee_resource", ["app", "name", "edits"], [(app, row.name, _text(row.edits))])
    else:
        db.execute("DELETE FROM fusee_resource WHERE app = ? AND name = ?", app, row.name)


def _text(numbers: Mapping[str, Any]) -> str:
    return msgspec.json.encode(numbers, order="sorted").decode()
