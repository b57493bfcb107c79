"""What an operator should look at first: the health check's problems, and recent failures."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from fusee.admin.explain import standstill
from fusee.admin.listings import failures, nodes
from fusee.admin.listings.records import text_of
from fusee.alerts import wording
from fusee.errors import NotFound
from fusee.model.text.cleaning import counted
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.queries import failure_groups, problems, schedule_search
from fusee.store.queries.problems import ProblemKind
from fusee.timing.moments import DAY

# These deserve a look, though they do not make the app unhealthy.
FAILING, FAILED, RETRYING = "failing", "failed", "retrying"

_SHOWN_OF_EACH_KIND = 4
_DELAYS = (ProblemKind.LATE, ProblemKind.WAITING)


class Item(NamedTuple):
    kind: str  # a ProblemKind, that of a standstill, or one of those above
    subject: str  # empty where it stands for several
    text: str
    is_severe: bool
    job: int | None = None


def listed(database: Database) -> list[Item]:
    """The severe ones come first."""
    items = database.read(lambda db: _read(db, database))
    for held in standstill.listed(database):
        items.append(Item(held.kind, held.subject, held.text, is_severe=False, job=held.job))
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
    return items


def _failures(db: Session, app: str, now: int) -> Iterator[Item]:
    failing = schedule_search.failing(db, app, _SHOWN_OF_EACH_KIND + 1)
    for name, runs, reason in failing:
        streak = f" ({runs:,} runs in a row)" if runs > 1 else ""
        yield Item(FAILING, name, f"Schedule {name} is failing{streak}: {reason}", is_severe=True)

    recent, is_partial = failure_groups.latest(db, app, since=now - DAY)
    listed_above = {name for name, _, _ in failing}
    for kind, what in (FAILED, "failed in the last day"), (RETRYING, "being retried"):
        by_task = defaultdict(list)
        for failure in recent:
            if failure.is_final == (kind == FAILED):
                by_task[failure.task].append(failure)
        tasks = [task for task in by_task if kind == RETRYING or task not in listed_above]
        for task in sorted(tasks, key=lambda task: -len(by_task[task]))[: _SHOWN_OF_EACH_KIND + 1]:
            jobs, name = by_task[task], text_of(task) or ""
            count = counted(len(jobs), "job")
            if is_partial:
                count = f"At least {count}"
            which = ". The latest" if len(jobs) > 1 else ""
            with contextlib.suppress(NotFound):  # Its latest job has just been pruned.
                error = failures.shown_error(db, app, jobs[0])
                text = f"{count} of {name} {what}{which}: {error}"
                yield Item(kind, name, text, is_severe=kind == FAILED)
