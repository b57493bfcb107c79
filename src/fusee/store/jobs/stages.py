"""Inserts the jobs of a chain or a group, each stage waiting for the one before it."""

from collections import defaultdict

from fusee.model.calls.new_jobs import NewJobs, Stages, older_jobs
from fusee.store.db.dialects.base import Session
from fusee.store.jobs import barriers
from fusee.store.jobs.arrivals import add_jobs
from fusee.store.jobs.insert import Draft


def insert_stages(
    db: Session, app: str, stages: Stages, parent: int | None = None
) -> list[list[int]]:
    """The ids in each stage. The caller must go on to look up the older jobs that they need.

    If one of those does not exist, NotFound is raised before anything is written.
    """
    barriers.check_exist(db, app, older_jobs(stages))
    stored: list[list[int]] = []
    before: list[int] = []
    for stage in stages:
        ids = _insert_stage(db, app, stage, before, parent)
        stored.append(ids)
        before = ids or before
    return stored


def _insert_stage(
    db: Session, app: str, stage: list[NewJobs], before: list[int], parent: int | None
) -> list[int]:
    ids: list[int] = []
    by_own_needs: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for new in stage:
        waits = bool(before or new.after)
        draft = Draft(app, new.name, new.task, new.options)
        jobs = add_jobs(db, draft, new.payloads, new.keys, has_dependencies=waits, parent=parent)
        ids += jobs
        if waits:
            by_own_needs[tuple(new.after)] += jobs
    for own_needs, jobs in by_own_needs.items():
        barriers.attach(db, jobs, fresh=before, older=own_needs)
    return ids
