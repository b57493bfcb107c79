"""Finds the jobs that one job waits for, those that wait for it, and so on, up to a limit."""

from typing import NamedTuple

from fusee.store.db.dialects.base import Session
from fusee.store.jobs.rules.dependencies import PRUNED_BARRIER

MOST_JOBS = 60
_MOST_SIDE_BY_SIDE = 12


class Graph(NamedTuple):
    needs: dict[int, list[int]]  # for each job, those of the others that it waits for
    is_partial: bool


def around(db: Session, job: int) -> Graph:
    """The nearest jobs come first. Of a wide group, it takes those that are not done."""
    barrier_of: dict[int, int | None] = {}
    needs_of: dict[int | None, list[int]] = {None: [], PRUNED_BARRIER: []}
    pending, is_partial = [job], False

    def some(sql: str, key: int) -> list[int]:
        nonlocal is_partial
        found = db.column(f"{sql} LIMIT {_MOST_SIDE_BY_SIDE + 1}", key)
        is_partial |= len(found) > _MOST_SIDE_BY_SIDE
        return found[:_MOST_SIDE_BY_SIDE]

    while pending and len(barrier_of) < MOST_JOBS:
        if (current := pending.pop(0)) in barrier_of:
            continue
        own = db.value("SELECT barrier FROM fusee_dependent WHERE job = ?", current)
        barrier_of[current] = own
        later = some(
            "SELECT barrier FROM fusee_need INDEXED BY fusee_need_job WHERE job = ?", current
        )
        for barrier in own, *later:
            if barrier is None or barrier in needs_of:
                continue
            needs_of[barrier] = some(
                "SELECT job FROM fusee_need INDEXED BY fusee_need_barrier WHERE barrier = ? "
                "ORDER BY status DESC",
                barrier,
            )
            pending += needs_of[barrier] + some(
                "SELECT job FROM fusee_dependent INDEXED BY fusee_dependent_barrier "
                "WHERE barrier = ? ORDER BY status, job",
                barrier,
            )
        for barrier in later:  # It may be one of a wide group, and not among those taken.
            needs_of[barrier] = list({*needs_of[barrier], current})
    needs = {
        one: sorted(need for need in needs_of[barrier] if need in barrier_of)
        for one, barrier in sorted(barrier_of.items())
    }
    return Graph(needs, is_partial or not barrier_of.keys() >= set(pending))
