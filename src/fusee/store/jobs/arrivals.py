"""Adds jobs, and shows them to the rules that place a job among others as it arrives."""

from collections.abc import Sequence

from fusee.model.calls.keys import CallKeys
from fusee.store.catalog import Catalog
from fusee.store.db.dialects.base import Session
from fusee.store.jobs import rulebook, transitions
from fusee.store.jobs.change import BATCH
from fusee.store.jobs.insert import Draft, insert_jobs


def add_jobs(
    db: Session,
    draft: Draft,
    payloads: Sequence[str],
    keys: Sequence[CallKeys] = (),
    *,
    has_dependencies: bool = False,
    parent: int | None = None,
) -> list[int]:
    """Like `insert_jobs`, but where it can, it does at once what admission would do later."""
    # The only place at a child's gate may be its ancestor's, which a rule must see now.
    must_arrive = draft.needs_arrival or (parent and draft.gate and draft.gate.limit == 1)
    if not (draft.task and must_arrive) or db.may_only_insert or has_dependencies:
        return insert_jobs(
            db, draft, payloads, keys, has_dependencies=has_dependencies, parent=parent
        )
    known = {draft.task.name: draft.task}
    # A call that is merged into an older job must leave that job where it stands.
    older = transitions.newest_id(db) if draft.options.get("unique") else 0
    ids = insert_jobs(db, draft, payloads, keys, parent=parent, will_arrive=True)
    new = sorted({job for job in ids if job > older})
    change = rulebook.begin(db, draft.app, catalog=Catalog(draft.app, known))
    change.unannounced = {job: job for job in ids}
    for start in range(0, len(new), BATCH):
        transitions.announce_arrival(change, transitions.lock(change, new[start : start + BATCH]))
    change.close()
    return [change.unannounced[job] for job in ids]
