"""What an operator should look at first: the health check's problems, and recent failures."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from fusee.admin.explain.health import maintenance_notes
from fusee.admin.listings import nodes
from fusee.admin.listings.records import text_of
from fusee.alerts import wording
from fusee.model.text.cleaning import counted, first_line
from fusee.store import fleet
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.queries import job_search, problems, schedule_search
from fusee.store.queries.job_queries import Filter, JobRow
from fusee.store.queries.problems import ProblemKind
from fusee.timing.moments import DAY

# These deserve a look, though they do not make the app unhealthy.
FAILING, FAILED, RETRYING, PAUSED = "failing", "failed", "retrying", "paused"
MAINTENANCE = "maintenance"

_SHOWN_OF_EACH_KIND = 4
_JOBS_READ = 200
_DELAYS = (ProblemKind.LATE, ProblemKind.WAITING)


class Item(NamedTuple):
    kind: str  # a ProblemKind, or one of those above
    subject: str  # empty where it stands for several
    text: str
    is_severe: bool
    job: int | None = None


def listed(database: Database) -> list[Item]:
    """The severe ones come first."""
    items = database.read(lambda db: _read(db, database))
    items += [Item(MAINTENANCE, "", note, is_severe=False) for note in maintenance_notes(database)]
    items.sort(key=lambda item: (not item.is_severe, item.kind != ProblemKind.NO_NODE, item.kind))
    shown = []
    for kind, group in groupby(items, lambda item: item.kind):
        of_kind = list(group)
        shown += of_kind[:_SHOWN_OF_EACH_KIND]
        if len(of_kind) > _SHOWN_OF_EACH_KIND:
            shown.append(Item(kind, "", "And more of that kind", of_kind[0].is_severe))
    return shown


def _read(db: Session, database: Database) -> list[Item]:
    app, live = database.app, nodes.read_live(db, database)
    found = problems.find(db, app, live)
    if not live.nodes:  # That explains every delay.
        found = [problem for problem in found if problem.kind not in _DELAYS]
    items = []
    for problem in found:
        text = wording.describe(problem, live.now)
        if problem.kind is not ProblemKind.KEEPS_FAILING:  # That one begins with a task's name.
            text = text[0].upper() + text[1:]
        is_severe = problem.kind not in _DELAYS
        items.append(Item(problem.kind, problem.subject, text, is_severe, problem.job))
    keep_failing = {item.subject for item in items if item.kind == ProblemKind.KEEPS_FAILING}
    for item in _failures(db, app, live.now):
        if item.kind == FAILED or item.subject not in keep_failing:
            items.append(item)
    for queue in sorted(fleet.paused_since(db, app)):
        items.append(Item(PAUSED, queue, f"Queue {queue} is paused", is_severe=False))
    return items


def _failures(db: Session, app: str, now: int) -> Iterator[Item]:
    for name, failures, reason in schedule_search.failing(db, app, _SHOWN_OF_EACH_KIND + 1):
        streak = f" ({failures:,} runs in a row)" if failures > 1 else ""
        yield Item(FAILING, name, f"Schedule {name} is failing{streak}: {reason}", is_severe=True)

    rows, next_page = job_search.page(db, app, Filter("failed"), _JOBS_READ, None, 0)
    recent = [row for row in rows if (row.finished or 0) > now - DAY]
    queued = [row for row in recent if row.schedule is None]
    has_more = next_page is not None and recent == rows
    yield from _by_task(FAILED, queued, "failed in the last day", has_more=has_more)

    rows, next_page = job_search.page(db, app, Filter(retrying=True), _JOBS_READ, None, 0)
    yield from _by_task(RETRYING, rows, "waiting for a retry", has_more=next_page is not None)


def _by_task(kind: str, rows: list[JobRow], what: str, *, has_more: bool) -> Iterator[Item]:
    jobs_by_task: dict[str, list[JobRow]] = {}
    for row in rows:
        jobs_by_task.setdefault(text_of(row.task) or "", []).append(row)
    for task in sorted(jobs_by_task, key=lambda task: -len(jobs_by_task[task])):
        jobs = jobs_by_task[task]
        count = counted(len(jobs), "job")
        if has_more:
            count = f"At least {count}"
        text = f"{count} of {task} {what}: {first_line(text_of(jobs[0].error))}"
        yield Item(kind, task, text, is_severe=kind == FAILED)
