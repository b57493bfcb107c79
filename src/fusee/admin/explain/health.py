"""Whether an app's work is getting done and, if it is not, why."""

import json
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from fusee.admin.explain import standstill
from fusee.admin.listings import nodes, resources
from fusee.alerts import wording
from fusee.errors import DatabaseError
from fusee.model.text.cleaning import counted
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.queries import problems
from fusee.store.queries.problems import MAX_WAIT, ProblemKind
from fusee.system.processes import identity

DATABASE = "database"  # the one kind of problem that the database cannot report
_LARGE_WAL = 256 << 20


class Finding(NamedTuple):
    """A problem in words."""

    kind: str
    subject: str
    reason: str


class Health(NamedTuple):
    problems: list[Finding]
    notes: list[str]  # worth knowing, though nothing is wrong yet

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def has_reached_database(self) -> bool:
        return all(problem.kind != DATABASE for problem in self.problems)

    def to_data(self) -> dict[str, Any]:
        findings = [problem._asdict() for problem in self.problems]
        return {"ok": self.ok, "problems": findings, "notes": self.notes}


def check(database: Database, max_wait: float = MAX_WAIT, *, local: bool = False) -> Health:
    """`local` asks only whether a node on this machine is at work, as a liveness probe should."""

    def read(db: Session) -> list[Finding]:
        live = nodes.read_live(db, database)
        kinds = frozenset(ProblemKind)
        if local:
            space = identity.pid_space()
            here = [node for node in live.nodes if json.loads(node.info).get("space") == space]
            if not here:
                reason = "no node is alive on this machine: start one with `fusee run`"
                return [Finding(ProblemKind.NO_NODE.value, "", reason)]
            live, kinds = live._replace(nodes=here), problems.OF_NODES
        return [
            Finding(problem.kind.value, problem.subject, wording.describe(problem, live.now))
            for problem in problems.find(db, database.app, live, kinds, max_wait=max_wait)
        ]

    try:
        shared = () if local else _resource_notes(database)
        held = [one.text for one in standstill.listed(database)]
        return Health(database.read(read), [*held, *shared, *notes(database)])
    except DatabaseError as error:
        return Health([Finding(DATABASE, database.shown, str(error))], [])


def _resource_notes(database: Database) -> Iterator[str]:
    """Waiting for a resource is what was asked for, so it is no problem. But it explains delays."""
    for resource in resources.listed(database):
        if resource["waiting"] and not resource["unknown"]:
            limit = "" if resource["limit"] is None else f" of {resource['limit']:,}"
            rate = f", at a rate of {resource['rate']}" if resource["rate"] else ""
            waiting = counted(resource["waiting"], "job")
            yield (
                f"The resource {resource['name']} has {waiting} waiting "
                f"and {resource['running']:,}{limit} running{rate}."
            )


def notes(database: Database) -> Iterator[str]:
    if database.dialect.is_server:
        return
    import sqlite3

    version = sqlite3.sqlite_version_info
    backported = (3, 44, 6) <= version < (3, 45) or (3, 50, 7) <= version < (3, 51)
    if version < (3, 51, 3) and not backported:
        yield (
            f"SQLite {sqlite3.sqlite_version} has a rare race between checkpoints and commits. "
            "Fusee's own writes avoid it; if other programs write this file, use 3.51.3 or later."
        )
    wal = os.path.realpath(database.address) + "-wal"
    if os.path.exists(wal) and (size := os.path.getsize(wal)) > _LARGE_WAL:
        yield f"{wal} has grown to {size >> 20:,} MB: some program is holding a read open."
