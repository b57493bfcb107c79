"""The supervisor's view of one worker: what it was given, and what it has reported."""

import socket
from collections import deque
from typing import NamedTuple

import msgspec

from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Claim, Outcome, Streak, fits_a_streak
from fusee.model.jobs.settle import blame
from fusee.model.nodes import messages as m
from fusee.node import journal
from fusee.node.dispatch.costs import QUICK, SLOW, Costs, slice_deadline
from fusee.node.dispatch.requests import Pending
from fusee.node.dispatch.results import Results
from fusee.system.clock import ticks
from fusee.system.ipc.channel import Channel
from fusee.system.ipc.pipes import PipeReader
from fusee.system.processes import spawn

_SEND_AGAIN = 10_000
_TAKE_WITHIN = 1_000_000  # an event loop that has not got round to a job by then is blocked
_HANDED_BACK_WITHIN = 250_000  # after its slice's deadline, even on a busy machine
_News = m.Printed | m.Heartbeat | m.Lingering
_decode = msgspec.json.Decoder(m.Report).decode_lines


class Cancel(NamedTuple):
    job: int
    message: str


class _Slice:
    __slots__ = ("claims", "cost", "deadline", "done", "overdue", "shared")

    def __init__(self, claims: list[Claim], cost: float, deadline: int, shared: bool) -> None:
        self.claims = claims
        self.done = 0  # how many are reported
        self.cost = cost
        self.deadline = deadline
        self.shared = shared  # other jobs may wait behind it
        self.overdue = False


class Worker:
    def __init__(
        self,
        serial: int,
        sock: socket.socket,
        pipe: PipeReader,
        answers: socket.socket,
        results: Results,
        costs: Costs,
    ) -> None:
        self.serial = serial
        self.channel = Channel[None](sock, None)  # it answers only by ringing
        self.pipe = pipe
        self.answers = Channel[None](answers, None)  # to its jobs' requests
        self._results = results
        self._costs = costs
        self._partial = b""
        self._clock = 0  # when its current job began
        self._held_up = 0  # how long that job has waited for answers, beyond what they count as
        self.slices: deque[_Slice] = deque()
        self.starts = journal.Starts()
        self.tasks: dict[int, Claim] = {}  # async and threaded jobs
        self._untaken: dict[int, int] = {}  # the deadlines of those that have not begun, in order
        self._taken_back: set[int] = set()  # the worker has yet to say that it has skipped these
        self._at_exit: dict[int, Outcome] = {}  # for the jobs that end only when the worker does
        self.cancelling: Cancel | None = None  # the keeper may be about to send it TERM
        self.ready = False
        self.start_error: str | None = None
        self.leaving: str | None = None
        self.connected = True
        self.is_reserved = False  # its jobs come from schedules, and do not count against the pool
        self.exclusive = False  # its async job shares the worker with no other
        self.idle_since = ticks()

    @property
    def busy(self) -> bool:
        return bool(self.slices or self.tasks or self._taken_back)

    @property
    def usable(self) -> bool:
        return self.ready and self.leaving is None and not (self.cancelling or self._taken_back)

    @property
    def size_of_tasks(self) -> int:
        return sum([claim.size for claim in self.tasks.values()])

    @property
    def waits_only_for_its_exit(self) -> bool:
        running = self.running() if self._at_exit else None
        return bool(running and all(claim.id in self._at_exit for claim in running))

    @property
    def quick(self) -> bool:
        """It will be free within milliseconds."""
        return bool(self.slices) and all(
            part.shared and part.cost <= QUICK and not part.overdue for part in self.slices
        )

    def retire(self) -> None:
        """It gets no more jobs, and is let go once it has finished those that it holds."""
        self.leaving = self.leaving or ""

    def current(self) -> Claim | None:
        """The only synchronous job that can be running."""
        return next(
            (part.claims[part.done] for part in self.slices if part.done < len(part.claims)), None
        )

    def held(self) -> list[Claim]:
        return [
            *self.tasks.values(),
            *(claim for part in self.slices for claim in part.claims[part.done :]),
        ]

    def running(self) -> list[Claim]:
        """Those of its jobs that may have begun."""
        return self.held() if self.tasks else self.held()[:1]

    def running_jobs(self) -> list[Claim]:
        """As of now, since it reads the reports first."""
        self.read()
        if not self.tasks:
            return [claim] if (claim := self.current()) else []
        return [claim for job, claim in self.tasks.items() if job not in self._untaken]

    def give(self, claims: list[Claim], cost: float, shared: bool) -> None:
        ahead = sum(earlier.cost for earlier in self.slices)
        deadline = slice_deadline(ahead, cost)
        self.channel.send(m.Slice(claims, deadline, not self.slices))
        self.slices.append(_Slice(claims, cost, deadline, shared))

    def give_async(self, claims: list[Claim]) -> None:
        deadline = ticks() + _TAKE_WITHIN
        self.channel.send(m.AsyncJobs(claims, deadline))
        self._untaken.update((claim.id, deadline) for claim in claims)
        self.tasks.update((claim.id, claim) for claim in claims)

    def next_deadline(self) -> int | None:
        """When a job may have to be taken back. A slow one that runs alone never is."""
        if self.answers.unsent:  # nothing tells us when that socket has room again
            return ticks() + _SEND_AGAIN
        if self._untaken:
            return next(iter(self._untaken.values()))
        lone = len(self.slices) == 1 and len(self.slices[0].claims) == 1
        watched = (
            part for part in self.slices if not (part.overdue or (lone and part.cost > QUICK))
        )
        return next((part.deadline for part in watched), None)

    def check(self) -> None:
        """Reads the reports, and takes back the jobs that wait behind a slow one."""
        now = ticks()  # before the reports; the worker reads its clock after writing one
        self.read()
        if self._untaken:
            self._take_back([job for job, deadline in self._untaken.items() if now > deadline])
        running = self.current()
        self._log_start(now)
        for late in [part for part in self.slices if not part.overdue and now > part.deadline]:
            late.overdue = True
            waiting = late.claims[late.done :]
            kept = 1 if waiting and waiting[0] is running else 0
            self._results.returned(waiting[kept:])
            late.claims = late.claims[: late.done + kept]
            if kept and running and running.task not in self._costs.of:
                self._costs.note(running.task, SLOW)

    def _log_start(self, now: int) -> None:
        """No report says that a slice's next job has begun, but one that has not comes back."""
        part = next((part for part in self.slices if part.done < len(part.claims)), None)
        if part and now > part.deadline + _HANDED_BACK_WITHIN:
            self.starts.note_running(part.claims[part.done])

    def _take_back(self, untaken: list[int]) -> None:
        for job in untaken:
            del self._untaken[job]
        self._taken_back.update(untaken)
        self._results.returned([self.tasks.pop(job) for job in untaken])

    def read(self) -> None:
        if not (data := self.pipe.read()):
            return
        whole, _, self._partial = (self._partial + data).rpartition(b"\n")
        streak, side_by_side = Streak(self._clock), Streak(0)
        for report in _decode(whole):
            if type(report) is int:
                streak.times.append(report)
            elif type(report) is m.Returned:
                streak.results[self._unreported(streak).id] = report.result
                streak.times.append(report.finished)
            elif type(report) is m.Taken:
                self._untaken.pop(report.job, None)
            elif type(report) is m.Ended and self._is_plain_async_success(report):
                claim, result = self.tasks.pop(report.job), report.outcome.result
                side_by_side.add_side_by_side(claim, report.started, report.finished, result)
                self.idle_since = report.finished
            elif isinstance(report, _News):
                self._note_news(report, streak)
            else:
                self._close(streak)
                self._note(report)
                streak = Streak(self._clock)
        self._close(streak)
        if side_by_side.claims:
            self._results.streak(side_by_side)

    def _is_plain_async_success(self, ended: m.Ended) -> bool:
        claim = self.tasks.get(ended.job)
        if claim is None or claim.followers or self._at_exit:
            return False
        return fits_a_streak(claim, ended.outcome)

    def _unreported(self, streak: Streak) -> Claim:
        first = self.slices[0]
        return first.claims[first.done + len(streak.times) - 1]

    def _close(self, streak: Streak) -> None:
        if len(streak.times) > 1:
            first = self.slices[0]
            streak.claims = first.claims[first.done : first.done + len(streak.times) - 1]
            first.done += len(streak.claims)
            self.starts.note_ended(streak.claims)
            self._clock = streak.times[-1]
            began = streak.times[0] + self._take_held_up()  # A request begins a new streak.
            self._costs.note_streak(streak.claims, [began, *streak.times[1:]])
            self._results.streak(streak)

    def _note_answer(self, waited: int) -> None:
        if self.slices:
            self._held_up += max(0, waited - int(self._costs.request))

    def _take_held_up(self) -> int:
        held_up, self._held_up = self._held_up, 0
        return held_up

    def _note_news(self, report: _News, streak: Streak) -> None:
        try:
            claim = self.tasks.get(report.job) or self._unreported(streak)
        except IndexError:
            return
        if claim.id != report.job:  # from a thread that has outlived its job
            return
        if isinstance(report, m.Printed):
            self._results.printed(claim, report.data)
        elif isinstance(report, m.Heartbeat):
            self._results.beat(claim, report.beat)
        else:
            self._results.lingering(claim, report.left)

    def _note(self, report: m.Report) -> None:
        results = self._results
        match report:
            case m.Ended(job, started, finished, outcome):
                if job in self._taken_back:
                    self._taken_back.remove(job)
                    return
                self._untaken.pop(job, None)
                self._at_exit.pop(job, None)
                if (claim := self.tasks.pop(job, None)) is None:
                    first = self.slices[0]
                    claim, self._clock = first.claims[first.done], finished
                    first.done += 1
                    if outcome.kind not in kinds.NOT_STARTED:
                        self.starts.note_ended([claim])
                    self._costs.note(claim.task, finished - started - self._take_held_up())
                    if outcome.kind == kinds.CANCELLED and self.cancelling:  # it has a reprieve
                        outcome.error, self.cancelling = self.cancelling.message, None
                results.ended(claim, outcome, started, finished)
                self.idle_since = finished
            case m.EndsWithWorker(job, outcome):
                self._at_exit[job] = outcome
            case m.Began(at):
                self._clock = at
            case m.SliceOver():
                over = self.slices.popleft()
                unstarted = over.claims[over.done :]
                if unstarted or not self.slices:  # Else it has work, and a turn is not urgent.
                    results.returned(unstarted)
                self.idle_since = self._clock
                if self.cancelling:  # the job has ended by itself, and TERM may hit the next one
                    self.retire()
            case m.EditSchedule():
                results.batch.edits.append(report)
            case m.HeldUp():
                results.batch.holdups.append(report)
            case m.JobRequest():
                results.requests.add(Pending(report, self.answers, self._note_answer))
            case m.StartFailed():
                self.start_error = report.error
            case m.Ready():
                self.ready, self.idle_since = True, ticks()
            case m.Leaving(reason):
                self.leaving = reason

    def settle_death(self, exited: m.Exited) -> None:
        """Charges the one job that is to blame. Its neighbours run again for free."""
        self.read()
        self._take_back(list(self._untaken))
        held = self.held()
        running = [claim for claim in held if self.tasks or claim.id == exited.job]
        self._results.returned(
            [claim for claim in held if not self.tasks and claim.id != exited.job]
        )
        if not self.tasks:
            self.starts.note_ended(running)
        death = "died" if exited.code is None else spawn.describe_exit(exited.code)
        cause = exited.outcome or Outcome(kinds.CRASHED, f"its worker {death}")
        culprit = exited.culprit if exited.outcome else exited.job
        if cause.kind == kinds.INTERRUPTED and culprit in self.tasks:
            self._costs.note_blocked_loop(self.tasks[culprit].task)
        if cause.kind in (kinds.INTERRUPTED, kinds.LOST) or (len(running) == 1 and not culprit):
            outcomes = [cause] * len(running)
        elif culprit:
            bystander = Outcome(
                kinds.INTERRUPTED, f"interrupted: its worker was ended over job {culprit}"
            )
            outcomes = [cause if claim.id == culprit else bystander for claim in running]
        else:
            outcomes = blame(running, cause.error or "")
        for claim, outcome in zip(running, outcomes, strict=True):
            self._results.ended(claim, self._at_exit.get(claim.id, outcome), None, exited.finished)
        self.slices.clear()
        self.tasks.clear()
