"""The node's Python workers: it grows and shrinks with demand, and ends what must end."""

import contextlib
import socket
from collections.abc import Mapping, Set

from fusee.model.declarations.tasks import WITHOUT_CODE, TaskSpec
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Claim, Outcome
from fusee.model.nodes import messages as m
from fusee.node import journal
from fusee.node.dispatch.cancels import Cancels
from fusee.node.dispatch.costs import Costs
from fusee.node.dispatch.descriptor_output import DescriptorOutput
from fusee.node.dispatch.plan import DispatchPlan
from fusee.node.dispatch.results import Results
from fusee.node.dispatch.runner import TIME_TO_EXIT, ProcessQuota, rules_reader
from fusee.node.dispatch.workers import Worker
from fusee.node.keeper.client import KeeperClient
from fusee.node.settings import Settings
from fusee.system.clock import ticks
from fusee.system.cpus import usable_cores
from fusee.system.ipc.channel import channel_pair, close_handles
from fusee.system.ipc.pipes import pipe
from fusee.system.ipc.poller import Poller
from fusee.system.processes import spawn
from fusee.timing.moments import SECOND

_SEND_BUFFER = 1 << 20  # so that a slice goes out in one write
_LOOPS_A_CORE = 2
_BURST = 2 * SECOND
_GONE = "it is gone"


class Trial:
    """One worker on new code. It gets no job, and the old workers stay until it has started."""

    worker: Worker | None = None
    error: str | None = None

    @property
    def has_passed(self) -> bool:
        return self.worker is not None and self.worker.ready


class Pool:
    def __init__(
        self,
        poller: Poller,
        keeper: KeeperClient,
        results: Results,
        settings: Settings,
        costs: Costs,
        quota: ProcessQuota,
    ) -> None:
        self._poller = poller
        self._keeper = keeper
        self._results = results
        self._settings = settings
        self._quota = quota
        self.costs = costs
        self.workers: dict[int, Worker] = {}
        self._outputs: dict[int, DescriptorOutput] = {}
        self._failures = 0  # starts that have failed in a row
        self._start_error = ""  # of the last of those
        self._trial: Trial | None = None
        self._start_after = 0
        self._burst_ends = 0
        self._watch_sent = 0
        self._cancels = Cancels(keeper, self._grace_of)
        self._exit_by: dict[int, int] = {}
        self.pinned = b""  # the app's code, where workers are spawned
        self.learn({})

    def learn(self, known: Mapping[str, TaskSpec]) -> None:
        self._known = known
        self._needs_workers = any(map(self.runs, known.values()))
        self._rules = rules_reader(known)

    def runs(self, task: TaskSpec) -> bool:
        return task.kind not in WITHOUT_CODE

    def _grace_of(self, claim: Claim) -> float:
        return self._rules(claim.task, claim.options).grace

    @property
    def busy(self) -> bool:
        return any(worker.busy for worker in self.workers.values())

    @property
    def is_starting(self) -> bool:
        return bool(self.workers) and not any(worker.ready for worker in self.workers.values())

    @property
    def is_full(self) -> bool:
        """Whether the last plan had no room for a queued job."""
        return self._plan.pool_room <= 0 and self._plan.shortage.queued > 0

    def held(self) -> list[Claim]:
        return [claim for worker in self.workers.values() for claim in worker.held()]

    def running_in(self, serial: int) -> list[Claim]:
        return self.workers[serial].running() if serial in self.workers else []

    def new_plan(self) -> DispatchPlan:
        """A fresh plan, which `dispatch` and `grow` then act on."""
        self._plan = DispatchPlan(
            self.workers.values(), self._known, self._rules, self.costs, self._settings
        )
        return self._plan

    def dispatch(self) -> list[Claim]:
        started: list[Claim] = []
        for assignment in self._plan.assignments:
            if not assignment.claims:
                continue
            worker = assignment.worker
            worker.is_reserved, worker.exclusive = assignment.is_reserved, not assignment.is_shared
            if assignment.is_async:
                worker.give_async(assignment.claims)
                started += assignment.claims
            else:
                if not worker.slices:
                    worker.starts.logged = assignment.claims[0]
                    started.append(assignment.claims[0])
                worker.give(assignment.claims, assignment.cost, assignment.is_shared)
            if ticks() - self._watch_sent > SECOND:
                self._watch_sent = ticks()
                self._keeper.send(m.Watch())
        return started

    def grow(self) -> None:
        """One worker is kept warm. For jobs that found none, their number doubles each round."""
        workers = [worker for worker in self.workers.values() if worker.leaving is None]
        reserved = [worker for worker in workers if worker.is_reserved]
        shortage, pool_room = self._plan.shortage, self._plan.pool_room
        wanted = min(shortage.reserved_slow, 32)
        if shortage.reserved_quick and sum(worker.quick for worker in reserved) < usable_cores():
            wanted += max(1, sum(worker.busy and not worker.quick for worker in reserved))
        busy = self._settings.workers - pool_room
        room = min(pool_room, self._room_during_burst(busy))
        if shortage.queued and room > 0:
            wanted += min(room, max(1, busy))
        if not workers:
            wanted = max(wanted, 1)
        # One that died at its start counts until the keeper's word of it has set the back-off.
        wanted -= sum(not w.ready and w.leaving in (None, _GONE) for w in self.workers.values())
        if self._needs_workers and ticks() >= self._start_after:
            for _ in range(min(1 if self._failures else wanted, wanted, self._quota.room)):
                self._start_worker()

    def _room_during_burst(self, busy: int) -> int:
        """A few event loops work off thousands of jobs a second, and each holds hundreds of threads
        or tasks in memory. So more are started only for a backlog that lasts.
        """
        loops = sum(
            worker.usable and bool(worker.tasks) and not (worker.exclusive or worker.is_reserved)
            for worker in self.workers.values()
        )
        now, room = ticks(), _LOOPS_A_CORE * usable_cores() - loops
        if room > 0 or loops < busy:
            self._burst_ends = now + _BURST
        return room if 0 < loops == busy and now < self._burst_ends else self._settings.workers

    def _start_worker(self) -> None:
        try:
            worker = self._launch(self.pinned, on_trial=False)
        except OSError as error:
            self._start_failed(str(error.strerror))
        else:
            self.workers[worker.serial] = worker

    def _launch(self, pinned: bytes, *, on_trial: bool) -> Worker:
        with contextlib.ExitStack() as undo:
            ours, theirs = channel_pair()
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
            undo.callback(ours.close)
            undo.callback(close_handles, [theirs])
            answers, their_answers = channel_pair()
            undo.callback(answers.close)
            undo.callback(close_handles, [their_answers])
            output, output_writer = pipe()
            undo.callback(output.close)
            undo.callback(close_handles, [output_writer])
            output_reader = output.duplicate()
            undo.callback(close_handles, [output_reader])
            reader, writer = pipe()
            undo.pop_all()
        serial = self._quota.take()
        worker = Worker(serial, ours, reader, answers, self._results, self.costs)
        self._outputs[serial] = DescriptorOutput(
            output, self._poller, self._results, worker.running_jobs
        )
        self._poller.watch(worker.channel, lambda: self._answer(worker))
        limits = m.WorkerLimits(self._settings.max_jobs, self._settings.max_memory)
        self._keeper.send(
            m.StartWorker(serial, limits, bool(pinned), on_trial),
            [theirs, writer, their_answers, output_writer, output_reader],
        )
        if pinned:
            worker.channel.send(m.Pinned(pinned))
        return worker

    def try_code(self, pinned: bytes) -> Trial:
        """Starts one worker on the code that was loaded last, unless that is under way."""
        if self._trial is None:
            self._trial = Trial()
            try:
                self._trial.worker = self._launch(pinned, on_trial=True)
            except OSError as error:
                self._trial.error = str(error.strerror)
        return self._trial

    def end_trial(self) -> None:
        """Its worker is let go with the others that are leaving."""
        if worker := self._take_trial_worker():
            worker.retire()

    def adopt(self, pinned: bytes) -> None:
        """The worker that has passed its trial stays, so that no start hook runs in vain."""
        for worker in self.workers.values():
            worker.retire()
        self._take_trial_worker()
        self.pinned, self._failures, self._start_after = pinned, 0, 0

    def _take_trial_worker(self) -> Worker | None:
        trial, self._trial = self._trial, None
        if trial and trial.worker:
            self.workers[trial.worker.serial] = trial.worker
        return trial.worker if trial else None

    @property
    def obstacle(self) -> str | None:
        """Why it has no worker that takes jobs, if that is because none can start."""
        if not self._failures or not self._needs_workers:
            return None
        has_worker = any(worker.usable for worker in self.workers.values())
        return None if has_worker else self._start_error

    def _start_failed(self, cause: str) -> None:
        wait = min(0.1 * 2 ** min(self._failures, 10), 30)
        self._failures += 1
        self._start_error = cause
        self._start_after = ticks() + int(wait * SECOND)
        journal.warn(f"a worker could not start: {cause}; trying again in {wait:g}s")

    def _answer(self, worker: Worker) -> None:
        try:
            if worker.channel.socket.recv(4096):
                was_ready = worker.ready
                worker.read()
                if worker.ready and not was_ready and worker.serial in self.workers:
                    self._failures = 0
                return
        except BlockingIOError:
            return
        except OSError:
            pass
        self._let_go(worker, _GONE, patience=SECOND // 2)  # the keeper will say how

    def _let_go(self, worker: Worker, reason: str, patience: int = TIME_TO_EXIT) -> None:
        worker.leaving = reason if worker.leaving is None else worker.leaving
        if worker.connected:
            worker.connected = False
            self._poller.forget(worker.channel)
            worker.channel.close()
            worker.answers.close()
            self._exit_by[worker.serial] = ticks() + patience

    def hear_exit(self, exited: m.Exited) -> None:
        trial = self._trial
        if worker := self.workers.pop(exited.serial, None):
            cause = self._bury(worker, exited)
            if not worker.ready and worker.leaving == _GONE:
                self._start_failed(cause)
        elif trial and trial.worker and trial.worker.serial == exited.serial:
            trial.error, trial.worker = self._bury(trial.worker, exited), None

    def _bury(self, worker: Worker, exited: m.Exited) -> str:
        """Returns why it died."""
        self._outputs.pop(worker.serial).detach()
        worker.settle_death(exited)
        self._let_go(worker, _GONE)
        worker.pipe.close()
        self._quota.give_back()
        self._exit_by.pop(worker.serial, None)
        if exited.code is None:
            return str(exited.outcome and exited.outcome.error)
        return worker.start_error or f"it {spawn.describe_exit(exited.code)}"

    def check(self, stops: Mapping[int, str]) -> None:
        now, spare = ticks(), sum(worker.usable for worker in self.workers.values()) - 1
        for worker in self.workers.values():
            worker.answers.flush()
            if worker.busy:
                worker.check()
                if worker.waits_only_for_its_exit:
                    self._end(worker)
            if worker.busy or not worker.connected:
                continue
            if worker.leaving is not None:
                if worker.leaving:
                    journal.say(f"replacing a worker: {worker.leaving}")
                self._let_go(worker, "")
            elif (
                worker.ready
                and spare > 0
                and now - worker.idle_since > self._settings.idle_timeout * SECOND
            ):
                spare -= 1
                self._let_go(worker, "")
        for serial in [serial for serial, time in self._exit_by.items() if time < now]:
            del self._exit_by[serial]
            self._keeper.send(
                m.Terminate(serial, Outcome(kinds.CRASHED, "its worker stopped answering"), 0)
            )
        if stops:
            self._cancels.press(stops, self.workers.values())

    def _end(self, worker: Worker) -> None:
        """A failed attempt has left a thread behind. The worker's stop hooks get the grace."""
        outcome = Outcome(kinds.INTERRUPTED, "interrupted: its worker was ended")
        grace = max(map(self._grace_of, worker.running()))
        self._keeper.send(m.Terminate(worker.serial, outcome, grace))

    def read_reports(self) -> None:
        for worker in self.workers.values():
            worker.read()

    def next_deadline(self) -> int | None:
        times = [worker.next_deadline() for worker in self.workers.values()]
        times.append(self._start_after if self._start_after > ticks() else None)
        return min((time for time in times if time is not None), default=None)

    def retire(self) -> None:
        """Each leaves once it has finished what it holds."""
        self.end_trial()
        for worker in self.workers.values():
            worker.retire()

    def interrupt(self, reason: str, at_once: bool, spared: Set[int]) -> None:
        outcome = Outcome(kinds.INTERRUPTED, reason)
        running = {
            serial: worker.held()
            for serial, worker in self.workers.items()
            if (worker.busy or at_once) and spared.isdisjoint(claim.id for claim in worker.held())
        }
        for serial, claims in running.items():
            grace = max(map(self._grace_of, claims), default=0)
            self._keeper.send(m.Terminate(serial, outcome, 0 if at_once else grace))

    def abandon(self) -> list[Claim]:
        """The keeper is gone, and all its children have been killed."""
        self.end_trial()
        for worker in self.workers.values():
            self._outputs.pop(worker.serial).detach()
            worker.read()
            self._let_go(worker, "")
            worker.pipe.close()
        running: list[Claim] = []
        for worker in self.workers.values():
            running += worker.running()
            self._results.returned([] if worker.tasks else worker.held()[1:])
        self.workers, self._exit_by = {}, {}
        return running
