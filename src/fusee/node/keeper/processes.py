"""A command's process as its keeper sees it. An ordinary one runs one job, and exits."""

import os
from collections.abc import Callable
from typing import NamedTuple

from fusee.model.commands import scanner
from fusee.model.commands.scanner import ReplyLine, Scanner
from fusee.model.declarations.tasks import job_rules
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.deadlines import deadline
from fusee.model.jobs.outcome import Beat, Claim, Outcome
from fusee.model.nodes.messages import CommandNews, Exited, Notice, StartCommand
from fusee.node.keeper.attempts import CommandAttempt
from fusee.node.keeper.children import Child, Children
from fusee.system.ipc.pipes import InputPipe
from fusee.system.processes import ledger


class Surroundings(NamedTuple):
    """What the keeper gives each of its commands' processes."""

    children: Children
    notify: Callable[[Notice], None]
    read_output: Callable[["CommandProcess"], None]  # passes on all that it has printed by now


class CommandProcess:
    input: InputPipe | None = None  # An ordinary command reads a file.

    def __init__(self, child: Child, order: StartCommand, keeper: Surroundings) -> None:
        self.child = child
        self.heartbeat_token = os.urandom(12).hex()
        self.reply_token = scanner.new_token()
        self.attempt: CommandAttempt | None = None
        self._order = order
        self._keeper = keeper
        self._scanner = Scanner(self.reply_token)
        self._rules = job_rules(order.options, order.claim.options)
        self._began = 0.0  # on the job clock
        self._output_told = 0  # bytes that the supervisor has heard of
        self._beat_told: Beat | None = None
        self._exit_outcome: Outcome | None = None

    def start(self) -> None:
        """The process has been launched."""
        self._begin(self._order.claim)

    def _begin(self, claim: Claim) -> None:
        self.attempt = CommandAttempt(claim, self._order.options)
        self._output_told, self._beat_told = 0, None
        self.child.slot[ledger.JOB] = claim.id
        self.child.grace = self._rules.grace
        if self._rules.timeout or self._rules.stall:
            self._began = self._clock()
            self._set_deadline(self._began)

    def _clock(self) -> float:
        return ledger.job_clock(self._keeper.children.ledger.keeper)

    def _set_deadline(self, last_beat: float) -> None:
        if found := deadline(self._rules, self._began, last_beat):
            ledger.set_deadline(self.child.slot, *found, self._rules.grace)

    def printed(self, data: bytes) -> bool:
        """True if that has only taken it on to the next job of its slice."""
        self._take(self._scanner.feed(data))
        return False

    def printed_aside(self, data: bytes) -> None:
        """A poll's standard error comes apart from its rows."""
        if self.attempt:
            self.attempt.add_output(data)

    def _take(self, pieces: list[bytes | ReplyLine]) -> None:
        for piece in pieces:
            self._give_to_attempt(piece)

    def _give_to_attempt(self, piece: bytes | ReplyLine) -> None:
        attempt = self.attempt
        assert attempt is not None
        beat = attempt.beat
        attempt.take(piece)
        if attempt.beat is not beat:
            self._set_deadline(self._clock())

    def heard(self, note: str | None, done: float | None, total: float | None) -> None:
        """`fusee heartbeat` was called."""
        if self.attempt:
            self.attempt.add_beat(note, done, total)
            self._set_deadline(self._clock())

    def news(self) -> CommandNews | None:
        """What the job in hand has printed or said of itself since the last call."""
        if (attempt := self.attempt) is None:
            return None
        chunks = attempt.output.since(self._output_told) if attempt.output else []
        if not chunks and attempt.beat is self._beat_told:
            return None
        self._output_told, self._beat_told = (
            attempt.output.size if attempt.output else 0,
            attempt.beat,
        )
        return CommandNews(self.child.serial, attempt.claim.id, chunks, attempt.beat)

    def note_exit(self, code: int) -> None:
        """If the attempt has failed, what the process has left running must end too."""
        self._keeper.read_output(self)
        self._take(self._scanner.finish())
        if self.attempt:
            self._exit_outcome = self.attempt.outcome_of_exit(code)
            if self._exit_outcome.kind not in (kinds.DONE, kinds.AGAIN, kinds.SNOOZED):
                self._keeper.children.end_leftovers(self.child)

    def report_end(self, exited: Exited) -> None:
        """All of its processes that had to end are dead."""
        if self.attempt:
            self.attempt.end_output()
        if news := self.news():
            self._keeper.notify(news)
        exited.outcome = exited.outcome or self._exit_outcome
        self._keeper.notify(exited)
