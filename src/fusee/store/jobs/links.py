"""Jobs that wait for other jobs: the one mechanism under chains and groups."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from fusee.errors import NotFound
from fusee.model import states
from fusee.store.change import Change
from fusee.store.db.dialects.base import Session
from fusee.store.jobs import archive, waiting

UNMET, MET, BROKEN = range(3)
_BY_NEED = "fusee_link INDEXED BY fusee_link_needs"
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
    rows = [(job, need, met) for job in jobs for need, met in found.items()]
    db.insert("fusee_link", ["job", "needs", "met"], rows)
    if rest:
        change = Change(db, app, db.now())
        broken = next((job for job, met in found.items() if met == BROKEN), None)
        if broken is None:
            release_satisfied(change, list(jobs))
        else:
            doomed = _still_waiting(change, list(jobs))
            archive.end_waiting(change, doomed, states.CANCELLED, _why(broken))
        change.close()


def follow(change: Change, finished: list[int], state: int) -> None:
    """Tells those who wait for these jobs. A failure cancels all that lies beyond it."""
    db, where = change.db, f"WHERE needs IN ? AND met <> {MET}"
    while links := db.query(f"SELECT job, needs FROM {_BY_NEED} {where}", finished):
        met = MET if state == states.DONE else BROKEN
        db.execute(f"UPDATE {_BY_NEED} SET met = ? {where}", met, sorted({n for _, n in links}))
        causes = dict(links)
        if state == states.DONE:
            release_satisfied(change, list(causes))
            return
        by_cause = defaultdict(list)
        for job in _still_waiting(change, list(causes)):
            by_cause[causes[job.id]].append(job)
        for cause, jobs in by_cause.items():
            archive.end_waiting(change, jobs, states.CANCELLED, _why(cause), follow=False)
        finished = [job.id for jobs in by_cause.values() for job in jobs]


def release_satisfied(change: Change, jobs: list[int]) -> None:
    # Locked first: of two nodes that finish a job's last two needs, the later then sees both.
    locked = _still_waiting(change, jobs)
    held = set(held_by(change, [job.id for job in locked], UNMET))
    locked = [job for job in locked if job.id not in held]
    # One need can fail just as the retry of another brings the job back, unseen by both.
    broken = set(held_by(change, [job.id for job in locked], BROKEN))
    for job in (job for job in locked if job.id in broken):
        archive.end_waiting(change, [job], states.CANCELLED, _why(_broken_need(change.db, job.id)))
    if free := [(job.id, job.gate) for job in locked if job.id not in broken]:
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


def mend(change: Change, retried: list[int], asked: Collection[int]) -> list[int]:
    """The cancelled jobs that can wait again, now that these have been retried.

    One that was cancelled for a reason of its own stays so, unless it is `asked` for.
    """
    where = f"WHERE needs IN ? AND met = {BROKEN}"
    db = change.db
    jobs = db.column(f"SELECT job FROM {_BY_NEED} {where}", retried)
    if not jobs:
        return []
    db.execute(f"UPDATE {_BY_NEED} SET met = {UNMET} {where}", retried)
    sql = "SELECT id, error FROM fusee_history NOT INDEXED WHERE id IN ? ORDER BY id FOR UPDATE"
    cancelled = [
        job
        for job, error in db.query(sql, jobs)
        if job in asked or (error or "").startswith(BROKEN_BY)
    ]
    still_broken = set(held_by(change, cancelled, BROKEN))
    return [job for job in cancelled if job not in still_broken]


def reopen(change: Change, revived: list[int]) -> None:
    """Steps that were done and now run again keep their order."""
    db, met = change.db, f"met = {MET}"
    by_job = "fusee_link INDEXED BY fusee_link_met"
    pairs = db.query(f"SELECT job, needs FROM {by_job} WHERE job IN ? AND {met}", revived)
    pairs += db.query(f"SELECT job, needs FROM {_BY_NEED} WHERE needs IN ? AND {met}", revived)
    # Locked, so that a need either finishes before we look or finds the open link when it does.
    live = {job.id: job.state for job in archive.lock(change, [*{n for p in pairs for n in p}])}
    if pairs := [(j, n) for j, n in pairs if live.get(j) == states.WAITING and n in live]:
        sql = f"UPDATE {by_job} SET met = {UNMET} WHERE job IN ? AND {met} AND needs IN ?"
        db.execute(sql, *(sorted(set(side)) for side in zip(*pairs, strict=True)))


def hand_over(change: Change, heirs: Mapping[int, int]) -> None:
    """Those who still wait for each job wait for its heir instead, which is locked."""
    where = f"WHERE needs IN ? AND met = {UNMET}"
    db = change.db
    if heirs and (rows := db.query(f"SELECT job, needs FROM {_BY_NEED} {where}", list(heirs))):
        db.execute(f"DELETE FROM fusee_link {where}", list(heirs))
        db.insert("fusee_link", ["job", "needs"], [(j, heirs[n]) for j, n in rows], ignore=True)
        release_satisfied(change, [job for job, _ in rows])  # if it had the heir behind it already


def first_failure(db: Session, job: int) -> int:
    """The job, however far back, whose own end cancelled this one."""
    while need := _broken_need(db, job):
        job = need
    return job


def _broken_need(db: Session, job: int) -> int:
    sql = f"SELECT min(needs) FROM fusee_link WHERE job = ? AND met = {BROKEN}"
    return db.value(sql, job) or 0


def _still_waiting(change: Change, jobs: list[int]) -> "list[archive.Waiting]":
    return [job for job in archive.lock(change, jobs) if job.state == states.WAITING]


def _why(cause: int) -> str:
    return f"{BROKEN_BY} {cause}, which failed or was cancelled"
