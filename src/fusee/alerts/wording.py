"""Puts problems and recoveries into words, for the alerts, the health check and the dashboard."""

from typing import assert_never

from fusee.alerts import kinds
from fusee.model.text.cleaning import counted, first_line, storable
from fusee.store.incidents import Incident
from fusee.store.queries.problems import Problem, ProblemKind
from fusee.store.schedules import overdue
from fusee.timing.durations import format_duration
from fusee.timing.moments import SECOND

FLAPPING = "This keeps coming back. No more is sent about it until it has been calm for 1h."
_ERROR_LENGTH = 1500  # Chat services refuse a message that is much longer.


def elapsed(since: int, now: int) -> str:
    return format_duration(max(0, now - since) // SECOND)


def headline(problem: Problem) -> str:
    """The problem in a few words, with no capital and no full stop."""
    subject = problem.subject
    match problem.kind:
        case ProblemKind.NO_NODE:
            return "no node is alive"
        case ProblemKind.STUCK:
            return f"{problem.node} is stuck or gone"
        case ProblemKind.NO_WORKER:
            return f"{problem.node} can start no worker"
        case ProblemKind.HALTED:
            return f"schedule {subject} is halted"
        case ProblemKind.OVERDUE:
            return f"schedule {subject} is overdue"
        case ProblemKind.LATE:
            return f"schedule {subject} is late"
        case ProblemKind.NO_HOST:
            return f"no node is alive on {subject}"
        case ProblemKind.UNSERVED_QUEUE:
            return f"no node serves the queue {subject}"
        case ProblemKind.UNKNOWN_TASK:
            return f"no node that could start its jobs knows the task {subject}"
        case ProblemKind.UNTRUSTED_COMMAND:
            return f"no node that could start its jobs trusts the stored command {subject}"
        case ProblemKind.UNFIT_ARGUMENTS:
            return f"no node's code accepts the arguments of a job of {subject}"
        case ProblemKind.UNKNOWN_RESOURCE:
            return f"jobs wait for the resource {subject}, which nobody has declared"
        case ProblemKind.SHORTAGE:
            return f"a machine cannot start a process for {subject}"
        case ProblemKind.WAITING:
            return f"queue {subject} has {counted(problem.waiting, 'job')} ready"
        case ProblemKind.NOT_RELEASED:
            return f"a job of {subject} is held back for no known reason"
        case ProblemKind.CANNOT_END:
            return f"a job of {subject} cannot be ended"
        case ProblemKind.KEEPS_FAILING:
            return f"{subject} keeps failing"
    assert_never(problem.kind)


def details(problem: Problem, now: int) -> str:
    """What follows the headline, on the same line."""
    age = elapsed(problem.since, now)
    match problem.kind:
        case ProblemKind.NO_NODE:
            return "start one with `fusee run`"
        case ProblemKind.STUCK:
            return f"its last turn was {age} ago"
        case ProblemKind.NO_WORKER:
            return str(problem.error)
        case ProblemKind.HALTED:
            assert problem.schedule
            return str(problem.schedule.reason)
        case ProblemKind.OVERDUE:
            assert problem.schedule
            return overdue.explain(problem.schedule)
        case ProblemKind.LATE:
            return f"it was due {age} ago, and no node fired it"
        case ProblemKind.NO_HOST if problem.schedules:
            name, others = problem.schedules[0], len(problem.schedules) - 1
            more = f" and {others:,} more" if others else ""
            return f"the schedule {name}{more} cannot run; `fusee why {name}` says what to do"
        case ProblemKind.SHORTAGE:
            return "it is short of processes, memory or open files; its node's log says which"
        case ProblemKind.WAITING:
            return f"the oldest has waited {age}"
        case ProblemKind.CANNOT_END:
            return (
                f"job {problem.job} on {problem.node} has been over for {age}, and keeps its "
                f"place until these have ended: {problem.held_by}"
            )
        case ProblemKind.KEEPS_FAILING:
            return (
                f"{problem.failures:,} attempts in a row have failed; "
                f"job {problem.job}: {first_line(problem.error)}"
            )
        case _:
            return f"job {problem.job} was due {age} ago; `fusee why {problem.job}` says more"


def describe(problem: Problem, now: int) -> str:
    return f"{headline(problem)}: {details(problem, now)}"


def about_job(job: int, error: str | None) -> str:
    return f"Job {job}: {storable(error or '', _ERROR_LENGTH).rstrip()}\n\nSee `fusee show {job}`."


def alert_message(problem: Problem, now: int) -> str:
    if problem.kind is ProblemKind.KEEPS_FAILING:
        assert problem.job
        streak = f"{problem.failures:,} attempts in a row have failed."
        return f"{streak}\n\n{about_job(problem.job, problem.error)}"
    return details(problem, now)


def recovery(incident: Incident, now: int) -> tuple[str, str]:
    """The title and the message."""
    subject = incident.subject
    if incident.kind == kinds.NODE_DIED:
        title, news = "a node is running again", f"It started after the death on {subject}"
    elif incident.kind == kinds.NO_NODE:
        title, news = "a node is running again", "It is taking turns"
    elif incident.kind == ProblemKind.STUCK:
        title, news = f"node {subject} is no longer stuck", "It is taking turns again, or has ended"
    elif incident.kind == ProblemKind.NO_WORKER:
        title, news = f"node {subject} has recovered", "It has started a worker, or has ended"
    elif incident.kind == ProblemKind.NO_HOST:
        title = f"{subject} has recovered"
        news = "It has a node again or is in maintenance, or its work has been moved or stopped"
    elif incident.kind == kinds.KEEPS_FAILING:
        title, news = f"{subject} has recovered", "None of its jobs keeps failing any more"
    elif incident.kind == ProblemKind.CANNOT_END:
        title, news = f"{subject} has recovered", "Its job has ended"
    elif incident.kind in kinds.OF_FAILURES:
        title, news = f"{subject} has recovered", "A job has succeeded"
    else:
        name = f"queue {subject}" if incident.kind == ProblemKind.UNSERVED_QUEUE else subject
        title = f"{name} has recovered"
        news = "Its jobs can start, or they have been paused or cancelled"
    return title, f"{news}, {elapsed(incident.opened, now)} after the alert."
