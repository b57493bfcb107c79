"""Takes one run of a pipeline as far as it can go now, as a worker replays a durable function.

Each stage is a step that waits for children. Stages are known by their calls, and one that a deploy
has changed takes over the jobs that have succeeded, so a run survives a change to its pipeline.
The host, the timeout and `always` are steps of one attempt.
"""

from collections import Counter

import msgspec

from fusee.model import options as opts
from fusee.model import states
from fusee.model.declarations import pipelines
from fusee.model.declarations.tasks import (
    Pipeline,
    PipelineStep,
    Stage,
    TaskSpec,
    job_options,
    job_rules,
)
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.lanes import Lane, LaneKind
from fusee.model.jobs.outcome import Claim, Outcome
from fusee.model.jobs.steps import StepKind, StepRow, StepStatus, StoredStep, step_key
from fusee.model.nodes.hosts import Host, in_words, placement_of
from fusee.model.nodes.messages import OpenWait, SaveStep
from fusee.model.states import EndReason, WaitReason
from fusee.store.catalog import canonical
from fusee.store.db.dialects.base import Session
from fusee.store.db.schema import whole_args
from fusee.store.hosts import known_hosts
from fusee.store.jobs import control
from fusee.store.jobs.change import Change
from fusee.store.jobs.durable import steps, waits
from fusee.store.jobs.insert import Draft, insert_jobs
from fusee.timing.durations import format_duration
from fusee.timing.moments import SECOND

_HOST, _TIMEOUT, _ALWAYS = "host", "timeout", "always: "
_LAST_CHANCE = "time left for always"
_TIME_FOR_ALWAYS = 300.0  # seconds, once its run has been cancelled or has timed out
_OF_EARLIER_ATTEMPT: dict[int, StepStatus] = {
    StepStatus.FAILED: StepStatus.FATAL,
    StepStatus.WAITING: StepStatus.DROPPED,
}


def end_steps(change: Change, job: int, message: str) -> None:
    """Cancels the children that it waits for. If they are its `always`, it goes on to time them."""
    for step in steps.waiting(change.db, [job]):
        if step.kind == StepKind.CHILDREN and step.name.startswith(_ALWAYS):
            waits.wake(change, job)
        elif step.kind == StepKind.CHILDREN:
            control.cancel(
                change, step.awaited, f"its pipeline has ended: {message}", EndReason.WITHDRAWN
            )


def has_step_under_way(db: Session, job: int) -> bool:
    """Such a step may take its time to end, and the run must keep its places until then."""
    awaited = [child for step in steps.waiting(db, [job]) for child in step.awaited]
    sql = (
        "SELECT 1 FROM fusee_job NOT INDEXED WHERE id IN ? "
        f"AND (state = {states.RUNNING} OR resumes > 0) ORDER BY id FOR UPDATE"
    )
    return bool(awaited and db.query(sql, awaited))


class Run:
    def __init__(self, change: Change, claim: Claim, task: TaskSpec, pipeline: Pipeline) -> None:
        self._change, self._db, self._claim = change, change.db, claim
        self._task, self._pipeline = task, pipeline
        self._timeout = job_rules(task.options, claim.options).timeout
        self._rows = self._read_rows()
        self._places = max((row.place for row in self._rows.values()), default=0)
        self._timer = self._key_in_attempt(StepKind.SLEEP)
        self._last_chance = step_key(StepKind.SLEEP, [_LAST_CHANCE, claim.attempt])
        self._always = self._key_in_attempt(StepKind.CHILDREN)
        sql = "SELECT stop, priority, hosts FROM fusee_job NOT INDEXED WHERE id = ?"
        [(self._stop, priority, hosts)] = self._db.query(sql, claim.id)
        self._placement = msgspec.json.decode(hosts or "[]", type=tuple[str, ...])
        self._inherited = {"queue": claim.queue, "priority": priority}
        self._inherited["meta"] = claim.meta and msgspec.json.decode(claim.meta)
        hosts_so_far = [row.result for row in self._rows.values() if row.kind == StepKind.CALL]
        self._host: str | None = (
            msgspec.json.decode(hosts_so_far[-1] or "") if hosts_so_far else None
        )

    def _read_rows(self) -> dict[int, StepRow]:
        return {row.name_key: row for row in steps.select(self._db, "job = ?", self._claim.id)}

    def advance(self) -> Outcome:
        if self._key_in_attempt(StepKind.CALL) not in self._rows and (refusal := self._begin()):
            return refusal
        outcome = self._through_stages()
        if outcome.kind != kinds.WAITING and (self._pipeline.always or self._always in self._rows):
            outcome = self._through_always(outcome)
        for timer in () if outcome.kind == kinds.WAITING else (self._timer, self._last_chance):
            if self._status(timer) == StepStatus.WAITING:
                steps.set_status(self._db, self._claim.id, timer, StepStatus.DROPPED)
        return outcome

    def _through_always(self, of_stages: Outcome) -> Outcome:
        always = self._pipeline.always
        if row := self._rows.get(self._always):
            last = row.stored
        else:
            wait = self._wait(self._always, _ALWAYS + pipelines.names_of(always))
            last = waits.open_new(self._change, self._claim.id, wait, [*map(self._enqueue, always)])
        if last.status == StepStatus.WAITING:
            if not self._cut_short():
                return self._wait_for(self._always, self._timer)
            self._limit_always()
            return self._wait_for(self._always, self._last_chance)
        if not last.error:
            return of_stages
        outcome = of_stages if of_stages.error else self._cut_short()
        if outcome is None:
            return Outcome(kinds.FAILED, last.error)
        outcome.error = f"{outcome.error}\n\n{last.error}"
        return outcome

    def _limit_always(self) -> None:
        """The run is to end, so an `always` that hangs, or that cannot start, must end too."""
        change, seconds = self._change, _TIME_FOR_ALWAYS
        for step in self._pipeline.always:
            task = change.catalog.task(self._db, step.task)
            options = opts.merged(task.options if task else {}, step.options)
            seconds = max(seconds, options.get("timeout", 0))
        if self._last_chance not in self._rows:
            place, duration = self._next_place(), int(seconds * SECOND)
            timer = OpenWait(StepKind.SLEEP, _LAST_CHANCE, self._last_chance, place, duration)
            waits.open_new(change, self._claim.id, timer, [])
        elif self._status(self._last_chance) == StepStatus.DONE:
            message = f"it had not ended {format_duration(seconds)} after its run was cut short"
            control.withdraw(change, self._rows[self._always].awaited, message)

    def _key_in_attempt(self, kind: StepKind) -> int:
        return step_key(kind, self._claim.attempt)

    def _status(self, key: int) -> int | None:
        return self._rows[key].status if key in self._rows else None

    def _stages(self) -> dict[int, Stage]:
        """By the key of its row."""
        stages = {}
        seen: Counter[object] = Counter()
        for stage in self._pipeline.stages:
            calls = tuple((step.task, step.args) for step in stage)
            seen[calls] += 1
            stages[step_key(StepKind.CHILDREN, [calls, seen[calls]])] = stage
        return stages

    def _stage_rows(self) -> list[StepRow]:
        """With those of stages that the pipeline no longer has."""
        rows = [row for row in self._rows.values() if row.kind == StepKind.CHILDREN]
        return [row for row in rows if not row.name.startswith(_ALWAYS)]

    def _begin(self) -> Outcome | None:
        """Begins an attempt, or gives the outcome of one that cannot begin."""
        change, job = self._change, self._claim.id
        if self._stop is not None:
            return Outcome(kinds.CANCELLED, self._stop)
        # A retry stays where the earlier steps have left their files.
        self._host = self._host or self._choose_host()
        if self._host is None:
            return Outcome(kinds.FAILED, self._no_host())
        key = self._key_in_attempt(StepKind.CALL)
        call = SaveStep(key, _HOST, self._next_place(), 0, canonical(self._host))
        steps.save_calls(self._db, change.now, [(job, call)])
        if self._timeout:
            duration = int(self._timeout * SECOND)
            timer = OpenWait(StepKind.SLEEP, _TIMEOUT, self._timer, self._next_place(), duration)
            waits.open_new(change, job, timer, [])
        for row in self._stage_rows():
            if row.status in _OF_EARLIER_ATTEMPT:
                steps.set_status(self._db, job, row.name_key, _OF_EARLIER_ATTEMPT[row.status])
        self._rows = self._read_rows()
        return None

    def _next_place(self) -> int:
        self._places += 1
        return self._places

    def _through_stages(self) -> Outcome:
        """The stage that this attempt has come to decides, whatever a deploy has done to it."""
        cut_short = self._cut_short()
        for row in self._stage_rows():
            if row.status == StepStatus.WAITING and cut_short:
                end_steps(self._change, self._claim.id, cut_short.error or "")
                return self._wait_for(row.name_key)
            if row.status == StepStatus.WAITING:
                return self._wait_for(row.name_key, self._timer)
            if row.status == StepStatus.FAILED:
                if cut_short and not self._failed_by_itself(row.name_key):
                    return cut_short
                return Outcome(kinds.FAILED, row.error)
        stages = self._stages()
        key = next((key for key in stages if self._status(key) != StepStatus.DONE), None)
        if key is not None and cut_short:
            return cut_short
        if key is None or self._always in self._rows:  # A stage may have been added too late.
            return Outcome(kinds.DONE)
        if self._open(key, stages).status == StepStatus.WAITING:
            return self._wait_for(key, self._timer)
        self._rows = self._read_rows()  # Its jobs have ended since the attempt before.
        return self._through_stages()

    def _failed_by_itself(self, key: int) -> bool:
        sql = f"SELECT 1 FROM fusee_history NOT INDEXED WHERE id IN ? AND state = {states.FAILED}"
        return bool(self._db.query(sql, self._rows[key].awaited))

    def _cut_short(self) -> Outcome | None:
        if self._stop is not None:
            return Outcome(kinds.CANCELLED, self._stop)
        if self._status(self._timer) == StepStatus.DONE:
            return Outcome(kinds.TIMEOUT, f"timed out after {format_duration(self._timeout)}")
        return None

    def _wait_for(self, *keys: int) -> Outcome:
        reason = WaitReason.CHILDREN
        return Outcome(kinds.WAITING, wait_reason=reason, waits=list(keys), outlasts_stop=True)

    def _wait(self, key: int, name: str) -> OpenWait:
        return OpenWait(StepKind.CHILDREN, name[: pipelines.LONGEST_NAME], key, self._next_place())

    def _open(self, key: int, stages: dict[int, Stage]) -> StoredStep:
        """Enqueues the stage's steps, or retries those that did not succeed."""
        stage, row = stages[key], self._rows.get(key)
        done = self._done_in_other_stages(stage, stages)
        wait = self._wait(key, pipelines.names_of(stage))
        if row is None:
            ids = [job or self._enqueue(step) for job, step in zip(done, stage, strict=True)]
            return waits.open_new(self._change, self._claim.id, wait, ids)
        awaits = canonical([job or own for job, own in zip(done, row.awaited, strict=True)])
        anew = row._replace(status=StepStatus.FATAL, awaits=awaits)
        return waits.open_again(self._change, anew, wait)

    def _done_in_other_stages(self, stage: Stage, stages: dict[int, Stage]) -> list[int | None]:
        """For each step, a job that has done its work in a stage which is gone from the list."""
        rows = self._stage_rows()
        spare = {job for row in rows if row.name_key not in stages for job in row.awaited}
        spare -= {job for row in rows if row.name_key in stages for job in row.awaited}
        sql = (
            f"SELECT id, task, {whole_args('fusee_history')} FROM fusee_history NOT INDEXED "
            f"WHERE id IN ? AND state = {states.DONE} ORDER BY id"
        )
        succeeded = self._db.query(sql, list(spare)) if spare else []

        def take(step: PipelineStep) -> int | None:
            declared = self._change.catalog.task(self._db, step.task)
            names = (step.task, *(declared.names if declared else ()))  # It may have been renamed.
            for job, task, args in succeeded:
                if job in spare and task in names and step.args in (None, args):
                    spare.remove(job)
                    return int(job)
            return None

        return list(map(take, stage))

    def _enqueue(self, step: PipelineStep) -> int:
        """By name, so that admission completes it as it does any job that no code has checked."""
        change, claim = self._change, self._claim
        task = change.catalog.task(self._db, step.task)
        options = pipelines.step_options(step, task, self._inherited) | {"hosts": [self._host]}
        secret = job_options(self._task.options, claim.options).get("secret", ())
        if secret and step.args is None:
            options["secret"] = secret
        args = pipelines.step_args(step, task, claim.args or "{}")
        draft = Draft(change.app, step.task, None, options)
        [job] = insert_jobs(self._db, draft, [args], parent=claim.id)
        change.readied = True
        self._db.announce()
        return job

    def _lanes(self) -> list[Lane]:
        """What each step asks of its host."""
        lanes = []
        for step in self._pipeline.steps:
            task = self._change.catalog.task(self._db, step.task)
            own = pipelines.step_options(step, task, self._inherited)
            options = opts.merged(task.options if task else {}, own)
            lanes.append(
                Lane(LaneKind.COMMANDS, options["queue"], step.task, (), placement_of(options))
            )
        return lanes

    def _choose_host(self) -> str | None:
        """One that can run every step now, or else one that may later. This node's comes first."""
        catalog, lanes = self._change.catalog, self._lanes()
        nodes = [*filter(None, [catalog.reach]), *catalog.coverage(self._db).nodes]

        def suits(host: Host) -> bool:
            return host.matches(self._placement) and all(host.matches(one.hosts) for one in lanes)

        live = [node.host for node in nodes if suits(node.host)]
        for host in live:
            there = [node for node in nodes if node.host.name == host.name]
            if all(any(node.takes(lane) for node in there) for lane in lanes):
                return host.name
        known = [one.host for one in known_hosts.listed(self._db, self._change.app).values()]
        return next((host.name for host in (*live, *filter(suits, known))), None)

    def _no_host(self) -> str:
        needs = [
            f"{lane.task} needs {in_words(lane.hosts)}" for lane in self._lanes() if lane.hosts
        ]
        if self._placement:
            needs.append(f"the pipeline needs {in_words(self._placement)}")
        return f"its steps run on one host, and no known host suits them all: {'; '.join(needs)}"
