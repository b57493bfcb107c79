"""Explains a job that waits for a resource, for its turn in an order, or for further calls."""

from collections.abc import Iterator

from fusee.admin.explain.context import Context, sentence
from fusee.admin.listings.resources import rate_text
from fusee.model import states
from fusee.model.text.cleaning import counted, first_line
from fusee.store.catalog import Catalog, Terms
from fusee.store.jobs.rules import ordering
from fusee.store.queries import job_queries, resource_queries
from fusee.store.queries.job_queries import JobRow
from fusee.store.queries.queue_queries import Place
from fusee.store.queries.resource_queries import Standing
from fusee.store.resource_lines import User
from fusee.timing.durations import format_duration
from fusee.timing.moments import SECOND

_JOBS_NAMED = 3


def terms_of(context: Context, task: str, options: str | None) -> Terms:
    return context.read(lambda db: Catalog(context.app).terms(db, task, options))


def for_resources(context: Context, name: str, row: JobRow, place: Place) -> Iterator[str]:
    used = [resource.name for resource in terms_of(context, row.task, place.options).resources]
    standings = context.read(lambda db: resource_queries.standings(db, context.app))
    own = [standings[resource] for resource in used if resource in standings]
    if not own:  # No node has declared its task yet.
        yield f"{name} has waited {context.span(row.due)} for a node to give it its resources."
        return
    full = [standing for standing in own if standing.room <= 0]
    awaited = ", ".join(standing.resource.name for standing in full or own)
    noun = "resource" if len(full or own) == 1 else "resources"
    yield f"{name} has waited {context.span(row.due)} for the {noun} {awaited}."
    for standing in full:
        yield from of_resource(context, standing)
    ahead = [job for one in own for job in one.first_waiters[:1] if job.id != row.id]
    if ahead and (first := min(ahead, key=lambda job: job.rank)):
        kept = "" if full else " The free room is kept for the jobs ahead of this one."
        yield f"Job {first.id} ({first.task}) is first in line.{kept}"
    elif not full:
        yield "There is room now, and a node has yet to let the job through."


def of_resource(context: Context, standing: Standing) -> Iterator[str]:
    """Why it has no room."""
    resource, holders = standing.resource, standing.holders
    name = resource.name
    if resource.is_unknown:
        make = context.command("resources", "set", name, "--limit", "N")
        yield f"Nobody has declared a resource {name}. Correct `uses`, or {make} makes it."
    elif resource.limit == 0:
        reset = context.command("resources", "set", name, "--reset")
        yield f"The limit of {name} was set to 0. {reset} undoes that."
    elif resource.limit and len(holders) >= resource.limit:
        what = f"the group {name}" if standing.is_group else name
        yield (
            f"At most {counted(resource.limit, 'job')} may hold {what} at once. It is held by "
            f"{_named(context, holders)}. {context.command('cancel', holders[0].id)} frees a place."
        )
    elif standing.rate_use:
        yield (
            f"The rate of {name}, {rate_text(resource.rate)}, is used up. It allows the next start "
            f"{context.at(standing.rate_use.first_expiry)}."
        )


def _named(context: Context, holders: list[User]) -> str:
    named = "; ".join(
        f"job {job.id} ({job.task}), running for {context.span(job.since)}"
        for job in holders[:_JOBS_NAMED]
    )
    more = len(holders) - _JOBS_NAMED
    return f"{named} and {more:,} more" if more > 0 else named


def for_order(context: Context, name: str, row: JobRow) -> Iterator[str]:
    ahead = context.read(lambda db: ordering.ahead_of(db, context.app, row.id))
    if ahead.first is None:
        yield f"{name} is next in the order of its key, and a node has yet to let it through."
        return
    first = context.read(lambda db: job_queries.get(db, context.app, ahead.first or 0, False))
    explain = f"{context.command('why', first.id)} explains that job."
    if ahead.is_unsorted:
        yield (
            f"{name} is ordered, and waits until a worker has computed the key of job {first.id}, "
            f"which was enqueued before it without its task's code. {explain}"
        )
        return
    among = f", the first of {ahead.jobs:,} that are ahead of it" if ahead.jobs > 1 else ""
    yield f"{name} is ordered, and waits for job {first.id} with the same key{among}."
    if first.state == states.FAILED:
        yield sentence(
            f"That job has failed for good, and the order is strict: {first_line(first.error)}"
        )
        yield (
            f"{context.command('retry', first.id)} runs it again, and "
            f"{context.command('cancel', first.id)} lets the others go on without it."
        )
    else:
        yield f"It is {states.NAMES[first.state]}. {explain}"


def for_calls(context: Context, name: str, row: JobRow, place: Place) -> Iterator[str]:
    flow = terms_of(context, row.task, place.options).flow
    yield f"{name} is debounced, and starts {context.at(row.due)}."
    if row.due < (latest := row.created + flow.debounce_max):
        quiet = format_duration(flow.debounce / SECOND)
        yield (
            f"A further call with its key replaces its arguments, and puts it off for {quiet}. "
            f"It starts {context.at(latest)} at the latest."
        )
    yield f"{context.command('retry', row.id)} runs it now."
