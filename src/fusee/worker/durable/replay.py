"""One run of a durable function, from its top: what it has stored, and what it has come to.

It only keeps the books. `calls.py` asks the node, so that each rule is written once for the plain
and the async forms.
"""

import itertools
from collections.abc import Iterable, Iterator

import msgspec

from fusee.model import limits
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Outcome
from fusee.model.jobs.raises import Suspended
from fusee.model.jobs.steps import StepKind, StepStatus, StoredStep, step_key, wait_reason
from fusee.worker.durable.results import StepError

_decode_signal = msgspec.json.Decoder(tuple[str, msgspec.Raw]).decode


class Replay:
    def __init__(self) -> None:
        self.stored: dict[int, StoredStep] = {}
        self.is_loaded = False
        self.is_over = False  # The function has ended, though a thread or task of it may live on.
        self.waits: dict[int, StepKind] = {}  # These have not ended.
        self.is_suspended = False
        self._used: dict[int, object] = {}
        self._failures: dict[int, BaseException] = {}  # by the key of the wait that raised each
        self._signal_counts: dict[tuple[str, ...], Iterator[int]] = {}
        self._places = itertools.count()
        self._bytes = 0

    def load(self, steps: Iterable[StoredStep]) -> None:
        if not self.is_loaded:
            self.stored = {step.key: step for step in sorted(steps, key=lambda step: step.place)}
            last = max((step.place for step in self.stored.values()), default=-1)
            self._places = itertools.count(last + 1)
            self._bytes = sum(len(step.result or "") for step in self.stored.values())
            self.is_loaded = True

    def begin(self, kind: StepKind, name: str) -> int:
        """The step's key. Raises if the function may not go on to it."""
        self._check_running()
        key = step_key(kind, name)
        if not self._use(key):
            raise StepError(
                f"The name {name!r} is used twice in one run, and stored results are found by "
                'their names. In a loop, add what differs to the name: f"send {number}".'
            )
        return key

    def begin_signal(self, names: list[str]) -> int:
        """Waits for the same signals are told apart by their order."""
        self._check_running()
        ordered = tuple(sorted(names))
        counts = self._signal_counts.setdefault(ordered, itertools.count())
        while True:
            key = step_key(StepKind.SIGNAL, [ordered, next(counts)])
            if key not in self.stored and (earlier := self._taken_by_other_wait(names)):
                key = earlier
            if self._use(key):
                return key

    def _taken_by_other_wait(self, names: list[str]) -> int | None:
        """After a deploy has changed a wait's list of names, its signal must not be lost."""
        if len(self._used) >= len(self.stored) and self._used.keys() >= self.stored.keys():
            return None
        for step in self.stored.values():
            is_free = step.kind == StepKind.SIGNAL and step.key not in self._used
            if is_free and step.result and _decode_signal(step.result)[0] in names:
                return step.key
        return None

    def _use(self, key: int) -> bool:
        token = object()  # A job's threads may take steps side by side.
        return self._used.setdefault(key, token) is token

    def _check_running(self) -> None:
        if self.is_suspended:  # The function has swallowed that, or this is another task.
            raise Suspended
        if self.is_over:
            raise StepError("This job has ended, so a thread or task of it can take no more steps.")

    def give_up(self, key: int) -> None:
        """The step has raised or was cancelled, so the function may call it again."""
        del self._used[key]
        self.waits.pop(key, None)

    def replayed(self, key: int) -> StoredStep | None:
        step = self.stored.get(key)
        return step if step and step.is_replayed else None

    def check_room(self, key: int, name: str) -> int:
        """Returns a place in the job's list of steps."""
        if key not in self.stored and len(self.stored) >= limits.STEPS:
            raise _too_much(name, f"{limits.STEPS:,} steps")
        if self._bytes >= limits.STEP_BYTES:
            raise _too_much(name, f"{limits.STEP_BYTES:,} bytes of results")
        return next(self._places)

    def keep(self, step: StoredStep) -> StoredStep:
        self.stored[step.key] = step
        self._bytes += len(step.result or "")
        if step.status == StepStatus.WAITING:
            self.waits[step.key] = StepKind(step.kind)
        return step

    def suspend(self) -> Suspended:
        self.is_suspended = True
        return Suspended()

    def is_leaving_for_wait(self, error: BaseException | None) -> bool:
        return any(isinstance(one, Suspended) for one in _leaves(error))

    def failure(self, key: int, error: Exception) -> Exception:
        self._failures[key] = error
        return error

    def failed_step(self, error: BaseException) -> int | None:
        """The wait whose own failure this is, or has directly led to."""
        causes = [*_leaves(error), *_leaves(error.__cause__)]
        return next((key for key, own in self._failures.items() if own in causes), None)

    def end(self, error: BaseException | None) -> Outcome | None:
        """The outcome, if the function has come to a wait, even if it has swallowed that."""
        self.is_over = True
        if not (self.is_suspended and all(isinstance(one, Suspended) for one in _leaves(error))):
            return None
        reason = wait_reason(set(self.waits.values()))
        return Outcome(kinds.WAITING, wait_reason=reason, waits=list(self.waits))


def _leaves(error: BaseException | None) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    elif error is not None:
        yield error


def _too_much(name: str, what: str) -> StepError:
    return StepError(
        f"The step {name!r} was not started, since this job has stored {what}, which is the limit. "
        "Hand the rest of the work to a new job, or to children with job.run."
    )
