"""Gives a resident process its jobs one at a time, and reports them a slice at a time.

The keeper does for it what a Python worker does for itself. Since the keeper alone knows which job
the process has, it also hands back the jobs that wait behind a slow one, and there is no race.

A reply need not name its job, so one reply too many could be taken for the next job's. But a reply
cannot be for a job whose line still lies in the pipe. So only the line's first byte is written
until the process has come back to read it, which shows that it has said all that it had to say.
That costs a millisecond. A process that names its jobs is spared it, and must then always do so.
"""

import contextlib
from collections import deque
from typing import NamedTuple

from fusee.model import limits
from fusee.model.commands import error_lines, replies
from fusee.model.commands.scanner import ReplyLine
from fusee.model.declarations.tasks import job_rules
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Claim, Outcome
from fusee.model.jobs.output import Output
from fusee.model.nodes.messages import Ended, Exited, ResidentSlice, Served, StartCommand
from fusee.node.keeper import commands
from fusee.node.keeper.attempts import REPLIED_TWICE, CommandAttempt
from fusee.node.keeper.children import Child
from fusee.node.keeper.processes import CommandProcess, Surroundings
from fusee.system.clock import ticks
from fusee.system.ipc.pipes import InputPipe
from fusee.system.processes import identity, ledger, spawn, tree
from fusee.system.processes.identity import Process
from fusee.timing.moments import SECOND

# Nothing wakes the keeper when a process reads, so it looks: at first often, and then less so.
_SOONEST_LOOK = 0.001
_LATEST_LOOK = 0.05
_TIME_TO_EXIT = 2 * SECOND  # after the end of its output
_MUTE = "it has closed or redirected its standard output, which carries its replies"


class _Slice(NamedTuple):
    waiting: deque[Claim]
    deadline: int


class Resident(CommandProcess):
    input: InputPipe

    def __init__(self, child: Child, order: StartCommand, keeper: Surroundings) -> None:
        super().__init__(child, order, keeper)
        self.input = InputPipe()
        self._slices: deque[_Slice] = deque()
        self._report = Served(child.serial)
        self._rules_are_for = order.claim.options
        self._unwritten = b""  # of the line of the job in hand
        self._awaits_first_byte = False
        self._last_write = 0
        self._started = 0  # when the job in hand did
        self._started_on_job_clock = 0.0
        self._names_its_jobs = False
        self._between_jobs: Output | None = None  # it goes to the next job
        self._own: list[Process] | None = None  # its processes when it read its first job
        self._pid_at_last_search = 0
        self._jobs_served = 0
        self._is_leaving = False
        self._output_ended: float | None = None  # on the job clock
        self._verdict: Outcome | None = None  # it stands once the process is dead

    def start(self) -> None:
        self._slices.append(_Slice(deque(), 0))
        self._hand_over(self._order.claim, ticks())

    # Handing jobs over.

    def give(self, order: ResidentSlice) -> None:
        self._slices.append(_Slice(deque(order.claims), order.deadline))
        if self.attempt is None:
            self._next(ticks(), however_late=True)

    def _next(self, now: int, however_late: bool = False) -> None:
        child = self.child
        may_go_on = not self._is_leaving and child.kill_at is None and not child.has_exited
        while self._slices:
            waiting, deadline = self._slices[0]
            while waiting and may_go_on and (however_late or now <= deadline):
                claim = waiting.popleft()
                if not claim.is_too_late(now):
                    self._hand_over(claim, now)
                    return
                self._report.handed_back.append(claim.id)
            self._report.handed_back += [claim.id for claim in waiting]
            self._slices.popleft()
            self._report.slices_over += 1
            self._check_memory()
            may_go_on = may_go_on and not self._is_leaving
            self._flush()

    def _hand_over(self, claim: Claim, now: int) -> None:
        if claim.options != self._rules_are_for:
            self._rules_are_for = claim.options
            self._rules = job_rules(self._order.options, claim.options)
        line = replies.job_line(claim)
        self._awaits_first_byte = not self._names_its_jobs
        written = self.input.write(line[:1] if self._awaits_first_byte else line)
        self._unwritten = line[written:]
        self._started = self._last_write = now
        self._started_on_job_clock = now - self._keeper.children.ledger.keeper[ledger.FROZEN]
        self._begin(claim)
        assert self.attempt is not None
        self.attempt.must_name_its_job = self._names_its_jobs
        if self._between_jobs:
            self.attempt.add_output(self._between_jobs.kept())
            self._between_jobs = None

    @property
    def _is_job_unread(self) -> bool:
        return bool(self._unwritten or self.input.unread())

    def check(self, now: int) -> float | None:
        """Does what is due, and returns the seconds until it must be called again."""
        if self.attempt is None:
            return None
        if self._unwritten and self.child.kill_at is None:
            self._write_on(now)
        waited = self._clock() - self._started_on_job_clock
        if waited > limits.UNREAD_SECONDS * SECOND and self._is_job_unread:
            cause = f"the command was ended after {limits.UNREAD_SECONDS} seconds"
            self._end(Outcome(kinds.FAILED, cause))
        if self._output_ended and self._clock() - self._output_ended > _TIME_TO_EXIT:
            self._end(commands.broke_protocol(_MUTE))
        is_dying = self.child.kill_at is not None
        waits = []
        for waiting, deadline in self._slices:
            if is_dying or now > deadline:
                self._report.handed_back += [claim.id for claim in waiting]
                waiting.clear()
            else:
                waits.append((deadline - now) / SECOND + _SOONEST_LOOK)
        report = self._report
        if report.handed_back or (not waits and (report.done or report.others)):
            self._flush()
        if is_dying:
            self.input.close()  # A program that finishes its job on TERM must then find the end.
        elif self._unwritten:
            quiet = (now - self._last_write) / SECOND
            waits.append(min(max(quiet / 8, _SOONEST_LOOK), _LATEST_LOOK))
        return min(waits, default=None)

    def _write_on(self, now: int) -> None:
        if self._awaits_first_byte:
            if self.input.unread():
                return
            self._keeper.read_output(self)
            if self._is_leaving:
                return
            self._awaits_first_byte = False
            self._own = self._own or self._members()
            self._started = now
        if written := self.input.write(self._unwritten):
            self._unwritten, self._last_write = self._unwritten[written:], now

    def withdraw(self, job: int) -> None:
        """Hands back a job that was cancelled while it waited."""
        for waiting, _ in self._slices:
            for claim in [claim for claim in waiting if claim.id == job]:
                waiting.remove(claim)
                self._report.handed_back.append(job)

    def dismiss(self) -> None:
        """It has no job, and the end of its input asks it to exit."""
        self._is_leaving = True
        self.input.close()

    # Taking replies.

    def printed(self, data: bytes) -> bool:
        """The keeper will take a step at the slice's deadline, soon enough for all else."""
        before = self.attempt
        super().printed(data)
        return self.attempt not in (None, before) and not self._unwritten

    def note_end_of_output(self) -> None:
        self._output_ended = self._clock()

    def _take(self, pieces: list[bytes | ReplyLine]) -> None:
        """The next job goes out only after all the pieces, since none of them can be about it."""
        has_ended_a_job = False
        for piece in pieces:
            attempt = self.attempt
            if isinstance(piece, bytes):
                if attempt:
                    attempt.add_output(piece)
                else:
                    self._between_jobs = self._between_jobs or Output()
                    self._between_jobs.add(piece)
            elif self.child.outcome or self._verdict:
                continue  # It is being ended, and that decides.
            elif attempt is None or self._is_job_unread:
                self._take_stray(piece)
            else:
                self._give_to_attempt(piece)
                if attempt.replied:
                    has_ended_a_job |= self._finish(attempt)
        if has_ended_a_job:
            self._next(self._report.times[-1] if self._report.times else ticks())

    def _take_stray(self, piece: ReplyLine) -> None:
        """A heartbeat that is early or late does no harm. Any other reply does."""
        with contextlib.suppress(replies.BadReply):
            reply = replies.parse(piece.text)
            if reply.outcome() is None and reply.enqueue is None:
                return
        cause = REPLIED_TWICE if self._jobs_served else "it replied before it had read a job"
        self._leave(cause)
        self._end(commands.broke_protocol(cause))
        self._flush()

    def _finish(self, attempt: CommandAttempt) -> bool:
        """False if the attempt cannot be reported until the process is dead."""
        outcome, claim, report = attempt.outcome_of_reply(), attempt.claim, self._report
        has_failed = outcome.kind in kinds.FAILURES
        if attempt.is_out_of_step or (has_failed and self._has_leftovers()):
            self._end(outcome)
            return False
        now = ticks()
        if (attempt.output or attempt.beat) and (news := self.news()):
            report.news.append(news)
        self.attempt = None
        self.child.slot[ledger.JOB] = self.child.slot[ledger.DEADLINE] = 0
        self._names_its_jobs = attempt.names_its_job
        self._jobs_served += 1
        if self._jobs_served == self._order.limits.jobs:
            self._leave(f"it has run {self._jobs_served:,} jobs")
        if outcome.kind != kinds.DONE or outcome.error or outcome.further or claim.schedule:
            report.others.append(Ended(claim.id, self._started, now, outcome))
            if report.done:  # A streak's jobs ran back to back.
                self._flush()
            return True
        if not report.times:
            report.times.append(self._started)
        report.times.append(now)
        report.done.append(claim.id)
        if outcome.result:
            report.results[claim.id] = outcome.result
        return True

    def _flush(self) -> None:
        self._keeper.notify(self._report)
        self._report = Served(self.child.serial)

    # Its processes.

    def _members(self) -> list[Process]:
        with contextlib.suppress(OSError):  # No descriptor is left to read the process table.
            return tree.members(self._keeper.children.trees([self.child]))[0]
        return []

    def _has_leftovers(self) -> bool:
        """Whether a process that began during the job in hand is still running."""
        last_pid = identity.last_pid()
        if last_pid and last_pid == self._pid_at_last_search:
            return False
        self._pid_at_last_search = last_pid
        since = identity.process_clock() - (ticks() - self._started) / SECOND
        own = {(process.pid, process.started) for process in self._own or ()}
        leftovers = [
            process
            for process in self._members()
            if process.started >= since - identity.START_TIME_PRECISION
            and (process.pid, process.started) not in own
        ]
        # It may exit before the next look, and some of them are known only as its children.
        self.child.seen += leftovers
        return bool(leftovers)

    def _check_memory(self) -> None:
        """A shell that started the program counts too, since nothing says which process is it."""
        if most := self._order.limits.memory:
            used = sum(identity.resident_memory(process.pid) for process in self._own or ())
            if used > most:
                self._leave(f"it holds {used >> 20:,} MB of memory")

    def _leave(self, reason: str) -> None:
        if not self._is_leaving:
            self._is_leaving, self._report.leaving = True, reason

    def _end(self, verdict: Outcome) -> None:
        children = self._keeper.children
        if not (self.child.outcome or self._exit_outcome):
            self._verdict = self._verdict or verdict
        self._leave("")
        children.terminate(self.child, verdict, self.child.grace)
        children.end_leftovers(self.child)

    def note_exit(self, code: int) -> None:
        super().note_exit(code)
        if code and self.attempt is None and not self.child.outcome:
            last_words = CommandAttempt(self._order.claim, self._order.options)  # for its masking
            last_words.add_output(self._between_jobs.kept() if self._between_jobs else b"")
            line = error_lines.pick(last_words.kept_output())
            how = f"it {spawn.describe_exit(code)} between jobs"
            self._report.leaving = f"{how}: {line}" if line else how

    def report_end(self, exited: Exited) -> None:
        self._flush()
        outcome = self._verdict or exited.outcome or self._exit_outcome
        if self.attempt and outcome and (self._unwritten or self.input.unread(is_reader_dead=True)):
            exited.is_job_unread = True
            outcome = self._outcome_of_unread(outcome)
        self.input.release()
        exited.job_started = self._started
        exited.outcome, self._exit_outcome = outcome, None
        super().report_end(exited)

    def _outcome_of_unread(self, outcome: Outcome) -> Outcome:
        """A process may leave between jobs, as when it has done its share. That fails no job."""
        if self._jobs_served or outcome.kind in (kinds.CANCELLED, kinds.INTERRUPTED):
            return Outcome(kinds.RETURNED)
        outcome.error = f"{outcome.error} (it had not read its job from standard input)"
        return outcome
