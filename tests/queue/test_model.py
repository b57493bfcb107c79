"""Random histories through the real store, compared after each step with a plain model.

The test plays the node: it takes real turns, and makes up how each claimed job ends.
"""

import random
from dataclasses import dataclass, field

import pytest

import fusee
from fusee.model import keys
from fusee.model import outcome as kinds
from fusee.model.messages import WorkerLimits
from fusee.model.outcome import Attempt, Outcome
from fusee.node.cluster.membership import Membership
from fusee.node.dispatch.results import Results
from fusee.node.settings import Settings
from fusee.node.turns import Turn, Turns
from fusee.store import nodes
from fusee.store.jobs import outcomes, pruning
from fusee.store.queries.job_queries import Filter, find
from fusee.worker.calls import Calls
from fusee.worker.link import Link
from fusee.worker.runners.slices import SliceRunner, Wear

HOUR = 3_600_000_000
FINISHED = ("done", "failed", "cancelled")
STATES = dict(enumerate(["ready", "running", "scheduled", "gated", "linked", *FINISHED], 1))
TASKS = {
    "plain": {},
    "careful": {"at_most_once": True},
    "single": {"unique": True},
    "latest": {"unique": True, "unique_until": "started"},
    "limited": {"limit": 1, "key": lambda n: n, "queue": "gated"},
}


@dataclass
class Job:
    task: str
    n: int
    due: float
    expires: float | None
    needs: dict = field(default_factory=dict)  # each other job: "unmet", "met" or "broken"
    state: str = "linked"
    attempts: int = 0
    failures: int = 0
    crashes: int = 0
    suspect: int = 0
    started: bool = False
    stop: bool = False
    behind: bool = False  # put off for a moment, since its twin runs
    by_link: bool = False  # cancelled only because of a job that it needs


class Model:
    """Time is counted in hours."""

    def __init__(self):
        self.jobs, self.now = {}, 0

    def having(self, *states):
        return [id for id, job in self.jobs.items() if job.state in states]

    def twin(self, task, n, started=False):
        for id, job in self.jobs.items():
            made_room = job.started if task == "latest" else job.stop
            same = (job.task, job.n, made_room) == (task, n, started)
            if same and "unique" in TASKS[task] and job.state not in FINISHED:
                return id

    def wait(self, job, due):
        job.due = due
        job.state = "scheduled" if due > self.now else "gated" if job.task == "limited" else "ready"

    def finish(self, id, state, by_link=False):
        self.jobs[id].state, self.jobs[id].by_link = state, by_link
        for other, job in self.jobs.items():
            if job.needs.get(id, "met") != "met":
                job.needs[id] = "met" if state == "done" else "broken"
                self.check_links(other)

    def check_links(self, id):
        job = self.jobs[id]
        if job.state == "linked" and "broken" in job.needs.values():
            self.finish(id, "cancelled", by_link=True)
        elif job.state == "linked" and "unmet" not in job.needs.values():
            self.wait(job, max(job.due, self.now))

    def hand_over(self, id, heir):
        for other, job in self.jobs.items():
            if job.needs.get(id) == "unmet":
                del job.needs[id]
                job.needs.setdefault(heir, "unmet")
                self.check_links(other)

    def add(self, id, job, after):
        self.jobs[id] = job
        links = {"done": "met", "failed": "broken", "cancelled": "broken"}
        job.needs = {other: links.get(self.jobs[other].state, "unmet") for other in after}
        self.check_links(id)

    def tidy(self, chosen):
        """Which of a gate's jobs passes depends on the turn, so the store's choice comes first."""
        waiting = self.having("ready", "scheduled", "gated", "linked")
        for id in [id for id in waiting if (self.jobs[id].expires or 1e9) < self.now][::-1]:
            self.finish(id, "cancelled")
        for job in self.jobs.values():
            if job.state == "scheduled":
                self.wait(job, job.due)
        for job in map(self.jobs.get, [*chosen, *self.jobs]):
            holders = [self.jobs[id] for id in self.having("ready", "running")]
            if job.state == "gated" and all((h.task, h.n) != (job.task, job.n) for h in holders):
                job.state = "ready"

    def claim(self):
        for id in self.having("ready"):
            job = self.jobs[id]
            if job.task == "single" or (job.task == "latest" and not job.started):
                earlier = self.twin(job.task, job.n, started=True)
                job.behind = bool(earlier) and self.jobs[earlier].state == "running"
                if earlier and not job.behind:
                    self.hand_over(earlier, id)
                    self.finish(earlier, "cancelled")
        taken = {id for id in self.having("ready") if not self.jobs[id].behind}
        for job in map(self.jobs.get, taken):
            job.state, job.started, job.attempts = "running", True, job.attempts + 1
        return taken

    def end(self, id, kind):
        job = self.jobs[id]
        if kind == kinds.DONE:
            return self.finish(id, "done")
        job.failures += kind == kinds.FAILED
        job.crashes = 0 if kind == kinds.SNOOZED else job.crashes + (kind == kinds.CRASHED)
        job.suspect = 0 if kind in (kinds.FAILED, kinds.SNOOZED) else job.suspect
        job.suspect += kind == kinds.LOST
        due = self.now + (kind in (kinds.FAILED, kinds.SNOOZED))
        if kind == kinds.ABORTED or job.failures > 1 or job.crashes == 3:
            self.finish(id, "failed")
        elif job.stop:
            self.finish(id, "cancelled")
        elif job.task == "careful":
            self.finish(id, "failed")
        elif job.expires and due > job.expires:
            self.finish(id, "cancelled")
        else:
            self.wait(job, due)

    def cancel(self, id):
        job = self.jobs[id]
        unfinished, job.stop = job.state not in FINISHED, job.state == "running"
        if unfinished and not job.stop:
            self.finish(id, "cancelled")
        return unfinished

    def retry(self, id):
        """The job that does the work, or None if it is refused."""
        job = self.jobs[id]
        if job.state == "scheduled":
            self.wait(job, self.now)
            return id
        if job.state not in FINISHED or "broken" in job.needs.values():
            return None
        if twin := self.twin(job.task, job.n):
            self.mend(id)
            self.hand_over(id, twin)
            self.retry(twin)
            return twin
        self.revive(id, self.now)
        self.check_links(id)
        return id

    def revive(self, id, due):
        old = self.jobs[id]
        self.jobs[id] = Job(old.task, old.n, due, None, old.needs, attempts=old.attempts)
        for other in self.having("linked"):
            needs = self.jobs[other].needs
            for need in needs.keys() - self.having(*FINISHED):
                if needs[need] == "met" and id in (other, need):
                    needs[need] = "unmet"
        self.mend(id)

    def mend(self, id):
        for other, job in list(self.jobs.items()):
            if job.needs.get(id) == "broken":
                job.needs[id] = "unmet"
                if job.state == "cancelled" and job.by_link and "broken" not in job.needs.values():
                    self.revive(other, job.due)


class Seats:
    def wanted(self, lane):
        return 1000

    def place(self, lane, claims):
        return claims

    def may_start_suspect(self):
        return True


class KeyingSeats(Seats):
    """Only for retried jobs, whose key a worker must compute before they reach their gate."""

    def place(self, lane, claims):
        return [claim for claim in claims if claim.gate == keys.UNKEYED]


class Run:
    def __init__(self, database, seed):
        self.random, self.model = random.Random(seed), Model()
        self.app = fusee.App(database, name=f"seed{seed}", durability="process")
        retry = fusee.Fixed("1h", retries=1)
        self.tasks = {
            name: self.app.task(name=name, retry=retry, **options)(lambda n: None)
            for name, options in TASKS.items()
        }
        link = Link(print)
        self.worker = SliceRunner(link, Calls(self.app.registry, None), Wear(link, WorkerLimits()))
        self.join()

    def join(self):
        self.running, self.results = {}, Results()
        self.member = Membership(self.app.store, 3600, {})
        self.member.join()
        self.turns = Turns(self.member, Settings(), self.results)
        self.keying = Turns(self.member, Settings(queues={"gated"}), self.results)
        for turns in self.turns, self.keying:
            turns.declare(self.app.registry.declarations())

    def take_turns(self, turns, seats):
        taken = {}
        while isinstance(turn := turns.take(found := turns.look(), seats), Turn):
            for claim in turn.change.claimed:
                if claim.gate == keys.UNKEYED:
                    self.results.ended(claim, self.worker.attempt(claim))
                else:
                    taken[claim.id] = claim
            if not (turn.did_something or found.is_due(found.next_hold)):
                break
        self.running |= taken
        return set(taken)

    def pick(self, *states):
        ids = (self.model.having(*states) if states else list(self.model.jobs))[-8:]
        return self.random.choice(ids) if ids else None

    def enqueue(self):
        model, pick = self.model, self.random.choice
        task, n = pick(list(TASKS)), pick([0, 0, 1])
        delay, expires = pick([0, 0, 0, 1]), pick([None, None, None, 1.5])
        linked = model.jobs and "unique" not in TASKS[task]
        after = {self.pick() for _ in range(pick([0, 1, 2]) if linked else 0)}
        options = {"delay": delay * 3600, "expires": expires and expires * 3600, "after": after}
        id = self.tasks[task].using(**options).enqueue(n).id
        if twin := model.twin(task, n):
            assert id == twin
            if model.jobs[id].state == "scheduled" and model.jobs[id].failures:
                model.wait(model.jobs[id], model.now)
        else:
            assert id not in model.jobs
            model.add(id, Job(task, n, model.now + delay, expires and model.now + expires), after)

    def claim(self):
        assert self.take_turns(self.turns, Seats) == self.model.claim()

    def end(self):
        if id := self.pick("running"):
            often = [kinds.DONE, kinds.FAILED, kinds.CRASHED] * 3
            kind = self.random.choice([*often, kinds.ABORTED, kinds.SNOOZED, kinds.INTERRUPTED])
            self.results.ended(self.running.pop(id), Outcome(kind, "why", delay=HOUR))
            self.model.end(id, kind)

    def kill_node(self):
        dead, held, jobs = self.member, self.running, self.model.jobs
        self.join()
        [row] = [o for o in self.app.store.read(self.owners) if o.id == dead.id]
        self.member.change(lambda change: nodes.reap(change, row, "died", False))
        dead.presence.remove()
        suspects = [id for id in held if jobs[id].suspect]
        for id in held:
            self.model.end(id, kinds.CRASHED if suspects == [id] else kinds.LOST)
        late = [Attempt(claim, Outcome(kinds.DONE)) for claim in held.values()]
        assert not self.app.store.change(lambda change: outcomes.record(change, dead.id, late))

    def owners(self, db):
        return nodes.listed(db, self.app.name)

    def cancel(self):
        if id := self.pick():
            assert self.app.job(id).cancel() == self.model.cancel(id)

    def retry(self):
        id = self.random.choice([self.pick(), self.pick("failed", "cancelled")])
        if id and not (self.model.jobs[id].behind and self.model.jobs[id].state == "ready"):
            if by := self.model.retry(id):
                assert self.app.job(id).retry().id == by
            else:
                with pytest.raises(fusee.UsageError):
                    self.app.job(id).retry()

    def advance(self):
        self.app.store.advance_clock(HOUR)
        self.model.now += 1

    def compare(self):
        self.take_turns(self.keying, KeyingSeats)
        rows = self.app.store.read(lambda db: find(db, self.app.name, Filter()))
        stored = {row.id: (STATES[row.state], row.attempts) for row in rows}
        self.model.tidy([id for id in stored if stored[id][0] == "ready"])
        for id, job in self.model.jobs.items():
            if job.behind and stored[id][0] == "scheduled":
                stored[id] = "ready", stored[id][1]
        assert stored == {id: (job.state, job.attempts) for id, job in self.model.jobs.items()}
        counts = self.app.store.read(lambda db: pruning.kept(db, self.app.name))
        assert list(counts.values()) == [len(self.model.having(state)) for state in FINISHED]


WEIGHTS = {
    "enqueue": 8,
    "claim": 6,
    "end": 9,
    "kill_node": 1,
    "cancel": 2,
    "retry": 4,
    "advance": 1,
}


def check(database, seed, steps):
    run = Run(database, seed)
    try:
        for number, step in enumerate(
            run.random.choices(*zip(*WEIGHTS.items(), strict=True), k=steps)
        ):
            print(seed, number, step)
            getattr(run, step)()
            run.compare()
    finally:
        run.member.presence.remove()
        run.app.close()
    assert all(run.model.having(state) for state in FINISHED)


def test_the_store_agrees_with_a_plain_model(database, database_kind):
    for seed in range(4 if database_kind == "sqlite" else 1):
        check(database, f"{database_kind}{seed}", 250)
