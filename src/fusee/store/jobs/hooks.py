"""The points in a job's life at which a rule has a say.

Every transition calls every rule, so no path can forget one, and no rule knows another. A rule
lives for one transaction. It is given whole batches, and picks out the jobs that concern it.
At the claim and in a streak it is spared the jobs that `claims.under_rules` finds plain.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from fusee.model.calls.keys import CallKeys
from fusee.model.jobs.lanes import Lane
from fusee.model.jobs.outcome import Attempt, Claim
from fusee.model.states import EndReason
from fusee.store.todo import Todo


class Job(Protocol):
    """What a transition knows of any job that it moves. It has locked the job's row."""

    @property
    def id(self) -> int: ...
    @property
    def task(self) -> str: ...
    @property
    def queue(self) -> str | None: ...
    @property
    def options(self) -> str | None: ...
    @property
    def gate(self) -> int | None: ...
    @property
    def limit_key(self) -> int | None: ...
    @property
    def unique_key(self) -> str | None: ...
    @property
    def parent(self) -> int | None: ...


class Ending(NamedTuple):
    job: Job
    message: str
    replaced_by: int | None = None


class Admitted(NamedTuple):
    """A job whose keys have become known after its insert."""

    id: int
    keys: CallKeys
    created: int
    expires: int | None
    has_follower: bool  # its caller got a `Job` that stands for whichever job does the work


class Hooks:
    counts_calls = False  # Of a batch that starts, it is told only of the leader.

    def on_admit(self, jobs: Sequence[Admitted]) -> None:
        """The jobs have their task's defaults and their keys. A rule may end some of them."""

    def on_arrive(self, jobs: Sequence[Job]) -> None:
        """The jobs are new to the rules: they were just inserted or admitted, or got their keys."""

    def on_release(self, jobs: Sequence[Job]) -> None:
        """The jobs wait for nothing any more but their time or their gate."""

    def may_start(self, lane: Lane, claims: list[Claim]) -> list[Claim]:
        """Those that may start now. A rule moves the others out of the lane, or passes them by."""
        return claims

    def on_claim(self, claims: Sequence[Claim]) -> None:
        """The jobs are running now, as far as the database can tell."""

    def on_unclaim(self, claims: Sequence[Claim]) -> None:
        """The jobs were handed back before they had started."""

    def on_outcomes(self, attempts: Sequence[Attempt]) -> None:
        """The outcomes are about to be recorded. A rule may change them."""

    def on_stop(self, jobs: Sequence[Job]) -> None:
        """The jobs are running, and have been told to end."""

    def on_leave(self, jobs: Sequence[Job]) -> None:
        """The jobs, which may have been ready or running, now wait or have finished."""

    def on_suspend(self, attempts: Sequence[Attempt]) -> None:
        """The jobs have come to a durable wait, and have left their workers."""

    def may_end(self, endings: Sequence[Ending], reason: EndReason) -> Sequence[Ending]:
        """The jobs are not running. Returns those that end now; a rule ends the others later."""
        return endings

    def on_give_up(self, jobs: Sequence[Job], reason: EndReason) -> None:
        """The jobs have failed for good or were cancelled. `on_finish` follows."""

    def on_finish(self, ids: Sequence[int], reason: EndReason) -> None:
        """The jobs are in the history."""

    def on_revive(self, jobs: Sequence[Job]) -> None:
        """The jobs are back from the history, and ready. A rule may make some of them wait."""

    def on_dismiss(self, ids: Sequence[int]) -> list[int]:
        """A person has cancelled jobs that had failed. Returns those that still held something."""
        return []

    def on_redeclare(self, jobs: Sequence[Job]) -> None:
        """The options of these jobs' tasks have changed since they were enqueued."""

    def on_time(self) -> None:
        """A time that some rule waits for has come."""

    def on_todos(self, todos: Sequence[Todo]) -> None:
        """An earlier transaction has left this work. Each rule takes up its own kinds."""

    def flush(self) -> None:
        """Acts on what the other hooks have noted, as far as the transaction's budget goes."""

    def unflushed(self) -> list[Todo]:
        """What `flush` has not got to, for a later transaction."""
        return []
