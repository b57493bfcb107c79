"""`unique`: further calls are merged into the unfinished job that holds their key.

A running job gives up its key when it can no longer stand for a new call: at its start under
`unique_until="started"`, when it is cancelled, or when a call turns up that was made before it
started and committed after. That call becomes its successor. The two never run at once, and if the
earlier job is only waiting again, the successor replaces it, since it does the same work.
"""

from collections.abc import Sequence

from fusee.model import states
from fusee.model.declarations.tasks import job_options
from fusee.model.jobs.lanes import Lane
from fusee.model.jobs.outcome import Claim
from fusee.model.states import EndReason, WaitReason
from fusee.store.jobs import transitions, unique_keys
from fusee.store.jobs.durable import steps
from fusee.store.jobs.hooks import Admitted, Ending, Job
from fusee.store.jobs.rules.base import Rule, without
from fusee.store.jobs.unique_keys import Holder

_BY_KEY = "FROM fusee_job INDEXED BY fusee_job_unique WHERE"


class Uniqueness(Rule):
    def on_admit(self, jobs: Sequence[Admitted]) -> None:
        jobs = [job for job in jobs if job.keys.unique]
        if not jobs:
            return
        keys = [unique_keys.in_use(self.db, [job.keys])[0] for job in jobs]
        holders = unique_keys.holders(self.db, keys, lock=True)
        taken: dict[int, str] = {}
        released, duplicates = [], []
        for job, key in zip(jobs, keys, strict=True):
            holder = holders.get(key)
            if holder and holder.id == job.id:  # it took its key when it was inserted
                continue
            if holder and self._stands_for(holder, job):
                duplicates.append((job, holder))
                continue
            if holder:
                released.append(holder.id)
                taken.pop(holder.id, None)
            taken[job.id] = key
            holders[key] = Holder(key, job.id, states.READY, None, job.expires, None)
        unique_keys.release(self.db, released)
        unique_keys.take(self.db, taken)
        self._merge(duplicates)

    def _stands_for(self, holder: Holder, job: Admitted) -> bool:
        if holder.state == states.RUNNING:
            # If it started later, it did so while the caller's changes were not yet committed.
            return (holder.started or 0) <= job.created
        return not holder.has_expired(self.change.now)

    def _merge(self, duplicates: list[tuple[Admitted, Holder]]) -> None:
        change = self.change
        unique_keys.merge(self.db, [(one, job.expires) for job, one in duplicates], change.now)
        # Each keeps the key in the history, where a retry by hand finds it.
        keys = [(job.id, holder.unique_key) for job, holder in duplicates]
        self.db.update("fusee_job", ["id", "unique_key"], keys)
        rows = {row.id: row for row in transitions.lock(change, [job.id for job, _ in duplicates])}
        for reason in EndReason.MERGED, EndReason.DUPLICATE:
            endings = [
                Ending(rows[job.id], _duplicate_of(holder.id), holder.id)
                for job, holder in duplicates
                if job.has_follower == (reason is EndReason.MERGED)
            ]
            transitions.end_each(change, endings, reason)

    def may_start(self, lane: Lane, claims: list[Claim]) -> list[Claim]:
        unique = [claim for claim in claims if claim.unique_key]
        earlier = self._without_key(unique) if unique else {}
        if not earlier:
            return claims
        change = self.change
        successors = {claim.unique_key: claim for claim in unique if claim.id not in earlier}
        found = {job: successors[key] for job, key in earlier.items() if key in successors}
        # The lock makes sure that a job which is seen to be running finds its successor blocked.
        locked = transitions.try_lock(change, list(found))
        # One that has stored steps is halfway through its work, and must not be dropped there.
        under_way = steps.having_any(self.db, list(found))
        under_way.update(job.id for job in locked if job.state == states.RUNNING)
        blocked, replaced = [], []
        for job in locked:
            successor = found.pop(job.id)
            if job.id in under_way:
                blocked.append(successor)
            else:
                replaced.append(Ending(job, _replaced_by(successor.id), successor.id))
        transitions.block(change, blocked, WaitReason.DUPLICATE_RUNNING)
        self._replace(replaced)
        change.passed_over += len(found)
        withheld = [*blocked, *found.values(), *(ending.job for ending in replaced)]
        return without(claims, {job.id for job in withheld})

    def _replace(self, endings: list[Ending]) -> None:
        """Each successor does the earlier job's work too, and so lasts at least as long."""
        if not endings:
            return
        sql = "SELECT unique_key, expires FROM fusee_job NOT INDEXED WHERE id IN ?"
        earlier = self.db.query(sql, [ending.job.id for ending in endings])
        successors = unique_keys.holders(self.db, [key for key, _ in earlier])
        calls = [(successors[key], expires) for key, expires in earlier if key in successors]
        unique_keys.merge(self.db, calls, self.change.now)
        transitions.end_each(self.change, endings, EndReason.REPLACED)

    def _without_key(self, claims: list[Claim]) -> dict[int, str]:
        """The admitted jobs that have one of these claims' keys and have given it up."""
        keyless = f"{_BY_KEY} holds_key IS NULL AND unique_key"
        if not self.db.query(f"SELECT 1 {keyless} > '' ORDER BY holds_key, unique_key LIMIT 1"):
            return {}
        sql = f"SELECT id, unique_key {keyless} IN ? AND lane_kind > 0"
        return dict(self.db.query(sql, [claim.unique_key for claim in claims]))

    def on_claim(self, claims: Sequence[Claim]) -> None:
        unique_keys.release(self.db, [claim.id for claim in self._until_started(claims)])

    def on_unclaim(self, claims: Sequence[Claim]) -> None:
        keys = {claim.id: claim.unique_key or "" for claim in self._until_started(claims)}
        if keys:
            held = unique_keys.holders(self.db, list(keys.values()))
            unique_keys.take(self.db, {job: key for job, key in keys.items() if key not in held})

    def _until_started(self, claims: Sequence[Claim]) -> list[Claim]:
        unique = [claim for claim in claims if claim.unique_key]
        until_started = set()
        for name, own in {(claim.task, claim.options) for claim in unique}:
            task = self.change.catalog.task(self.db, name)
            if job_options(task.options if task else {}, own).get("unique_until") == "started":
                until_started.add((name, own))
        if not until_started:
            return []
        return [claim for claim in unique if (claim.task, claim.options) in until_started]

    def on_stop(self, jobs: Sequence[Job]) -> None:
        """A call that was merged into a cancelled job would be lost with it."""
        unique_keys.release(self.db, [job.id for job in jobs if job.unique_key])

    def on_leave(self, jobs: Sequence[Job]) -> None:
        keys = [job.unique_key for job in jobs if job.unique_key]
        if not keys:
            return
        sql = (
            f"SELECT id {_BY_KEY} holds_key = 1 AND unique_key IN ? "
            f"AND wait_reason = {WaitReason.DUPLICATE_RUNNING:d}"
        )
        if blocked := set(self.db.column(sql, keys)):
            successors = transitions.lock(self.change, list(blocked - {job.id for job in jobs}))
            waiting = [job for job in successors if job.wait_reason == WaitReason.DUPLICATE_RUNNING]
            transitions.release(self.change, waiting)

    def on_revive(self, jobs: Sequence[Job]) -> None:
        unique_keys.take(self.db, {job.id: job.unique_key for job in jobs if job.unique_key})


def _duplicate_of(job: int) -> str:
    return f"not run: job {job} has the same unique key and is unfinished"


def _replaced_by(job: int) -> str:
    return f"replaced by job {job}, which has the same unique key"
