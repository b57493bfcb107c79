"""Random pipelines, whose steps fail, hang and lose their nodes while deploys change the list."""

from collections import defaultdict
from dataclasses import dataclass, field

import fusee
from fusee.model import states
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Outcome
from fusee.model.states import WaitReason
from model_test.cluster import Cluster
from model_test.invariants import require
from model_test.reference import MINUTE

_RETRY = fusee.Fixed(60, retries=1)
_STEPS = {
    "dump": {},
    "pack": {"retry": _RETRY},
    "check": {"uses": ["disk"]},
    "upload": {"uses": ["disk"], "ordered": True},
}
_INNER = ("first", "second")  # the steps of the pipeline "inner", which may be a step itself
_ALWAYS = "tidy"


@dataclass
class Run:
    """What has been seen of a run since it last began from its start."""

    host: str | None = None
    succeeded: set[str] = field(default_factory=set)
    lists: list[list[list[str]]] = field(default_factory=list)  # declared while it was unfinished
    cancels: int = 0  # since it was last retried
    was_forced: bool = False  # A second cancel has ended it, and it did not wait for its steps.


class Pipelines(Cluster):
    def __init__(self, stage, random):
        super().__init__(stage, random)
        self.random, self.runs, self.stages = random, defaultdict(Run), []
        pick = self.pick
        self.always = pick([None, _ALWAYS])
        self.options = pick([{}, {"retry": _RETRY}]) | pick([{}, {"timeout": 600}])
        self.options |= pick([{}, {"limit": 1}, {"ordered": True}])
        self.is_exclusive = not self.options.keys().isdisjoint(["limit", "ordered"])

    def declare(self, app):
        self.stages = []
        for name in self.random.sample([*_STEPS, "inner"], self.pick([2, 3, 4])):
            if self.stages and self.pick([True, False, False]):
                self.stages[-1].append(name)
            else:
                self.stages.append([name])
        print("the pipeline is", self.stages, self.always, self.options)
        app.resource("disk", limit=1)
        for name in *_STEPS, *_INNER, _ALWAYS:
            app.command(name, "never started", **_STEPS.get(name, {}))
        app.pipeline("inner", _INNER)
        self.nightly = app.pipeline("nightly", self.stages, always=self.always, **self.options)
        for row in self.unfinished("nightly"):
            self.runs[row.id].lists.append(self.stages)

    # What happens.

    def happen(self):
        self.pick(
            [
                *[self.any_turn, self._end_step, self._end_step, self._settle, self._settle] * 2,
                lambda: self.pass_time(self.pick([2, 6]) * MINUTE),
                self.pick([self.deploy, self.deploy, self.kill_node]),
                self._enqueue,
                self._cancel,
                self._retry,
            ]
        )()

    def _enqueue(self):
        if len(self.unfinished("nightly")) < 2:
            self.nightly.using(priority=self.pick([0, 0, 1])).enqueue()

    def _any_run(self, *wanted):
        runs = [row for row in self.rows.values() if row.task == "nightly" and row.state in wanted]
        return runs and self.app.job(self.pick(runs).id)

    def _cancel(self):
        if job := self._any_run(*states.UNFINISHED):
            print("run", job.id, "is cancelled")
            run = self.runs[job.id]
            run.cancels += 1
            run.was_forced |= run.cancels > 1
            job.cancel()

    def _retry(self):
        if job := self._any_run(states.FAILED, states.CANCELLED):
            print("run", job.id, "is retried, from its start:", anew := self.pick([False, True]))
            job.retry(from_start=anew)
            if anew:
                self.runs[job.id] = Run(was_forced=self.runs[job.id].was_forced)
            self.runs[job.id].cancels = 0

    def _end_step(self, choices=(kinds.DONE, kinds.DONE, kinds.DONE, kinds.FAILED)):
        if running := self.running():
            node, claim = self.pick(running)
            if self.is_told_to_end(claim.id):
                choices = (*choices, *[kinds.CANCELLED] * 4)
            kind = self.pick(choices)
            node.report(claim.id, Outcome(kind, None if kind == kinds.DONE else kind), self.now)

    def _settle(self):
        self.rest()
        waits = self.query(f"SELECT id FROM fusee_job WHERE wait_reason = {WaitReason.CHILDREN:d}")
        for (job,) in waits:
            require(self._busy_steps(job), "a run goes on when its steps have ended", job)

    def finish(self):
        for _ in range(100):
            self._settle()
            if all(row.is_over for row in self.rows.values()):
                return self.check_all_is_pruned()
            if not self.running():
                self.pass_time(2 * MINUTE)
            self._end_step([kinds.DONE])
        return require(False, "every run ends")

    # Judging.

    def _steps_of(self, job):
        return [row for row in self.rows.values() if row.parent == job]

    def _busy_steps(self, job):
        return [row for row in self._steps_of(job) if not row.is_over]

    def _run_of(self, row):
        return self._run_of(self.rows[row.parent]) if row.parent else row

    def claimed(self, node, claim):
        if claim.task in ("nightly", "inner"):
            node.report(claim.id, Outcome(kinds.GO_ON), self.now)
            return
        job = self._run_of(self.rows[claim.id])
        run = self.runs[job.id]
        require(not job.is_over, "no step starts after its run", claim.id)
        run.host = run.host or node.host
        require(run.host == node.host, "the steps of a run have one host", claim.id)
        for other in [self.rows[other.id] for _, other in self.running() if other.id != claim.id]:
            its_run = self._run_of(other).id
            if self.runs[its_run].was_forced:
                continue
            require(its_run == job.id or not self.is_exclusive, "runs do not overlap", other)
            is_alone = its_run != job.id or _ALWAYS not in (claim.task, other.task)
            require(is_alone, "always runs by itself", claim.id, other)

    def changed(self, before, row):
        if row.task == "nightly":
            self._run_changed(before, row)
        elif row.task != _ALWAYS and row.parent in self.runs:
            self._step_changed(before, row, self.runs[row.parent])

    def _step_changed(self, before, row, run):
        if row.state == states.DONE and not (run.was_forced and run.host is None):
            run.succeeded.add(row.task)
        if before is None or (before.is_over and not row.is_over):
            done = run.succeeded
            require(row.task not in done, "a step that has succeeded does not run again", row)
            is_next = any(row.task in _first_undone(stages, done) for stages in run.lists)
            require(is_next, "steps run in order", row, run)

    def _run_changed(self, before, row):
        run = self.runs[row.id]
        if before is None or before.is_over:
            run.lists = [self.stages]
        if not row.is_over or run.was_forced:
            return
        steps = self._steps_of(row.id)
        require(not self._busy_steps(row.id), "a run ends after its steps", row)
        if row.state == states.DONE:
            done = run.succeeded | {step.task for step in steps if step.state == states.DONE}
            is_whole = any(not _first_undone(stages, done) for stages in run.lists)
            require(is_whole, "a run succeeds only with all its steps", row, run)
        elif row.state == states.FAILED:
            has_cause = "timed out" in row.error or any(s.state == states.FAILED for s in steps)
            require(has_cause, "a run fails only for a cause", row)
        if self.always and steps:
            require(steps[-1].task == _ALWAYS, "always comes last", row, steps)


def _first_undone(stages, done):
    return next((stage for stage in stages if not done.issuperset(stage)), [])
