"""Carries on with the work that earlier transactions have left as todos."""

from collections.abc import Sequence

from fusee.store import clock, todo
from fusee.store.jobs import control, reviews
from fusee.store.jobs.change import BATCH, Change
from fusee.store.schedules import data_schedules, firing
from fusee.store.todo import Todo, TodoKind

# Each of these is a whole batch, so a transaction does only one of them.
_SWEEPS = {
    TodoKind.CANCEL_TASK: control.go_on_withdrawing,
    TodoKind.REVIEW_JOBS: reviews.go_on,
    TodoKind.REWIND_JOBS: clock.rewind_jobs,
    TodoKind.REWIND_SCHEDULES: clock.rewind_schedules,
    TodoKind.REQUEUE_RUNS: firing.go_on_requeueing,
}


def work_off_oldest(change: Change) -> None:
    work_off(change, todo.take_oldest(change.db, change.app, BATCH))


def work_off_these(change: Change, ids: list[int]) -> None:
    work_off(change, todo.take_these(change.db, ids))


def work_off(change: Change, todos: Sequence[Todo]) -> None:
    sweeps = [one for one in todos if one.kind in _SWEEPS]
    if sweeps:
        _SWEEPS[TodoKind(sweeps[0].kind)](change, sweeps[0])
        change.todos += sweeps[1:]
    if any(one.kind == TodoKind.APPLY_SCHEDULE_REQUESTS for one in todos):
        data_schedules.apply_oldest_requests(change)
    for rule in change.rules:
        rule.on_todos(todos)
    change.readied |= bool(todos)
