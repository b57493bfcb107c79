"""Brings unfinished jobs in line with a change to their tasks' options."""

from collections.abc import Collection

import msgspec

from fusee.store.db.schema import RUNNING_JOBS
from fusee.store.jobs import command_keys, transitions
from fusee.store.jobs.change import Change
from fusee.store.jobs.rules import ordering
from fusee.store.todo import Todo


def rules_changed(change: Change, tasks: Collection[str]) -> None:
    """Running jobs count under the new rules at once. The others follow in batches."""
    if not tasks:
        return
    change.version = True
    change.catalog.forget()
    change.locks.take_all()  # later claims see that the rules have changed
    ordering.follow_new_names(change, tasks)
    sql = f"SELECT id, task {RUNNING_JOBS}"
    _review(change, [job for job, task in change.db.query(sql, change.app) if task in tasks])
    for todo in transitions.review_of(change, tasks):
        go_on(change, todo)


def go_on(change: Change, todo: Todo) -> None:
    if change.owner and not change.catalog.is_current(change.db):
        change.catalog.forget()
    tasks = msgspec.json.decode(todo.message or "[]", type=list[str])
    _review(change, transitions.next_of_tasks(change, tasks, todo))


def _review(change: Change, ids: list[int]) -> None:
    # A row that awaits admission may hold anything, and gets the present rules when it is admitted.
    sql = "SELECT id FROM fusee_job NOT INDEXED WHERE id IN ? AND lane_key <> 0 AND lane_kind > 0"
    ids = change.db.column(sql, ids) if ids else []
    jobs = transitions.lock(change, ids)
    if command_keys.fill_in(change, jobs):
        jobs = transitions.lock(change, ids)
    for rule in change.rules if jobs else ():
        rule.on_redeclare(jobs)
