"""Jobs that wait for other jobs: the one mechanism under chains and groups."""

from collections.abc import Sequence

from fusee.errors import NotFound
from fusee.model import states
from fusee.store import archive, waiting
from fusee.store.change import Change
from fusee.store.dialects.base import Session

UNMET, MET, BROKEN = range(3)
BROKEN_BY = "it waited for job"  # begins the error of a job that a broken link cancelled


def attach(db: Session, app: str, jobs: Sequence[int], needs: Sequence[int]) -> None:
    """Links new jobs, which are WAITING, to those that they need."""
    wanted = sorted(set(needs))
    # Locked, so that each either finishes before we look or finds our link when it does.
    sql = "SELECT id FROM fusee_job NOT INDEXED WHERE id IN ? AND app = ? ORDER BY id FOR UPDATE"
    found = dict.fromkeys(db.column(sql, wanted, app), UNMET)
    if rest := [job for job in wanted if job not in found]:
        sql = "SELECT id, state FROM fusee_history NOT INDEXED WHERE id IN ? AND app = ? FOR UPDATE"
        found |= {
            job: MET if state == states.DONE else BROKEN for job, state in db.query(sql, rest, app)
        }
    if missing := [job for job in wanted if job not in found]:
        raise NotFound(
            f"There is no job {missing[0]} to wait for; its history may have been pruned."
        )
    db.insert(
        "fusee_link", ["job", "needs", "met"], [(j, *need) for j in jobs for need in found.items()]
    )
    if rest:
        change = Change(db, app, db.now())
        broken = next((job for job, met in found.items() if met == BROKEN), None)
        if broken is None:
            release_satisfied(change, list(jobs))
        else:
            archive.end_waiting(
                change, _still_waiting(change, list(jobs)), states.CANCELLED, _why(broken)
            )
        change.close()


def follow(change: Change, finished: list[int], state: int) -> None:
    """Tells those who wait for these jobs. A failure cancels all that lies beyond it."""
    db = change.db
    while links := db.query(
        "SELECT job, needs FROM fusee_link INDEXED BY fusee_link_needs WHERE needs IN ? AND met "
        f"<> {MET}",
        finished,
    ):
        db.execute(
            "UPDATE fusee_link INDEXED BY fusee_link_needs SET met = ? WHERE needs IN ? AND met "
            f"<> {MET}",
            MET if state == states.DONE else BROKEN,
            sorted({needs for _, needs in links}),
        )
        causes = dict(links)
        if state == states.DONE:
            release_satisfied(change, list(causes))
            return
        doomed = _still_waiting(change, list(causes))
        for cause in {causes[job.id] for job in doomed}:
            some = [job for job in doomed if causes[job.id] == cause]
            archive.end_waiting(change, some, states.CANCELLED, _why(cause), follow=False)
        finished = [job.id for job in doomed]


def release_satisfied(change: Change, jobs: list[int]) -> None:
    # Locked first: of two nodes that finish a job's last two needs, the later then sees both.
    locked = _still_waiting(change, jobs)
    held = set(held_by(change, [job.id for job in locked], UNMET))
    free = [(job.id, job.gate) for job in locked if job.id not in held]
    if free:
        sql = "UPDATE fusee_job NOT INDEXED SET due = ? WHERE id IN ? AND (due IS NULL OR due < ?)"
        change.db.execute(sql, change.now, [job for job, _ in free], change.now)
        waiting.release(change, free)


def held_by(change: Change, jobs: list[int], met: int) -> list[int]:
    """Those of the jobs that have a link in this state."""
    if len(jobs) > 4:
        sql = "SELECT job FROM fusee_link INDEXED BY fusee_link_met WHERE job IN ? AND met = ?"
        return sorted(set(change.db.column(sql, jobs, met)))
    # The last step of a large group would read all its links each time.
    sql = "SELECT 1 FROM fusee_link INDEXED BY fusee_link_met WHERE job = ? AND met = ? LIMIT 1"
    return [job for job in jobs if change.db.query(sql, job, met)]


def mend(change: Change, retried: list[int]) -> list[int]:
    """The cancelled jobs that can wait again, now that these have been retried."""
    where = f"WHERE needs IN ? AND met = {BROKEN}"
    db = change.db
    jobs = db.column(f"SELECT job FROM fusee_link INDEXED BY fusee_link_needs {where}", retried)
    if not jobs:
        return []
    db.execute(f"UPDATE fusee_link INDEXED BY fusee_link_needs SET met = {UNMET} {where}", retried)
    sql = "SELECT id, error FROM fusee_history NOT INDEXED WHERE id IN ? ORDER BY id FOR UPDATE"
    cancelled = [job for job, error in db.query(sql, jobs) if (error or "").startswith(BROKEN_BY)]
    still_broken = set(held_by(change, cancelled, BROKEN))
    return [job for job in cancelled if job not in still_broken]


def _still_waiting(change: Change, jobs: list[int]) -> "list[archive.Waiting]":
    return [job for job in archive.lock(change, jobs) if job.state == states.WAITING]


def _why(cause: int) -> str:
    return f"{BROKEN_BY} {cause}, which failed or was cancelled"
