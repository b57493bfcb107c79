"""Work that a transaction leaves to a later one.

A transaction does that when the work is too large for it, and a caller's transaction does it for
all but the insert. A todo is only ever inserted, so leaving one waits for nobody's lock.
"""

from collections.abc import Sequence
from enum import IntEnum, unique
from typing import NamedTuple

from fusee.store.db.dialects.base import Session


@unique
class TodoKind(IntEnum):
    """The numbers are part of the database format."""

    OPEN_GATE = 1  # the gate `subject` may have room
    UPDATE_NEEDS = 2  # those who wait for the job `subject` may not know how it stands
    SETTLE_BARRIER = 3  # the jobs behind the barrier `subject` may have to move
    CANCEL_TASK = 4  # cancel the jobs of `task` whose ids lie above `reached`, up to `subject`
    REWIND_JOBS = 5  # the clock stepped back, and jobs up to the id `reached` have been corrected
    REWIND_SCHEDULES = 6  # the same for schedules
    REQUEUE_RUNS = 7  # runs of the schedule `subject` may still be in its old queue
    REVIEW_GATE = 8  # after a pause or a deploy, jobs may hold places at `subject` in vain
    APPLY_SCHEDULE_REQUESTS = 9  # callers' transactions have added or removed data schedules
    CANCEL_CHILDREN = 12  # the job `subject` was cancelled, and its children may be unfinished
    REVIEW_WAITS = 13  # a wait of the job `subject` may be over
    OPEN_LINE = 16  # the first job in the ordered line `subject` may be free to start
    REVIEW_JOBS = 17  # the rules have changed for the tasks in `message`; else like CANCEL_TASK


class Todo(NamedTuple):
    kind: int
    subject: int = 0
    reached: int = 0
    task: str | None = None
    message: str | None = None


# A kind that a later release has added is left to the nodes of that release.
OLDEST_FIRST = f"INDEXED BY fusee_todo_app WHERE app = ? AND kind <= {max(TodoKind):d} ORDER BY id"
_COLUMNS = ", ".join(Todo._fields)


def add(db: Session, app: str, todos: Sequence[Todo], ids: bool = False) -> list[int]:
    rows = [todo._replace(kind=int(todo.kind)) for todo in todos]
    return db.insert("fusee_todo", Todo._fields, rows, shared={"app": app}, ids=ids)


def add_each(db: Session, app: str, kind: TodoKind, subjects: Sequence[int]) -> None:
    rows = [(subject,) for subject in subjects]
    db.insert("fusee_todo", ["subject"], rows, shared={"app": app, "kind": int(kind)})


def take_oldest(db: Session, app: str, limit: int) -> list[Todo]:
    return _take(db, f"{OLDEST_FIRST} LIMIT ?", app, limit)


def take_these(db: Session, ids: list[int]) -> list[Todo]:
    """Those of them that no node has taken."""
    return _take(db, "NOT INDEXED WHERE id IN ?", ids)


def _take(db: Session, rest: str, *values: object) -> list[Todo]:
    rows = db.query(f"SELECT id, {_COLUMNS} FROM fusee_todo {rest} FOR UPDATE SKIP LOCKED", *values)
    if rows:
        db.delete("fusee_todo", "id", [row[0] for row in rows])
    return [Todo(*row[1:]) for row in rows]
