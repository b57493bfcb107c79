"""Says in plain sentences why something did or did not run, and when it runs next."""

from collections.abc import Iterator

from fusee.admin.explain import why_job
from fusee.admin.explain.situation import Situation, counted, nearest_task, sentence
from fusee.admin.listings import schedules
from fusee.errors import NotFound
from fusee.model import due, states
from fusee.model.schedules import OFF, STOP
from fusee.model.tasks import COMMAND, Declarations
from fusee.model.text import first_line
from fusee.store import catalog
from fusee.store.database import Database
from fusee.store.jobs.change import Event
from fusee.store.queries import job_queries, queue_queries, schedule_queries
from fusee.store.queries.job_queries import Filter
from fusee.store.queries.schedule_queries import ScheduleView
from fusee.store.schedules import schedule_rows
from fusee.timing.durations import format_duration
from fusee.timing.moments import SECOND

_SKIPS = (due.OVERLAP, due.MISSED, due.BACKOFF, "condition")
_TOLD = 3  # jobs and skips that one answer goes into


def subject_of(database: Database, text: str, declared: Declarations | None = None) -> int | str:
    """A schedule's or a task's name, or else a job's id. Raises NotFound."""
    app = database.app
    if any(task.name == text for task in (declared.tasks if declared else ())):
        return text
    if database.read(lambda db: catalog.find(db, app, text)):
        return text
    if text.isdecimal() and len(text) < 30:
        return database.read(lambda db: job_queries.get(db, app, int(text), whole=False)).id
    if database.read(lambda db: job_queries.find_ids(db, app, Filter(task=text), 1)):
        return text
    names = Situation(database, declared, "").task_names()[:2000]
    hint = nearest_task(text, names) or " `fusee status` and `fusee jobs` list them."
    raise NotFound(f"There is no schedule, task or job {text!r} in {database.shown}.{hint}")


def explain(
    database: Database,
    subject: int | str,
    declared: Declarations | None = None,
    prefix: str = "fusee",
) -> list[str]:
    """For a job's id, or the name of a schedule or a task. Commands stand in backticks."""
    situation = Situation(database, declared, prefix)
    if isinstance(subject, int):
        return why_job.explain(situation, subject)
    if row := database.read(lambda db: schedule_rows.find(db, database.app, subject)):
        [view] = database.read(lambda db: schedule_queries.views(db, database.app, [row]))
        found = _schedule(situation, view)
    else:
        found = _task(situation, subject)
    return list(dict.fromkeys(found))  # its jobs meet the same obstacles as it does


def _schedule(situation: Situation, view: ScheduleView) -> Iterator[str]:
    database, row = situation.database, view.row
    events = database.read(lambda db: schedule_queries.events(db, database.app, row.name, 50))
    yield f"{row.name} is {view.status}. Its rule: {schedules.in_words(row.name, row.plan)}."
    yield from _held(situation, view, events)
    yield from _last_run(situation, view)
    for event in [event for event in events if event.kind in _SKIPS][:_TOLD]:
        yield _skip(situation, event)
    jobs = [run.job for run in view.runs]
    if gate := row.gate(database.app):  # held by another of its group, or by hand
        holders = database.read(lambda db: queue_queries.gate_holders(db, gate, 1))
        jobs += [job for job, _, _ in holders if not jobs]
    for job in sorted(jobs)[:_TOLD]:
        yield from why_job.explain(situation, job)
    if row.active:
        if not view.running:
            yield from situation.obstacles(row.name, row.plan.options.get("queue"))
        yield _next(situation, view)


def _held(situation: Situation, view: ScheduleView, events: list[Event]) -> Iterator[str]:
    row = view.row
    on = situation.command("on", row.name)
    latest = {event.kind: event for event in reversed(events)}
    if row.retired:
        yield (
            "It is retired, since no live node declares it any more. Declare it again, or drop it "
            f"with {situation.command('remove', row.name)}."
        )
    elif row.switch in (OFF, STOP):
        if event := latest.get(row.switch):
            yield f"It was {event.detail} {situation.at(event.last_at)}. {on} switches it on."
        else:
            yield f"It has been off for {situation.span(row.changed)}. {on} switches it on."
    elif row.halted:
        since = situation.span(row.last_end or row.changed)
        yield f"It has been halted for {since}, and makes no job until {on}."
    elif row.backoff > situation.now:
        yield (
            f"After {counted(row.failures, 'failed run')} in a row it backs off, and skips its "
            f"times for another {situation.span(row.backoff)}. {on} ends that."
        )


def _last_run(situation: Situation, view: ScheduleView) -> Iterator[str]:
    row = view.row
    if row.last_run is None or row.last_end is None:
        if not view.running:
            yield f"It has not run since it was added {situation.at(row.created)}."
        return
    start = f"Its last run, job {row.last_job}, started {situation.at(row.last_run)}"
    took = format_duration(max(0, row.last_end - row.last_run) / SECOND)
    try:
        database, last = situation.database, row.last_job or 0
        job = database.read(lambda db: job_queries.get(db, database.app, last, whole=False))
    except NotFound:  # pruned
        yield f"{start}."
        return
    if not job.error:
        yield f"{start} and succeeded after {took}."
        return
    ending = "failed" if job.state == states.FAILED else "ended"
    yield sentence(f"{start} and {ending} after {took}: {first_line(job.error)}")
    success = f"It last succeeded {situation.at(row.last_success or 0)}"
    logs = f"{situation.command('logs', job.id)} shows that run's output."
    yield f"{success if row.last_success else 'It has never succeeded'}. {logs}"


def _skip(situation: Situation, event: Event) -> str:
    """An event's own text is in the present tense, so the common causes are worded anew."""
    causes = {
        due.OVERLAP: f"because job {event.job} had not finished",
        due.BACKOFF: "while it backed off after a failed run",
        due.MISSED: "because no node was there to fire it in time",
    }
    cause = causes.get(event.kind) or f"because {event.detail.removeprefix('skipped: ')}"
    if event.times == 1:
        return sentence(f"It was skipped {situation.at(event.last_at)}, {cause}")
    return sentence(
        f"It was skipped {event.times:,} times, first at {situation.clock(event.first_at)} and "
        f"last {situation.at(event.last_at)}, {cause}"
    )


def _next(situation: Situation, view: ScheduleView) -> str:
    plan, time = view.row.plan, view.next_run
    if time is None:
        if plan.loops:
            return "It is called again as soon as it has returned and rested."
        return "It has no further time." if plan.rule else "It runs next when the machine boots."
    if time < situation.now - 2 * SECOND:
        policy = plan.options.get("missed", "once")
        then = {"skip": "skip what it has missed", "all": "make up for each missed time"}
        return (
            f"It was due {situation.at(time)}, and no node has fired it. The first that can will "
            f"{then.get(policy, 'run it once')}."
        )
    if time <= situation.now:
        return "It is due now."
    overlaps = view.runs and plan.options.get("overlap", "skip") == "skip"
    unless = ", and is skipped if its last job is unfinished then" if overlaps else ""
    return f"It is next due {situation.at(time)}{unless}."


def _task(situation: Situation, name: str) -> Iterator[str]:
    database = situation.database
    spec = next((spec for spec in situation.declared.schedules if spec.name == name), None)
    if spec:
        yield f"{name} is declared, but no node has loaded it yet."
        yield f"Its rule: {schedules.unstored(spec)['rule']}."
        yield from situation.obstacles(name, spec.options.get("queue"))
        return
    task = next((task for task in situation.declared.tasks if task.name == name), None)
    task = task or database.read(lambda db: catalog.find(db, database.app, name))
    if task:
        start = situation.command("trigger" if task.kind == COMMAND else "enqueue", name)
        yield f"{name} has no schedule, and runs only when asked to, as with {start}."
    jobs = [
        job.id for job in database.read(lambda db: job_queries.latest(db, database.app, name, 1))
    ]
    jobs += database.read(lambda db: job_queries.find_ids(db, database.app, Filter(task=name), 1))
    for job in dict.fromkeys(jobs):
        yield from why_job.explain(situation, job)
    if not jobs:
        yield "It has no job, waiting or in the history."
        yield from situation.obstacles(name, task and task.options.get("queue"))
