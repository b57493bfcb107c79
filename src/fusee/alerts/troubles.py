"""Reads a transaction for what has gone wrong, and for what has worked."""

from collections.abc import Iterator
from typing import NamedTuple

from fusee.alerts import couriers
from fusee.alerts.routes import Routes
from fusee.model import outcome as kinds
from fusee.model import states
from fusee.model.settle import Settled
from fusee.model.text import storable
from fusee.store.jobs.change import Change
from fusee.store.schedules import schedule_rows
from fusee.timing.moments import SECOND

NODE_DIED, OVERDUE = "node died", "overdue"
_SAME_CAUSE = 60 * SECOND  # deaths on one host this close together are one incident
_DETAIL = 1500  # characters: chat services refuse much more


class Trouble(NamedTuple):
    kind: str
    subject: str
    title: str
    message: str
    job: int | None = None
    since: int = 0  # an incident that is older than this is about something else


def troubles(change: Change, routes: Routes) -> Iterator[Trouble]:
    """Where one run gives several, the one that says most comes first."""
    deliveries = set()
    for settled in change.settled:
        if (claim := settled.attempt.claim).queue == couriers.QUEUE:
            deliveries.add(claim.id)  # an alert about an alert would never end
        elif routes.targets(claim.task):
            yield from _of_attempt(change, settled)
    for task, (job, error) in change.failures.items():
        if job not in deliveries and not couriers.is_courier(task) and routes.targets(task):
            yield Trouble("failed", task, f"{task} has failed", _about(job, error), job)
    for death in change.deaths if routes.everyone else ():
        title, since = f"a node on {death.host} has died", change.now - _SAME_CAUSE
        yield Trouble(NODE_DIED, death.host, title, death.message, None, since)


def _of_attempt(change: Change, settled: Settled) -> Iterator[Trouble]:
    claim, after = settled.attempt.claim, settled.after
    name, job = claim.task, claim.id
    ended_badly = claim.schedule is not None and after.state == states.FAILED
    row = schedule_rows.find(change.db, change.app, name) if ended_badly else None
    if row and row.halted:
        message = f"It runs no more until it is switched on.\n\n{_about(job, after.error)}"
        yield Trouble("halted", name, f"{name} has halted", message, job, row.changed)
    if settled.outcome.kind == kinds.STALLED:
        yield Trouble("stalled", name, f"{name} has stalled", _about(job, after.error), job)
    if row and row.failures >= row.plan.options.get("alert_after", 1):
        title = f"{name} has failed" + f" {row.failures} times in a row" * (row.failures > 1)
        yield Trouble("failing", name, title, _about(job, after.error), job, row.created)


def _about(job: int, error: str | None) -> str:
    return f"Job {job}: {storable(error or '', _DETAIL).rstrip()}\n\nSee `fusee show {job}`."


def succeeded(settled: Settled) -> bool:
    kind = settled.outcome.kind
    return kind == kinds.AGAIN or (kind == kinds.DONE and settled.after.state == states.DONE)


def successes(change: Change) -> set[str]:
    """The tasks that have had a success here, and no failure."""
    done = {name for name, tally in change.tallies.by_task.items() if tally.done}
    done -= {s.attempt.claim.task for s in change.settled if s.outcome.kind == kinds.SKIPPED}
    done |= {s.attempt.claim.task for s in change.settled if succeeded(s)}
    return done - {name for name, tally in change.tallies.by_task.items() if tally.failed}
