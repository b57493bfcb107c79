"""Alerts about what one transaction has recorded: failed jobs, dead nodes, and successes."""

from collections.abc import Iterator

from fusee.alerts import kinds
from fusee.alerts.outbox import Alert
from fusee.alerts.routes import Routes
from fusee.alerts.wording import about_job
from fusee.model import options as opts
from fusee.model import states
from fusee.model.declarations.targets import is_delivery_task
from fusee.model.jobs import outcome as outcomes
from fusee.model.jobs.lanes import ALERTS_QUEUE
from fusee.model.jobs.settle import Settled
from fusee.store.incidents import Incident
from fusee.store.jobs.change import Change, Failure
from fusee.store.schedules import schedule_rows
from fusee.timing.moments import SECOND

_SAME_CAUSE = 60 * SECOND  # Deaths on one host that are this close together are one incident.


def alerts_of(change: Change, routes: Routes) -> Iterator[Alert]:
    """Where one run gives several alerts, the one that says most comes first."""
    deliveries = set()  # An alert about an alert would never end.
    failed = dict(change.failures)
    for settled in change.settled:
        claim = settled.attempt.claim
        if claim.queue == ALERTS_QUEUE:
            deliveries.add(claim.id)
        elif claim.data_schedule and claim.data_schedule not in routes.options:
            # One fault may fail the schedules of all users at once, so they alert as their task.
            if settled.after.state == states.FAILED:
                failed[claim.task] = Failure(claim.id, settled.after.error or "")
        elif routes.targets(claim.schedule_name):
            yield from _of_attempt(change, settled)
    for task, (job, error) in failed.items():
        # A malformed row fails with no attempt and no lane, so only its task's name tells.
        if job not in deliveries and not is_delivery_task(task) and routes.targets(task):
            yield Alert(kinds.FAILED, task, f"{task} has failed", about_job(job, error), job)
    for death in change.deaths:
        title = f"a node on {death.host} has died"
        not_before = change.now - _SAME_CAUSE
        yield Alert(kinds.NODE_DIED, death.host, title, death.message, not_before=not_before)


def _of_attempt(change: Change, settled: Settled) -> Iterator[Alert]:
    claim, error = settled.attempt.claim, settled.after.error
    name, job = claim.schedule_name, claim.id
    schedule = None
    if claim.schedule is not None and settled.after.state == states.FAILED:
        schedule = schedule_rows.find(change.db, change.app, name)
    if schedule and schedule.halted:
        message = f"It runs no more until it is switched on.\n\n{about_job(job, error)}"
        yield Alert(kinds.HALTED, name, f"{name} has halted", message, job, schedule.changed)
    if settled.outcome.kind == outcomes.STALLED:
        yield Alert(kinds.STALLED, name, f"{name} has stalled", about_job(job, error), job)
    if schedule and schedule.failures >= opts.get(schedule.plan.options, "alert_after"):
        title = f"{name} has failed"
        if schedule.failures > 1:
            title += f" {schedule.failures} times in a row"
        yield Alert(kinds.FAILING, name, title, about_job(job, error), job, schedule.created)


def has_succeeded(settled: Settled) -> bool:
    kind = settled.outcome.kind
    return kind == outcomes.AGAIN or (kind == outcomes.DONE and settled.after.state == states.DONE)


def successful_tasks(change: Change) -> set[str]:
    """The tasks and data schedules with a success in this transaction, and no final failure."""
    tallies = change.tallies.by_task
    tasks = {name for name, tally in tallies.items() if tally.done}
    tasks -= {
        one.attempt.claim.task for one in change.settled if one.outcome.kind == outcomes.SKIPPED
    }
    tasks |= {one.attempt.claim.task for one in change.settled if has_succeeded(one)}
    tasks -= {name for name, tally in tallies.items() if tally.failed}
    data_schedules = (
        one.attempt.claim.data_schedule for one in change.settled if has_succeeded(one)
    )
    return tasks.union(filter(None, data_schedules))


def ended_by_success(change: Change, tasks: set[str], unresolved: list[Incident]) -> list[Incident]:
    """The incidents that the successes of these tasks bring to an end."""
    # A job that was enqueued by hand says nothing about its task's schedule.
    claims = (one.attempt.claim for one in change.settled)
    ran = tasks & {claim.schedule_name for claim in claims if claim.schedule}
    ended = []
    for incident in unresolved:
        if incident.kind in (kinds.FAILED, kinds.STALLED):
            is_over = incident.subject in tasks
        else:
            is_of_schedule = incident.kind in (kinds.FAILING, kinds.HALTED, kinds.OVERDUE)
            is_over = is_of_schedule and incident.subject in ran
        if is_over:
            ended.append(incident)
    # A triggered run may succeed while its schedule stays halted.
    rows = [
        schedule_rows.find(change.db, change.app, incident.subject)
        for incident in ended
        if incident.kind == kinds.HALTED
    ]
    still_halted = {row.name for row in rows if row and row.halted}
    return [incident for incident in ended if incident.subject not in still_halted]
