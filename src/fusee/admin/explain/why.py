"""Says in plain sentences why something did or did not run, and when it runs next."""

from collections.abc import Iterator

from fusee.admin.explain import obstacles, why_job
from fusee.admin.explain.context import Context, sentence
from fusee.admin.listings import schedules
from fusee.errors import NotFound
from fusee.model import options as opts
from fusee.model import states
from fusee.model.declarations.tasks import WITHOUT_CODE, Declarations
from fusee.model.schedules import due
from fusee.model.schedules.plans import OFF, STOP
from fusee.model.states import EndReason
from fusee.model.text.cleaning import counted, first_line
from fusee.store import catalog, resource_lines
from fusee.store.catalog import Catalog
from fusee.store.database import Database
from fusee.store.jobs.change import Event
from fusee.store.queries import job_lists, job_queries, queue_queries, schedule_queries
from fusee.store.queries.job_queries import Filter, JobRow
from fusee.store.queries.schedule_queries import ScheduleView
from fusee.store.schedules import schedule_rows
from fusee.store.schedules.schedule_rows import ScheduleRow
from fusee.timing.durations import format_duration
from fusee.timing.moments import SECOND

_MOST_COPIES = 10
_MOST_EXPLAINED = 3  # jobs, and skips, in one answer


def subject_of(database: Database, text: str, declared: Declarations | None = None) -> int | str:
    """A schedule's or a task's name, or else a job's id. Raises NotFound."""
    app = database.app
    if declared and declared.task(text):
        return text
    if database.read(lambda db: catalog.find(db, app, text)) or schedules.exists(database, text):
        return text
    if text.isdecimal() and len(text) < 30:
        return database.read(lambda db: job_queries.get(db, app, int(text), whole=False)).id
    if database.read(lambda db: job_lists.find_ids(db, app, Filter(task=text), 1)):
        return text
    suggestion = Context(database, declared).suggest_task(text)
    hint = suggestion or " `fusee status` and `fusee jobs` list them."
    raise NotFound(f"There is no schedule, task or job {text!r} in {database.shown}.{hint}")


def explain(
    database: Database,
    subject: int | str,
    declared: Declarations | None = None,
    prefix: str = "fusee",
) -> list[str]:
    """For a job's id, or the name of a schedule or a task. Commands stand in backticks."""
    context = Context(database, declared, prefix)
    if isinstance(subject, int):
        return why_job.explain(context, subject)
    if row := database.read(lambda db: schedule_rows.find(db, database.app, subject)):
        [view] = database.read(lambda db: schedule_queries.views(db, database.app, [row]))
        found = _schedule(context, view)
    else:
        found = _task(context, subject)
    return list(dict.fromkeys(found))  # its jobs meet the same obstacles as it does


def _schedule(context: Context, view: ScheduleView) -> Iterator[str]:
    database, row = context.database, view.row
    events = database.read(lambda db: schedule_queries.events(db, database.app, row.name, 50))
    yield f"{row.name} is {view.status}. Its rule: {schedules.in_words(row.name, row.plan)}."
    if row.is_data:
        yield f"Each of its runs is a job of {row.task}."
    yield from _why_inactive(context, view, events)
    if row.plan.is_template:
        yield from _copies(context, row)
        return
    yield from _last_run(context, view)
    for event in [event for event in events if event.kind in due.SKIP_EVENTS][:_MOST_EXPLAINED]:
        yield _skip(context, event)
    jobs = [run.job for run in view.runs]
    # Another schedule of its group may hold its place, or a job that was enqueued by hand.
    if not jobs and (gate := row.gate(database.app)):
        holders = database.read(lambda db: queue_queries.gate_holders(db, gate, 1))
        jobs = [holder.job for holder in holders]
    if not jobs and (group := row.plan.options.get("group")):
        sharing = database.read(lambda db: resource_lines.holders(db, Catalog(database.app)))
        jobs = [job.id for job in sharing.get(group, [])]
    for job in sorted(jobs)[:_MOST_EXPLAINED]:
        yield from why_job.explain(context, job)
    if row.active:
        if not (view.running or view.lost):
            yield from obstacles.of_task(context, row.task_name, row.plan.options)
        yield _next(context, view)


def _copies(context: Context, template: ScheduleRow) -> Iterator[str]:
    copies = context.read(lambda db: schedule_rows.copies_of(db, context.app, template.name))
    if not copies:
        yield "No host that matches it has a node."
        yield from obstacles.of_lane(context, template.name, template.plan.lane)
        return
    more = " and more" if len(copies) > _MOST_COPIES else ""
    yield (
        f"Each host has a copy of its own: {', '.join(copies[:_MOST_COPIES])}{more}. "
        f"{context.command('why', copies[0])} explains the first."
    )


def _why_inactive(context: Context, view: ScheduleView, events: list[Event]) -> Iterator[str]:
    row = view.row
    on = context.command("on", row.name)
    latest = {event.kind: event for event in reversed(events)}
    if row.retired and row.template:
        yield f"It is retired, since {row.template} no longer runs on its host."
    elif row.retired:
        yield (
            "It is retired, since no live node declares it any more. Declare it again, or drop it "
            f"with {context.command('remove', row.name)}."
        )
    elif row.switch in (OFF, STOP):
        if event := latest.get(row.switch):
            yield f"It was {event.detail} {context.at(event.last_at)}. {on} switches it on."
        else:
            yield f"It has been off for {context.span(row.changed)}. {on} switches it on."
    elif row.halted:
        since = context.span(row.last_end or row.changed)
        yield f"It has been halted for {since}, and makes no job until {on}."
    elif row.backoff > context.now:
        yield (
            f"After {counted(row.failures, 'failed run')} in a row it backs off, and skips its "
            f"times for another {context.span(row.backoff)}. {on} ends that."
        )


def _last_run(context: Context, view: ScheduleView) -> Iterator[str]:
    row = view.row
    if row.last_run is None or row.last_end is None:
        if view.last_run is None:
            yield f"It has not run since it was added {context.at(row.created)}."
        return
    start = f"Its last run, job {row.last_job}, started {context.at(row.last_run)}"
    took = format_duration(max(0, row.last_end - row.last_run) / SECOND)
    job = _job_unless_pruned(context, row.last_job)
    if job and job.host:
        start += f" on {job.host}"
    if job is None:
        yield f"{start}."
        return
    if job.end_reason == EndReason.SUCCEEDED or not job.error:
        yield f"{start} and succeeded after {took}."
        return
    ending = "failed" if job.state == states.FAILED else "ended"
    yield sentence(f"{start} and {ending} after {took}: {first_line(job.error)}")
    success = f"It last succeeded {context.at(row.last_success or 0)}"
    logs = f"{context.command('logs', job.id)} shows that run's output."
    yield f"{success if row.last_success else 'It has never succeeded'}. {logs}"


def _job_unless_pruned(context: Context, job: int | None) -> JobRow | None:
    try:
        return context.read(lambda db: job_queries.get(db, context.app, job or 0, whole=False))
    except NotFound:
        return None


def _skip(context: Context, event: Event) -> str:
    """An event's own text is in the present tense, so its cause is worded anew."""
    causes = {
        due.OVERLAP: f"because job {event.job} had not finished",
        due.BACKOFF: "while it backed off after a failed run",
        due.MISSED: "because no node was there to fire it in time, or its host was in maintenance",
        due.CONDITION: "because its condition was not met",
    }
    cause = causes[event.kind]
    if event.kind == due.CONDITION and (job := _job_unless_pruned(context, event.job)):
        cause = f"because {first_line(job.error)}"
    if event.times == 1:
        return sentence(f"It was skipped {context.at(event.last_at)}, {cause}")
    return sentence(
        f"It was skipped {event.times:,} times, first at {context.clock(event.first_at)} and "
        f"last {context.at(event.last_at)}, {cause}"
    )


def _next(context: Context, view: ScheduleView) -> str:
    plan, time = view.row.plan, view.next_run
    if time is None:
        if plan.loops:
            return "It is called again as soon as it has returned and rested."
        return "It has no further time." if plan.rule else "It runs next when the machine boots."
    if time < context.now - 2 * SECOND:
        policy = opts.get(plan.options, "missed")
        then = {"skip": "skip what it has missed", "all": "make up for each missed time"}
        return (
            f"It was due {context.at(time)}, and no node has fired it. The first that can will "
            f"{then.get(policy, 'run it once')}."
        )
    if time <= context.now:
        return "It is due now."
    overlaps = view.runs and opts.get(plan.options, "overlap") == "skip"
    unless = ", and is skipped if its last job is unfinished then" if overlaps else ""
    return f"It is next due {context.at(time)}{unless}."


def _task(context: Context, name: str) -> Iterator[str]:
    database = context.database
    if spec := context.declared.schedule(name):
        yield f"{name} is declared, but no node has loaded it yet."
        yield f"Its rule: {schedules.unstored(spec)['rule']}."
        yield from obstacles.of_task(context, name, spec.options)
        return
    if task := context.task(name):
        start = context.command("trigger" if task.kind in WITHOUT_CODE else "enqueue", name)
        yield f"{name} has no schedule, and runs only when asked to, as with {start}."
    jobs = [
        job.id
        for job in database.read(
            lambda db: job_queries.latest(db, database.app, Filter(task=name), 1)
        )
    ]
    jobs += database.read(lambda db: job_lists.find_ids(db, database.app, Filter(task=name), 1))
    for job in dict.fromkeys(jobs):
        yield from why_job.explain(context, job)
    if not jobs:
        yield "It has no job, waiting or in the history."
        yield from obstacles.of_task(context, name)
