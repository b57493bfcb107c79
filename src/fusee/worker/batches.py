"""One call of a batch's function: the list that it gets, and an outcome for each job."""

from collections.abc import Callable
from typing import Any

from msgspec import structs

from fusee.errors import ArgumentError
from fusee.model.calls.signature import Signature
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Claim, Outcome
from fusee.worker.failures import unfit


class BatchCall:
    def __init__(self, leader: Claim, signature: Signature, hide: Callable[[str], str]) -> None:
        self._jobs = leader.with_followers()
        self._outcomes: dict[int, Outcome] = {}  # An item that does not fit is left out alone.
        self.called: list[Claim] = []
        self.items: list[Any] = []  # These are in the order in which they were enqueued.
        for job in sorted(self._jobs, key=lambda job: job.id) if leader.followers else self._jobs:
            try:
                args, kwargs = signature.decode(job.args or "{}")
            except ArgumentError as error:
                self._outcomes[job.id] = structs.replace(unfit(error), error=hide(str(error)))
            else:
                self.items.append(args[0] if args else kwargs["item"])
                self.called.append(job)

    @property
    def count(self) -> int:
        """The function may have changed its list."""
        return len(self.called)

    def all_end_in(self, outcome: Outcome) -> Outcome:
        # A schedule's run needs a report of its own, which a plain success does not get.
        has_runs = len(self._jobs) > 1 and any(job.schedule for job in self._jobs)
        if not self._outcomes and not has_runs:
            return outcome
        return structs.replace(self.each_ends_in([outcome] * self.count), kind=outcome.kind)

    def each_ends_in(self, outcomes: list[Outcome]) -> Outcome:
        ids = [job.id for job in self.called]
        by_job = self._outcomes | dict(zip(ids, outcomes, strict=True))
        return Outcome(kinds.DONE, items=[by_job[job.id] for job in self._jobs])

    def wrong_return(self, value: object) -> Outcome:
        """Its work may well be done, so running it again could be worse."""
        got = f"{len(value)} results" if isinstance(value, list | tuple) else type(value).__name__
        return Outcome(
            kinds.ABORTED,
            f"{self._jobs[0].task} was given {self.count} items and returned {got}; a batch "
            "returns None, or a list with a result or an exception for each item",
        )
