"""`fusee pause` and `resume`: of one queue, or of whole hosts for maintenance."""

import click

from fusee.admin.listings import hosts, queues
from fusee.admin.operations import maintenance
from fusee.cli import flags, formats, output
from fusee.cli.context import Context, pass_context
from fusee.errors import UsageError, suggest
from fusee.model import options as opts
from fusee.model.text.cleaning import counted
from fusee.node.cluster import quiet

_JOBS_NAMED = 5
_selection = flags.together(
    click.argument("queue", required=False),
    click.option(
        "--all", "everything", is_flag=True, help="Maintenance: every queue and schedule."
    ),
    flags.flag("host", "NAME", "With --all: only on this host."),
)


def _check_selection(queue: str | None, *, everything: bool, **given: object) -> None:
    if everything and queue is not None:
        raise UsageError(f"Both --all and the queue {queue} were given; give one of them.")
    for flag, value in given.items():
        if value not in (None, False) and not everything:
            raise UsageError(f"--{flag} is for maintenance, and goes with --all.")


@click.command()
@_selection
@click.option(
    "--for", "length", metavar="WHEN", help="With --all: end after this long, or at this time."
)
@click.option("--wait", is_flag=True, help="With --all: return once nothing runs.")
@pass_context
def pause(
    context: Context,
    queue: str | None,
    everything: bool,
    host: str | None,
    length: str | None,
    wait: bool,
) -> None:
    """Start no more jobs of a queue, or none at all. Running ones finish.

    \b
      fusee pause mail
      fusee pause --all --host db1 --for 30m --wait

    With neither a queue nor --all, it pauses only the queue `default`.
    """
    _check_selection(queue, everything=everything, host=host, wait=wait, **{"for": length})
    if not everything:
        _pause_queue(context, queue)
        return
    until = None if length is None else flags.time_or_duration(length, "--for")
    period = maintenance.pause(context.database(), host, until)
    context.changed(f"Nothing starts on {host or 'any host'} {formats.period(period)}")
    if wait:
        quiet.wait(context.database(), host, tell=_tell)
        output.say("Nothing is running.")


def _tell(activity: quiet.Activity) -> None:
    if jobs := activity.jobs:
        named = ", ".join(f"{job.id} ({job.task})" for job in jobs[:_JOBS_NAMED])
        more = " and more" if len(jobs) > _JOBS_NAMED else ""
        output.warn(f"Waiting for {counted(len(jobs), 'job')}: {named}{more}.")
    for node in activity.unaware_nodes:
        output.warn(f"Waiting for node {node}, which has not answered.")


def _pause_queue(context: Context, given: str | None) -> None:
    database, queue = context.database(), opts.default("queue") if given is None else given
    known = queues.names(database)
    queues.pause(database, queue)
    context.changed(f"Paused the queue {queue}")
    if queue not in known:
        output.warn(f"Warning: no job or task uses that queue now.{suggest(queue, known)}")
    if given is None:
        named = {opts.get(task.options, "queue") for task in context.target.declarations.tasks}
        if others := sorted({*known, *named}.difference(queues.paused(database))):
            output.say(
                f"These queues go on: {', '.join(others)}. "
                f"`{context.command('pause', '--all')}` pauses everything."
            )


@click.command()
@_selection
@pass_context
def resume(context: Context, queue: str | None, everything: bool, host: str | None) -> None:
    """Let a paused queue run again, or end maintenance.

    With neither a queue nor --all, it resumes the queue `default`. --all without --host ends the
    maintenance of every host, and leaves paused queues as they are.
    """
    _check_selection(queue, everything=everything, host=host)
    database = context.database()
    if everything:
        if maintenance.resume(database, host):
            context.changed(f"Ended the maintenance of {host or 'every host'}")
        else:
            subject = f"{host} is not" if host else "No host is"
            output.say(f"{subject} in maintenance ({database.shown}).")
        if paused := queues.paused(database):
            output.say(f"These queues are still paused: {', '.join(paused)}.")
        return
    queue = opts.default("queue") if queue is None else queue
    if queue in (paused := queues.paused(database)):
        queues.resume(database, queue)
        context.changed(f"Resumed the queue {queue}")
    else:
        others = f" These are: {', '.join(paused)}." if paused else ""
        output.say(f"The queue {queue} is not paused ({database.shown}).{others}")
    if hosts.in_maintenance(database):
        output.say(f"Maintenance is still on; `{context.command('resume', '--all')}` ends that.")
