"""`fusee retry` and `fusee cancel`: by id, or all that match a filter."""

from collections.abc import Callable
from typing import Any

import click

from fusee.admin.listings import jobs
from fusee.cli import flags, output
from fusee.cli.commands.jobs.listing import filter_of, filters
from fusee.cli.context import Context, pass_context
from fusee.errors import NotFound, UsageError
from fusee.model.text.cleaning import counted

_selection = flags.together(
    click.argument("ids", nargs=-1, type=int, metavar="[ID]..."),
    filters,
    click.option("--all", "everything", is_flag=True, help="With no other filter."),
    click.option("--dry-run", is_flag=True, help="Only count what a filter matches."),
)


@click.command()
@_selection
@click.option("--from-start", is_flag=True, help="Forget the steps that have been stored.")
@click.option("--from-step", metavar="NAME", help="Forget this step and those after it. Needs ids.")
@pass_context
def retry(
    context: Context,
    /,
    ids: tuple[int, ...],
    dry_run: bool,
    from_start: bool,
    from_step: str | None,
    **values: Any,
) -> int:
    """Run finished jobs again, or end their wait for a retry.

    \b
      fusee retry 17 18
      fusee retry --task shop.send_mail --search timeout

    A filter takes failed jobs, unless it has --state or --retrying. A finished job gets all its
    retries again, and resumes after the steps that it has stored.
    """
    database = context.database()

    def change_one(job: int) -> str:
        unfinished = jobs.retry(database, job, from_start=from_start, from_step=from_step)
        if unfinished == job:
            return f"Retried job {job}"
        return f"Job {unfinished} is unfinished, and stands for job {job}"

    if (wanted := _filter(ids, dry_run=dry_run, **values)) is None:
        return _change_each(context, ids, change_one)
    if from_step is not None:
        raise UsageError("--from-step needs the ids of jobs, and takes no filter.")
    return _report(
        context,
        jobs.retry_matching(database, wanted, dry_run, from_start=from_start),
        "Retried",
        dry_run=dry_run,
    )


@click.command()
@_selection
@pass_context
def cancel(context: Context, /, ids: tuple[int, ...], dry_run: bool, **values: Any) -> int:
    """Cancel waiting jobs, and end running ones.

    \b
      fusee cancel 17 18
      fusee cancel --queue mail --state ready

    A filter takes every unfinished job that matches, running ones too, unless it has --state.
    """
    database = context.database()

    def change_one(job: int) -> str:
        running = jobs.cancel(database, job) == "running"
        return f"Told job {job} to end" if running else f"Cancelled job {job}"

    if (wanted := _filter(ids, dry_run=dry_run, **values)) is None:
        return _change_each(context, ids, change_one)
    if any(wanted) or dry_run:
        count = jobs.cancel_matching(database, wanted, dry_run)
    else:
        count = jobs.cancel_all(database)
    return _report(context, count, "Cancelled", dry_run=dry_run)


def _filter(
    ids: tuple[int, ...], *, dry_run: bool, everything: bool, **values: Any
) -> jobs.Filter | None:
    """The filter that the flags make, or None if ids were given."""
    for name, value in values.items():
        if value == "":  # This is what a shell variable that is not set gives.
            raise UsageError(f"--{name} is empty, and would match every job; give it a value.")
    wanted = filter_of(values)
    if ids and (any(wanted) or everything or dry_run):
        raise UsageError("Give either ids or a filter, not both. --dry-run goes with a filter.")
    if not (ids or any(wanted) or everything):
        raise UsageError("Give the ids of jobs, a filter such as --task NAME, or --all.")
    return None if ids else wanted


def _change_each(context: Context, ids: tuple[int, ...], change: Callable[[int], str]) -> int:
    """A job that cannot be changed does not hold up the rest."""
    done, failed = [], False
    for job in dict.fromkeys(ids):
        try:
            done.append(change(job))
        except (NotFound, UsageError) as error:
            output.warn(f"Error: {error}")
            failed = True
    if done:
        context.changed(".\n".join(done))
    return 1 if failed else 0


def _report(context: Context, count: int, done: str, *, dry_run: bool) -> int:
    if dry_run or not count:
        output.say(
            f"{counted(count, 'job')} matched in {context.database().shown}. Nothing was changed."
        )
    else:
        context.changed(f"{done} {counted(count, 'job')}")
    return 0
