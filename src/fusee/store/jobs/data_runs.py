"""Finds the schedules of runs that data schedules have made.

Such a run is an ordinary job of its task, in that task's lane and under its rules. Only its
`schedule` column tells where it came from.
"""

from collections.abc import Sequence
from typing import NamedTuple

from fusee.errors import UsageError
from fusee.model.jobs.lanes import Lane, LaneKind
from fusee.model.jobs.outcome import Claim
from fusee.model.schedules.plans import Plan, plan_of
from fusee.store.db.dialects.base import Session


class Source(NamedTuple):
    name: str
    plan: Plan | None  # None if this node cannot read its rule, which firing it reports


def among(lane: Lane, claims: Sequence[Claim]) -> list[Claim]:
    if lane.kind is LaneKind.SCHEDULES:
        return []
    return [claim for claim in claims if claim.schedule]


def sources_of(db: Session, runs: Sequence[Claim]) -> dict[int, Source]:
    """By job. A run whose schedule has been removed is left out."""
    if not runs:
        return {}
    sql = "SELECT id, name, declared, edits, zone FROM fusee_schedule NOT INDEXED WHERE id IN ?"
    found = {}
    for schedule, name, *stored in db.query(sql, list({run.schedule for run in runs})):
        try:
            found[schedule] = Source(name, plan_of(*stored))
        except UsageError:
            found[schedule] = Source(name, None)
    return {run.id: found[run.schedule] for run in runs if run.schedule in found}


def existing(db: Session, schedules: Sequence[object]) -> set[int]:
    """Those of the values that are the id of a data schedule."""
    ids = list({one for one in schedules if isinstance(one, int)})
    sql = "SELECT id FROM fusee_schedule NOT INDEXED WHERE id IN ? AND task IS NOT NULL"
    return set(db.column(sql, ids)) if ids else set()


def removed(db: Session, schedules: Sequence[object]) -> set[int]:
    """Those that are the id of no schedule. A person may retry the run of one that is gone."""
    ids = {one for one in schedules if isinstance(one, int)}
    sql = "SELECT id FROM fusee_schedule NOT INDEXED WHERE id IN ?"
    return ids - set(db.column(sql, list(ids))) if ids else set()
