"""One attempt of a command: what it has printed and replied, and the outcome that follows."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from fusee.model import limits
from fusee.model import options as opts
from fusee.model.calls import masks
from fusee.model.commands import replies
from fusee.model.commands.poll_rows import PollRows
from fusee.model.commands.replies import BadReply, Reply
from fusee.model.commands.scanner import ReplyLine
from fusee.model.declarations.tasks import job_options
from fusee.model.environment import of_commands, secrets
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Beat, Claim, FurtherJob, Outcome
from fusee.model.jobs.output import Output
from fusee.model.text.cleaning import storable
from fusee.node.keeper import commands
from fusee.system.clock import ticks
from fusee.timing.moments import SECOND

REPLIED_TWICE = "it replied again after the reply that ended its job"


class CommandAttempt:
    # Most attempts change none of these, and a resident process makes thousands a second.
    output: Output | None = None
    beat: Beat | None = None
    replied: Outcome | None = None  # what its last reply said, or why a reply was refused
    is_out_of_step = False  # it has sent a reply that cannot be followed
    names_its_job = False  # its last reply had the job's id
    must_name_its_job = False  # a reply without an id may be a late one for the job before
    _is_idle = False
    _further: list[FurtherJob] | None = None
    _further_size = 0
    _poll: PollRows | None = None
    _mask: secrets.StreamMask | None = None

    def __init__(self, claim: Claim, options: Mapping[str, Any]) -> None:
        self.claim = claim
        self._options = options
        if "poll" in options:
            self._poll = PollRows(opts.listed(options.get("poll_key")), self.add_output)

    @cached_property
    def _secrets(self) -> list[str]:
        in_arguments = masks.mask_of(None, self.claim.options).values(self.claim.args or "")
        return [*self._options.get(of_commands.SECRETS, ()), *in_arguments]

    def add_output(self, data: bytes) -> None:
        if self.output is None:
            self.output = Output(for_mail=self.claim.is_mailed)
            self._mask = secrets.StreamMask(self._secrets) if self._secrets else None
        self.output.add(self._mask.feed(data) if self._mask else data)

    def end_output(self) -> None:
        """What looked like the start of a secret has turned out to be none."""
        if self.output and self._mask:
            self.output.add(self._mask.finish())

    def kept_output(self) -> bytes:
        self.end_output()
        return self.output.kept() if self.output else b""

    def _without_secrets(self, text: str) -> str:
        return secrets.hide(text, self._secrets)

    def add_beat(self, note: str | None, done: float | None, total: float | None) -> None:
        last = self.beat or Beat(0)
        note = last.note if note is None else storable(self._without_secrets(note), limits.NOTE)
        done, total = (last.done, last.total) if done is None else (done, total)
        self.beat = Beat(ticks(), note, done, total)

    def take(self, piece: bytes | ReplyLine) -> None:
        """Takes the next piece of its standard output."""
        if isinstance(piece, bytes):
            (self._poll.feed if self._poll else self.add_output)(piece)
        elif not self.is_out_of_step:
            try:
                self._follow(replies.parse(piece.text))
            except BadReply as error:
                self.is_out_of_step, self.replied = True, commands.broke_protocol(str(error))

    def _follow(self, reply: Reply) -> None:
        if reply.id is not None and reply.id != self.claim.id:
            raise BadReply(f"it replied for job {reply.id} while it had job {self.claim.id}")
        outcome, self.names_its_job = reply.outcome(), reply.id is not None
        if self.must_name_its_job and outcome and reply.id is None:
            raise BadReply("it ended a job without an id, and an earlier one with; always send it")
        if reply.is_heartbeat:
            self.add_beat(reply.note, *(reply.progress or (None, None)))
        if reply.enqueue and (job := reply.further_job()):
            self._add_further(job)
        if outcome:
            if self.replied:
                raise BadReply(REPLIED_TWICE)
            self.replied, self._is_idle = outcome, bool(reply.idle)

    def _add_further(self, job: FurtherJob) -> None:
        further = self._further = self._further or []
        further.append(job)
        self._further_size += len(job.args) + len(job.options)
        if len(further) > limits.FURTHER_JOBS or self._further_size > limits.FURTHER_SIZE:
            raise BadReply(
                f"one job may enqueue {limits.FURTHER_JOBS:,} others with {limits.FURTHER_SIZE:,} "
                "bytes of arguments and options; enqueue a job that goes on with the rest"
            )

    def outcome_of_reply(self) -> Outcome:
        """For a resident process, which has replied and goes on living."""
        assert self.replied is not None
        self.end_output()
        return self._completed(self.replied)

    def outcome_of_exit(self, code: int) -> Outcome:
        """A reply cannot make a success of an exit code other than 0."""
        replied, is_resident = self.replied, self._options.get("resident")
        if replied and is_resident:
            return self.outcome_of_reply()
        if self._poll:
            self._poll.end_line()
        output = self.kept_output()
        outcome = commands.outcome_of(code, self._options, output)
        if is_resident and code == 0:
            outcome = commands.no_reply(output)
        elif replied and (code == 0 or (replied.kind in kinds.FAILURES and not outcome.halt)):
            outcome, replied.exit_code = replied, code
        if self._poll and outcome.kind == kinds.DONE:
            if self._poll.fault:  # It fails the poll, but the other rows still become jobs.
                outcome = Outcome(kinds.FAILED, self._poll.fault, exit_code=code)
            outcome.poll_rows, self._is_idle = self._poll.rows, True
        return self._completed(outcome)

    def _completed(self, outcome: Outcome) -> Outcome:
        if values := self._options.get(of_commands.SECRETS):
            outcome.result = outcome.result and masks.with_masked_copy(outcome.result, values)
            payloads = [job.args for job in self._further or ()]
            payloads += [row.args for row in outcome.poll_rows or ()]
            outcome.secret = masks.secret_option_for(payloads, values) or None
        if outcome.kind != kinds.DONE:
            outcome.error = outcome.error and self._without_secrets(outcome.error)
            return outcome
        outcome.further = self._further
        idle = job_options({}, self.claim.options).get("idle") if self.claim.schedule else None
        if idle is not None:  # It is a loop's job, which goes on.
            outcome.kind, outcome.delay = kinds.AGAIN, int(idle * SECOND) if self._is_idle else 0
            outcome.result = outcome.error = outcome.exit_code = None
        return outcome
