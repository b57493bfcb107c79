"""What a node has learnt from its children and not yet stored."""

from itertools import chain

from msgspec import structs

from fusee.model import limits
from fusee.model.calls import masks
from fusee.model.environment.secrets import StreamMask
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.batches import outcomes_of
from fusee.model.jobs.outcome import Attempt, Beat, Claim, Hold, Outcome, Streak
from fusee.model.jobs.output import Chunk, Output, chunks_of
from fusee.model.nodes.messages import EditSchedule, HeldUp
from fusee.model.text.cleaning import first_line, storable
from fusee.node.dispatch.requests import Pending, Requests
from fusee.system.clock import ticks

_LIVE_EVERY = 200_000  # microseconds between writes of running jobs' output and heartbeats
_DONE = Outcome(kinds.DONE)
_SHARED_HEADING = b"[written to descriptors 1 and 2, by this job or by another job of its worker]\n"


class _Live:
    __slots__ = ("beat", "claim", "hold", "mailed", "mask", "output", "shared", "stored")

    def __init__(self, claim: Claim) -> None:
        self.claim = claim
        self.output = Output()
        self.mailed = Output(for_mail=True) if claim.is_mailed else None
        if claim.earlier_output:
            self.output.extend(chunks_of(claim.earlier_output))
            if self.mailed:
                self.mailed.add(claim.earlier_output)
        self.stored = 0  # the offset up to which its output was given to a turn
        self.beat: Beat | None = None
        self.hold: Hold | None = None
        self.mask: StreamMask | None = None
        self.shared = b""  # the end of what its worker wrote while it also ran other jobs

    def kept(self) -> bytes | None:
        return self.output.kept() or None

    def add(self, data: bytes) -> None:
        self.output.add(data)
        if self.mailed:
            self.mailed.add(data)

    def news(self) -> Attempt:
        chunks = self.output.since(self.stored)
        self.stored = self.output.size
        return Attempt(self.claim, beat=self.beat, chunks=chunks, hold=self.hold)

    def complete(self, attempt: Attempt) -> Attempt:
        if self.mask:
            self.add(self.mask.finish())
        if self.shared:
            self.add(_SHARED_HEADING + self.shared)
            self.shared = b""
        attempt.beat, attempt.output = self.beat, self.kept()
        if self.mailed and self.mailed.size > limits.OUTPUT:
            attempt.mailed = self.mailed.kept()
        attempt.chunks = [] if self.stored else None
        return attempt


class Batch:
    """What one turn stores."""

    def __init__(self) -> None:
        self.attempts: list[Attempt] = []
        self.streaks: list[Streak] = []
        self.edits: list[EditSchedule] = []
        self.requests: list[Pending] = []
        self.holdups: list[HeldUp] = []  # Each is said again until it is over, so none is kept.

    def __bool__(self) -> bool:
        return bool(self.attempts or self.streaks or self.edits or self.requests or self.holdups)

    def refused(self, error: Exception) -> "Batch":
        """What is left to store once the database has refused this batch's data.

        The job has run, and what it leads to stands. Only its text, result and output are dropped.
        But an attempt whose further jobs cannot be stored has not succeeded.
        """
        cause = first_line(str(error)).encode("ascii", "backslashreplace").decode()
        bare = Batch()
        for attempt in self.attempts:
            if outcome := attempt.outcome:
                what = "The result" if outcome.kind == kinds.DONE else "Its error"
                had_text = outcome.result is not None or outcome.error is not None
                message = f"{what} could not be stored: {cause}" if had_text else None
                if outcome.further or outcome.poll_rows:
                    outcome = Outcome(kinds.FAILED, f"Its jobs could not be stored: {cause}")
                else:
                    outcome = structs.replace(outcome, result=None, error=message)
                bare.attempts.append(
                    structs.replace(attempt, outcome=outcome, beat=None, output=None, mailed=None)
                )
        return bare


class Results:
    def __init__(self) -> None:
        self.batch = Batch()
        self.requests = Requests()
        self.has_new_room = False  # since the last turn, a worker or a command has become free
        self.offset = 0  # from the node's clock to the database's
        self._live: dict[int, _Live] = {}
        self._changed: set[int] = set()
        self._written = 0

    def set_clock(self, now: int) -> None:
        """It follows only real steps, so that times within one job stay in order."""
        if abs((offset := now - ticks()) - self.offset) > 5000:
            self.offset = offset

    def _of(self, claim: Claim) -> _Live:
        self._changed.add(claim.id)
        return self._live.get(claim.id) or self._live.setdefault(claim.id, _Live(claim))

    def printed(self, claim: Claim, data: bytes) -> None:
        self._of(claim).add(data)

    def printed_unmasked(self, claim: Claim, data: bytes) -> bytes:
        """For what has not passed through the worker's Python. Returns it without its secrets."""
        live = self._of(claim)
        if live.mask is None and (secrets := masks.secrets_of(claim)):
            live.mask = StreamMask(secrets)
        if live.mask:
            data = live.mask.feed(data)
        live.add(data)
        return data

    def printed_by_any(self, claims: list[Claim], data: bytes) -> None:
        """It is kept apart, so that a neighbour's flood cannot push out a job's own output."""
        data = data[-limits.SHARED_OUTPUT :]
        for claim in claims:
            live = self._live.get(claim.id) or self._of(claim)
            live.shared = (live.shared + data)[-limits.SHARED_OUTPUT :]

    def command_printed(self, claim: Claim, chunks: list[Chunk]) -> None:
        live = self._of(claim)
        live.output.extend(chunks)
        if live.mailed:
            live.mailed.extend(chunks)

    def beat(self, claim: Claim, beat: Beat) -> None:
        self._of(claim).beat = Beat(beat.at + self.offset, beat.note, beat.done, beat.total)

    def lingering(self, claim: Claim, left: str) -> None:
        live = self._of(claim)
        since = live.hold.since if live.hold else ticks() + self.offset
        live.hold = Hold(since, storable(left, limits.NOTE))

    def ended(
        self,
        claim: Claim,
        outcome: Outcome,
        started: int | None = None,
        finished: int | None = None,
    ) -> None:
        if claim.followers or outcome.items:
            self._batch_ended(claim, outcome, started, finished or ticks())
            return
        attempt = Attempt(
            claim, outcome, started and started + self.offset, (finished or ticks()) + self.offset
        )
        if live := self._live.pop(claim.id, None):
            live.complete(attempt)
            self._changed.discard(claim.id)
        self.batch.attempts.append(attempt)
        self.has_new_room = True

    def _batch_ended(
        self, leader: Claim, outcome: Outcome, started: int | None, finished: int
    ) -> None:
        jobs, outcomes = leader.with_followers(), outcomes_of(leader, outcome)
        leader.followers = None
        done = Streak(started or finished)
        for job, own in zip(jobs, outcomes, strict=True):
            if own.kind != kinds.DONE or own.error or job.schedule:
                self.ended(job, structs.replace(own), started, finished)
                continue
            done.claims.append(job)
            done.times.append(finished)
            if own.result:
                done.results[job.id] = own.result
        if done.claims:
            self.streak(done)

    def returned(self, claims: list[Claim]) -> None:
        for claim in claims:
            for job in claim.with_followers():
                self.batch.attempts.append(Attempt(job, Outcome(kinds.RETURNED)))
        self.has_new_room = True

    def streak(self, streak: Streak) -> None:
        streak.add_followers()
        offset = self.offset
        times = streak.times = [time + offset for time in streak.times]
        if streak.own_starts:
            streak.own_starts = [time + offset for time in streak.own_starts]
            self.has_new_room = True
        for place, claim in enumerate(streak.claims) if self._live else ():
            if live := self._live.pop(claim.id, None):
                self._changed.discard(claim.id)
                span = streak.starts[place], times[place + 1]
                streak.told[claim.id] = live.complete(Attempt(claim, _DONE, *span))
        self.batch.streaks.append(streak)

    def live_due(self) -> int | None:
        return self._written + _LIVE_EVERY if self._changed else None

    def take(self) -> Batch:
        batch, self.has_new_room = self._take_reports(), False
        if self.requests:
            batch.requests = self.requests.take()
        return batch

    def _take_reports(self) -> Batch:
        batch, self.batch = self.batch, Batch()
        if self._changed and ticks() >= self._written + _LIVE_EVERY:
            batch.attempts += [self._live[job].news() for job in self._changed]
            self._changed, self._written = set(), ticks()
        return batch

    def take_singly(self) -> list[Batch]:
        """All but the requests, as a batch for each job and for each edit."""
        self._written = 0
        batch, parts = self._take_reports(), []
        for attempt in chain(batch.attempts, *(streak.attempts() for streak in batch.streaks)):
            parts.append(Batch())
            parts[-1].attempts.append(attempt)
        for edit in batch.edits:
            parts.append(Batch())
            parts[-1].edits.append(edit)
        return parts

    def put_back(self, batch: Batch) -> None:
        """After a turn that did not commit."""
        for attempt in batch.attempts:
            if live := self._live.get(attempt.claim.id):
                self._changed.add(attempt.claim.id)
                if attempt.chunks:
                    live.stored = attempt.chunks[0].start
        self.batch.attempts[:0] = [attempt for attempt in batch.attempts if attempt.outcome]
        self.batch.streaks[:0] = batch.streaks
        self.batch.edits[:0] = batch.edits
        self.requests.put_back(batch.requests)

    def discard(self) -> list[int]:
        """Forgets everything, and returns the jobs that it was about."""
        batch, self.batch = self.batch, Batch()
        self.requests.clear()
        self._live.clear()
        self._changed.clear()
        in_streaks = [claim.id for streak in batch.streaks for claim in streak.claims]
        return [attempt.claim.id for attempt in batch.attempts] + in_streaks
