"""`debounce`: a job waits for further calls with its key, and runs with the last one's arguments.

Every call is first inserted as a job. If an earlier one with its key is still waiting for calls,
that job takes over its arguments and waits longer. The earlier job's row is locked meanwhile, so no
call is merged into a job that has begun to start.

Ids tell which call came last, since the clocks of two ways in may differ by a millisecond.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from fusee.model.calls import keys
from fusee.model.declarations.tasks import job_options
from fusee.model.states import EndReason, WaitReason
from fusee.store.catalog import Terms, canonical
from fusee.store.db.schema import whole_args
from fusee.store.jobs import latest, transitions
from fusee.store.jobs.hooks import Ending, Job
from fusee.store.jobs.latest import Latest
from fusee.store.jobs.rules.base import Rule

_JOBS = "FROM fusee_job NOT INDEXED WHERE id IN ?"
# A call that has a time of its own or has waited for other jobs stands for itself. So do a
# schedule's run, a job's child and one that a person has retried.
_IS_PLAIN_CALL = (
    "COALESCE(due, created) = created AND schedule IS NULL AND parent IS NULL AND by_hand IS NULL"
)


@dataclass(slots=True)
class _Burst:
    """A job, and the calls that have been merged into it."""

    job: int
    began: int
    due: int
    expires: int | None
    last_call: int  # the id that it had
    has_new_arguments: bool = False


class Debounce(Rule):
    def on_arrive(self, jobs: Sequence[Job]) -> None:
        for terms, own in self.change.by_terms(jobs):
            if terms.flow.debounce:
                known = [job for job in own if not terms.lacks_keys(job.limit_key, job.unique_key)]
                self._merge(terms, {job.id: job for job in known})

    def _merge(self, terms: Terms, jobs: dict[int, Job]) -> None:
        change, flow = self.change, terms.flow
        sql = f"SELECT id, created, expires {_JOBS} AND {_IS_PLAIN_CALL} ORDER BY id"
        if not (calls := self.db.query(sql, list(jobs))):
            return
        base = keys.number_for({"app": change.app, "debounce": terms.name})
        key_of = {job: base ^ terms.key_of(jobs[job].limit_key) for job, _, _ in calls}
        current = self._waiting(set(key_of.values()))
        bursts: dict[int, _Burst] = {}
        merged: dict[int, int] = {}
        for job, created, expires in calls:
            made = min(created, change.now)  # the clock may have stepped back since
            burst = current.get(key_of[job])
            if burst is None or made >= burst.due:
                burst = current[key_of[job]] = _Burst(job, made, made, expires, job)
            else:
                merged[job] = burst.job
                burst.expires = burst.expires and expires and max(burst.expires, expires)
                if job > burst.last_call:
                    burst.last_call, burst.has_new_arguments = job, True
            burst.due = max(burst.due, min(made + flow.debounce, burst.began + flow.debounce_max))
            bursts[burst.job] = burst
        self._save(list(bursts.values()), [jobs[job] for job in bursts if job in jobs])
        latest.save(self.db, {key: Latest(one.job, one.last_call) for key, one in current.items()})
        self._end([(jobs[job], into) for job, into in merged.items()])

    def _waiting(self, wanted: set[int]) -> dict[int, _Burst]:
        """By key, the jobs that still take calls. It locks all the keys, and those jobs."""
        rows = latest.lock(self.db, wanted, wait=True)
        key_of = {row.job: key for key, row in rows.items()}
        waiting = self.db.query(
            f"SELECT id, created, due, expires {_JOBS} AND wait_reason = {WaitReason.DEBOUNCE:d} "
            "ORDER BY id FOR UPDATE",
            list(key_of),
        )
        return {
            key_of[job]: _Burst(job, began, due, expires, rows[key_of[job]].mark)
            for job, began, due, expires in waiting
        }

    def _save(self, bursts: list[_Burst], new: list[Job]) -> None:
        db, now = self.db, self.change.now
        transitions.postpone(self.change, new, WaitReason.DEBOUNCE, now, is_duration=True)
        times = [(burst.job, burst.due, now, burst.expires) for burst in bursts]
        db.update("fusee_job", ["id", "due", "waiting_since", "expires"], times)
        if heirs := {burst.last_call: burst.job for burst in bursts if burst.has_new_arguments}:
            self._take_arguments(heirs)

    def _take_arguments(self, heirs: dict[int, int]) -> None:
        """Copies the arguments of each call to the job that it was merged into."""
        found = self.db.query(f"SELECT id, {whole_args('fusee_job')}, options {_JOBS}", list(heirs))
        self.db.delete("fusee_payload", "job", list(heirs.values()))
        rows = [(heirs[call], args, len(args or "")) for call, args, _ in found]
        self.db.update("fusee_job", ["id", "args", "size"], rows)
        secrets = {heirs[call]: job_options({}, own).get("secret") for call, _, own in found if own}
        self._add_secrets({job: secret for job, secret in secrets.items() if secret})

    def _add_secrets(self, secrets: dict[int, list[str | int]]) -> None:
        """What is masked in a call's arguments stays so in the job that has taken them."""
        rows = []
        for job, own in (
            self.db.query(f"SELECT id, options {_JOBS}", list(secrets)) if secrets else ()
        ):
            options = job_options({}, own)
            secret = list(dict.fromkeys([*options.get("secret", ()), *secrets[job]]))
            rows.append((job, canonical({**options, "secret": secret})))
        self.db.update("fusee_job", ["id", "options"], rows)

    def _end(self, merged: list[tuple[Job, int]]) -> None:
        """A call whose id nobody has seen leaves no trace, and its caller gets the other job."""
        unannounced = self.change.unannounced
        gone = {job.id: into for job, into in merged if job.id in unannounced}
        transitions.discard(self.change, list(gone))
        unannounced.update(gone)
        endings = [
            Ending(job, f"merged into job {into}, which was waiting with the same key", into)
            for job, into in merged
            if job.id not in gone
        ]
        transitions.end_each(self.change, endings, EndReason.DEBOUNCED)
