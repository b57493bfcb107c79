"""Runs the jobs that are programs. The keeper starts them, and holds their pipes."""

from collections.abc import Mapping, Set

from fusee.model.declarations.tasks import COMMAND, TaskSpec
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Claim, Outcome, Streak
from fusee.model.nodes import messages as m
from fusee.model.schedules import loops
from fusee.node import journal
from fusee.node.dispatch.command_plan import CommandPlan, Handout
from fusee.node.dispatch.command_processes import CommandProcess, Restarts
from fusee.node.dispatch.costs import Costs
from fusee.node.dispatch.results import Results
from fusee.node.dispatch.runner import TIME_TO_EXIT, ProcessQuota, rules_reader
from fusee.node.keeper.client import KeeperClient
from fusee.node.settings import Settings
from fusee.system.clock import ticks
from fusee.timing.moments import SECOND

_SHORTEST_PUT_OFF = SECOND // 10


class Commands:
    is_starting = False  # A command's process starts with its first job.

    def __init__(
        self,
        keeper: KeeperClient,
        results: Results,
        settings: Settings,
        costs: Costs,
        quota: ProcessQuota,
    ) -> None:
        self._keeper = keeper
        self._results = results
        self._settings = settings
        self._costs = costs
        self._quota = quota
        self._processes: dict[int, CommandProcess] = {}
        self._restarts = Restarts()
        self._known: Mapping[str, TaskSpec] = {}
        self.learn({})

    def learn(self, known: Mapping[str, TaskSpec]) -> None:
        """An edit of a stored command may be the cure for its deaths, and needs new processes."""
        for name, task in self._known.items():
            if known.get(name) != task:
                self._restarts.forgive(name)
        for process in self._processes.values():
            process.is_leaving |= known.get(process.task.name) != process.task
        self._known = known
        self._knows_any = any(map(self.runs, known.values()))
        self._rules = rules_reader(known)

    def runs(self, task: TaskSpec) -> bool:
        return task.kind == COMMAND

    @property
    def busy(self) -> bool:
        return any(process.busy for process in self._processes.values())

    def held(self) -> list[Claim]:
        return [claim for one in self._processes.values() for claim in one.claims.values()]

    def running_in(self, serial: int) -> list[Claim]:
        process = self._processes.get(serial)
        return list(process.claims.values())[:1] if process else []

    # Starting jobs.

    def new_plan(self) -> CommandPlan:
        self._plan = CommandPlan(
            self._processes.values(),
            self._known,
            self._rules,
            self._costs,
            self._restarts,
            workers=self._settings.workers,
            quota=self._quota.room,
            knows_any=self._knows_any,
        )
        return self._plan

    def dispatch(self) -> list[Claim]:
        started = []
        for handout in self._plan.handouts:
            first = handout.claims[0]
            if first.schedule and loops.is_outside_window(first, ticks() + self._results.offset):
                self._results.ended(first, Outcome(kinds.AGAIN))
            elif process := handout.process:
                if not process.busy:
                    process.starts.logged = first
                    started.append(first)
                process.is_reserved = handout.is_reserved
                deadline = process.add_slice(handout.claims, handout.cost)
                self._keeper.send(m.ResidentSlice(process.serial, handout.claims, deadline))
            else:
                self._start(handout)
                started.append(first)
        for claim in self._plan.put_off:
            delay = max(self._restarts.wait_of(claim.task), _SHORTEST_PUT_OFF)
            self._results.ended(claim, Outcome(kinds.RETURNED, delay=delay))
        return started

    def _start(self, handout: Handout) -> None:
        [claim] = handout.claims
        serial, task = self._quota.take(), self._known[claim.task]
        self._processes[serial] = CommandProcess(serial, task, claim, handout.is_reserved)
        self._restarts.note_start(task.name)
        limits = m.WorkerLimits(self._settings.max_jobs, self._settings.max_memory)
        self._keeper.send(m.StartCommand(serial, claim, task.options, limits))

    def grow(self) -> None:
        """No process is started ahead of its job."""

    # Hearing how they went.

    def hear(self, notice: m.CommandNews | m.Served) -> None:
        if process := self._processes.get(notice.serial):
            if isinstance(notice, m.Served):
                self._hear_served(process, notice)
            else:
                self._hear_news(process, notice)

    def _hear_news(self, process: CommandProcess, news: m.CommandNews) -> None:
        claim = process.claims[news.job]
        if news.output:
            self._results.command_printed(claim, news.output)
        if news.beat:
            self._results.beat(claim, news.beat)

    def _hear_served(self, process: CommandProcess, served: m.Served) -> None:
        results, take = self._results, process.claims.pop
        for news in served.news:
            self._hear_news(process, news)
        if served.done:
            streak = Streak(0)
            streak.claims, streak.times = list(map(take, served.done)), served.times
            streak.results = served.results
            process.starts.note_ended(streak.claims)
            self._costs.note_streak(streak.claims, streak.times)
            results.streak(streak)
        for ended in served.others:
            process.starts.note_ended([process.claims[ended.job]])
            self._costs.note(process.task.name, ended.finished - ended.started)
            results.ended(take(ended.job), ended.outcome, ended.started, ended.finished)
        results.returned(list(map(take, served.handed_back)))
        if served.done or served.others:
            process.has_served, process.idle_since = True, ticks()
            self._restarts.forgive(process.task.name)
        for _ in range(served.slices_over):
            process.slices.popleft()
        if served.leaving is not None:
            process.is_leaving = True
            if served.leaving:
                journal.say(f"replacing a process of {process.task.name}: {served.leaving}")
        if process.claims and not process.is_leaving:
            process.starts.note_running(next(iter(process.claims.values())))

    def hear_exit(self, exited: m.Exited) -> None:
        if (process := self._processes.pop(exited.serial, None)) is None:
            return
        self._quota.give_back()
        # The keeper names no job for a process that it could not start.
        job = exited.job if exited.code is not None else next(iter(process.claims), 0)
        if claim := process.claims.pop(job, None):
            outcome = exited.outcome or Outcome(kinds.RETURNED)
            if outcome.kind == kinds.RETURNED and outcome.error:
                outcome.delay = SECOND  # the machine is short of something; do not spin on it
                journal.warn(f"job {claim.id} {claim.task} could not start yet: {outcome.error}")
            if outcome.kind != kinds.RETURNED:
                process.starts.note_ended([claim])
            self._results.ended(claim, outcome, exited.job_started, exited.finished)
            if process.is_resident and not process.has_served:
                self._note_early_death(process, exited, outcome)
        self._results.returned(list(process.claims.values()))

    def _note_early_death(
        self, process: CommandProcess, exited: m.Exited, outcome: Outcome
    ) -> None:
        name = process.task.name
        is_outdated = self._known.get(name) != process.task
        if outcome.kind in (*kinds.FAILURES, kinds.CRASHED) and not is_outdated:
            in_mid_job = exited.code is not None and not exited.is_job_unread
            if wait := self._restarts.note_death(name, in_mid_job=in_mid_job):
                journal.warn(
                    f"the processes of {name} keep ending before they finish a job; starting "
                    f"the next in {wait / SECOND:g}s"
                )

    # Ending them.

    def check(self, stops: Mapping[int, str]) -> None:
        now = ticks()
        for process in self._processes.values():
            if not process.busy:
                self._check_idle(process, now)
            for job in process.claims.keys() & stops.keys() if stops else ():
                outcome = Outcome(kinds.CANCELLED, stops[job])
                grace = self._grace_of(process.claims[job])
                self._keeper.send(m.Terminate(process.serial, outcome, grace, job, if_running=True))

    def _check_idle(self, process: CommandProcess, now: int) -> None:
        if not process.is_dismissed:
            if process.is_leaving or now >= self._idle_until(process):
                process.is_leaving = process.is_dismissed = True
                process.exit_by = now + TIME_TO_EXIT
                self._keeper.send(m.Dismiss(process.serial))
        elif process.exit_by and now >= process.exit_by:
            process.exit_by = None
            journal.warn(f"a process of {process.task.name} did not exit at the end of its input")
            grace = self._rules(process.task.name, None).grace
            self._keeper.send(m.Terminate(process.serial, Outcome(kinds.INTERRUPTED), grace))

    def _idle_until(self, process: CommandProcess) -> int:
        return process.idle_since + int(self._settings.idle_timeout * SECOND)

    def _grace_of(self, claim: Claim) -> float:
        return self._rules(claim.task, claim.options).grace

    def next_deadline(self) -> int | None:
        """Nothing here is more urgent than the node's next poll."""
        return None

    def retire(self) -> None:
        self._restarts.forgive_all()
        for process in self._processes.values():
            process.is_leaving = True

    def interrupt(self, reason: str, at_once: bool, spared: Set[int]) -> None:
        outcome = Outcome(kinds.INTERRUPTED, reason)
        for process in self._processes.values():
            if (process.busy or at_once) and spared.isdisjoint(process.claims):
                grace = max(map(self._grace_of, process.claims.values()), default=0)
                self._keeper.send(m.Terminate(process.serial, outcome, 0 if at_once else grace))

    def abandon(self) -> list[Claim]:
        running, self._processes = self.held(), {}
        return running
