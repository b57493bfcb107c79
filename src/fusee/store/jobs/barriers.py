"""Puts new jobs behind a barrier, and deletes barriers that are no longer used.

rules/dependencies.py explains barriers, and moves the jobs behind them.
"""

from collections.abc import Collection, Sequence

from fusee.errors import NotFound
from fusee.store import todo
from fusee.store.db.dialects.base import Session
from fusee.store.jobs import rulebook
from fusee.store.jobs.change import Change
from fusee.store.jobs.rules.dependencies import PRUNED_BARRIER, Dependent, Need, barriers_of
from fusee.store.todo import Todo, TodoKind


def attach(
    db: Session, jobs: Sequence[int], fresh: Collection[int], older: Collection[int]
) -> None:
    """Makes new, blocked jobs wait for the `fresh` jobs of this transaction and `older` ones.

    The caller has checked that the older ones exist, and must go on to `look_up` them.
    """
    older = sorted(set(older))
    barrier = jobs[0]
    db.insert("fusee_barrier", ["id"], [(barrier,)])
    shared = {"barrier": barrier, "status": int(Dependent.WAITING)}
    db.insert("fusee_dependent", ["job"], [(job,) for job in jobs], shared=shared)
    for needs, status in (fresh, Need.UNMET), (older, Need.UNKNOWN):
        shared = {"barrier": barrier, "status": int(status)}
        db.insert("fusee_need", ["job"], [(job,) for job in needs], shared=shared)


def look_up(db: Session, app: str, older: Collection[int]) -> None:
    """Finds out how the older jobs stand that new ones wait for.

    It comes after a workflow's last `attach`, since a step that it cancels takes the rest along.
    """
    older = sorted(set(older))
    if not older:
        return
    if db.may_only_insert:  # looking them up would lock them until the caller commits
        todo.add_each(db, app, TodoKind.UPDATE_NEEDS, older)
        return
    change = rulebook.begin(db, app)
    look_up_within(change, older)
    change.close()


def look_up_within(change: Change, older: Collection[int]) -> None:
    for rule in change.rules:
        rule.on_todos([Todo(TodoKind.UPDATE_NEEDS, job) for job in older])


def check_exist(db: Session, app: str, ids: list[int]) -> None:
    # A caller's snapshot may lack the latest jobs, and only it has its own.
    missing = ids
    if db.may_only_insert and ids:
        missing = db.read_elsewhere(lambda own: _missing(own, app, ids))
    if missing := _missing(db, app, missing):
        raise NotFound(
            f"There is no job {missing[0]} to wait for; its history may have been pruned."
        )


def _missing(db: Session, app: str, ids: list[int]) -> list[int]:
    for table in "fusee_job", "fusee_history", "fusee_job":  # a job may move between two reads
        if ids:
            sql = f"SELECT id FROM {table} NOT INDEXED WHERE id IN ? AND app = ?"
            found = set(db.column(sql, ids, app))
            ids = [job for job in ids if job not in found]
    return ids


def detach(db: Session, jobs: list[int]) -> bool:
    """Takes old, finished jobs from behind their barriers. Says whether a barrier was deleted.

    Even a job that is spared lets go of its inputs, or an endless chain would never be pruned.
    """
    barrier_of = barriers_of(db, jobs)
    attached = {job: barrier for job, barrier in barrier_of.items() if barrier != PRUNED_BARRIER}
    barriers = list(set(attached.values()))
    if not barriers:
        return False
    # Of two nodes that take a barrier's last two dependents, the later then sees that it is empty.
    source = "FROM fusee_barrier b NOT INDEXED WHERE id IN ?"
    db.query(f"SELECT id {source} ORDER BY id FOR UPDATE", barriers)
    sql = "UPDATE fusee_dependent NOT INDEXED SET barrier = ?, status = ? WHERE job IN ?"
    db.execute(sql, PRUNED_BARRIER, int(Dependent.PASSED), list(attached))
    any_left = (
        "SELECT job FROM fusee_dependent INDEXED BY fusee_dependent_barrier "
        "WHERE barrier = b.id ORDER BY status, job LIMIT 1"
    )
    empty = db.column(f"SELECT id {source} AND ({any_left}) IS NULL", barriers)
    if empty:
        db.delete("fusee_need", "barrier", empty, index="fusee_need_barrier")
        db.delete("fusee_barrier", "id", empty)
    return bool(empty)


def needed(db: Session, jobs: list[int]) -> set[int]:
    """Those of the finished jobs whose results some other job may still ask for."""
    any_need = (
        "SELECT status FROM fusee_need INDEXED BY fusee_need_job WHERE job = h.id "
        "ORDER BY status LIMIT 1"
    )
    sql = f"SELECT id FROM fusee_history h NOT INDEXED WHERE id IN ? AND ({any_need}) IS NOT NULL"
    return set(db.column(sql, jobs))
