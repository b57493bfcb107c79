"""What an operator should look at first: the health check's problems, and recent failures."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from fusee.admin.explain import health
from fusee.admin.explain.situation import counted
from fusee.admin.listings.records import text_of
from fusee.errors import DatabaseUnavailable
from fusee.model.text import first_line
from fusee.store import fleet
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.queries import job_search, schedule_search
from fusee.store.queries.job_queries import Filter, JobRow
from fusee.timing.moments import DAY

_EACH = 4  # of one kind; the rest are summed up
_SAMPLE = 200
_MILD = ("late", "waiting")


class Item(NamedTuple):
    kind: str  # a health problem's, or failing, failed, retrying or paused
    subject: str  # empty where it stands for several
    text: str
    grave: bool


def listed(database: Database) -> list[Item]:
    """The grave ones first."""
    problems = health.check(database).problems
    kinds = {problem.kind for problem in problems}
    if "database" in kinds:
        raise DatabaseUnavailable(problems[0].reason)
    items = [
        Item(kind, subject, reason[:1].upper() + reason[1:], kind not in _MILD)
        for kind, subject, reason in problems
        if not (kind in _MILD and "no node" in kinds)  # which says it all
    ]
    items += database.read(lambda db: list(_failures(db, database.app)))
    items.sort(key=lambda item: (not item.grave, item.kind != "no node", item.kind))
    shown = []
    for kind, group in groupby(items, lambda item: item.kind):
        own = list(group)
        shown += own[:_EACH]
        if own[_EACH:]:
            shown.append(Item(kind, "", "And more of that kind", own[0].grave))
    return shown


def _failures(db: Session, app: str) -> Iterator[Item]:
    for name, failures, reason in schedule_search.failing(db, app, _EACH + 1):
        times = f" ({failures:,} runs in a row)" * (failures > 1)
        yield Item("failing", name, f"Schedule {name} is failing{times}: {reason}", True)
    since = db.now() - DAY
    rows, more = job_search.page(db, app, Filter("failed"), _SAMPLE, None, 0)
    recent = [row for row in rows if (row.finished or 0) > since]
    unowned = [row for row in recent if row.schedule is None]
    yield from _by_task("failed", unowned, bool(more) and recent == rows, "failed in the last day")
    rows, more = job_search.page(db, app, Filter(retrying=True), _SAMPLE, None, 0)
    yield from _by_task("retrying", rows, bool(more), "waiting for a retry")
    for queue in sorted(fleet.paused_since(db, app)):
        yield Item("paused", queue, f"Queue {queue} is paused", False)


def _by_task(kind: str, rows: list[JobRow], cut: bool, what: str) -> Iterator[Item]:
    tasks: dict[str, list[JobRow]] = {}
    for row in rows:
        tasks.setdefault(text_of(row.task) or "", []).append(row)
    for task, own in sorted(tasks.items(), key=lambda pair: -len(pair[1])):
        count = "At least " * cut + counted(len(own), "job")
        text = f"{count} of {task} {what}: {first_line(text_of(own[0].error))}"
        yield Item(kind, task, text, kind == "failed")
