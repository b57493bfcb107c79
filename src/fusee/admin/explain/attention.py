"""What an operator should look at first: the health check's problems, and recent failures."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from fusee.admin.explain.health import maintenance_notes
from fusee.admin.listings import failures, nodes
from fusee.alerts import wording
from fusee.model.text.cleaning import counted
from fusee.store import fleet
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.queries import failure_groups, problems, schedule_search
from fusee.store.queries.failure_groups import Failure, Group
from fusee.store.queries.problems import ProblemKind
from fusee.timing.moments import DAY

# These deserve a look, though they do not make the app unhealthy.
FAILING, FAILED, RETRYING, PAUSED = "failing", "failed", "retrying", "paused"
MAINTENANCE = "maintenance"

_SHOWN_OF_EACH_KIND = 4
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
    failing = schedule_search.failing(db, app, _SHOWN_OF_EACH_KIND + 1)
    for name, runs, reason in failing:
        streak = f" ({runs:,} runs in a row)" if runs > 1 else ""
        yield Item(FAILING, name, f"Schedule {name} is failing{streak}: {reason}", is_severe=True)

    groups, is_partial = failure_groups.find(db, app, since=now - DAY)
    scheduled = {name for name, _, _ in failing}
    for kind, what in (FAILED, "failed in the last day"), (RETRYING, "being retried"):
        by_task: dict[str, list[Failure]] = {}
        causes: Counter[str] = Counter()
        for group in groups:
            own = [one for one in group.failures if one.is_final == (kind == FAILED)]
            if own and not (kind == FAILED and group.task in scheduled):
                by_task.setdefault(group.task, []).extend(own)
                causes[group.task] += 1
        largest = sorted(by_task.items(), key=lambda item: -len(item[1]))
        for task, own in largest[: _SHOWN_OF_EACH_KIND + 1]:
            count = counted(len(own), "job")
            if is_partial:
                count = f"At least {count}"
            error = failures.latest_error(db, app, Group(task, own))
            others = f", from {causes[task]} causes. The latest" if causes[task] > 1 else ""
            text = f"{count} of {task} {what}{others}: {error}"
            yield Item(kind, task, text, is_severe=kind == FAILED)
