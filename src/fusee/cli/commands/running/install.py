"""`fusee daemon install`: sets a node up to start at boot."""

import os
import shlex

import click

from fusee.cli import output
from fusee.cli.commands.running.run import run
from fusee.cli.context import Context, pass_context
from fusee.errors import UsageError
from fusee.model.text.addresses import without_password
from fusee.system import services
from fusee.timing.durations import seconds


@click.command()
@click.argument("options", nargs=-1, metavar="[-- RUN OPTIONS]")
@click.option("--user", metavar="NAME", help="The user that it runs as.")
@click.option("--name", metavar="NAME", help="The service's name; by default from the app's.")
@click.option("--print", "only_print", is_flag=True, help="Show the file, and change nothing.")
@click.option("--format", "kind", type=click.Choice(services.KINDS), default=services.NATIVE)
@click.option("--dir", "folder", metavar="FOLDER", help="Only write the files, into this folder.")
@pass_context
def install(
    context: Context,
    options: tuple[str, ...],
    user: str | None,
    name: str | None,
    only_print: bool,
    kind: str,
    folder: str | None,
) -> None:
    """Start a node at boot: by systemd, launchd or a Windows task."""
    from fusee.admin.operations import install

    given = run.make_context("run", list(options)).params
    if given.get("detach") or given.get("drain"):
        raise UsageError("A service stays in the foreground; leave out --detach and --drain.")
    if kind != services.NATIVE and not (only_print or folder):
        raise UsageError(f"This machine has no {kind} services; add --print or --dir.")
    if user and not (only_print or folder):
        services.check_user(user)
    timeout = given.get("shutdown_timeout")
    service = install.service_of(
        context.target,
        kind=kind,
        name=name,
        user=user,
        options=options,
        shutdown_timeout=None if timeout is None else seconds(timeout, "the timeout"),
    )
    if only_print:
        service = service._replace(
            secrets={key: without_password(value) for key, value in service.secrets.items()}
        )
    setup = services.describe(service, kind, folder and os.path.abspath(folder))
    path, text = next(iter(setup.files.items()))
    if only_print:
        click.echo(text, nl=False)
        if service.secrets:
            output.warn(f"The password is left out: FUSEE_DB belongs in {setup.private[0]}.")
        return
    install.write(setup)
    if not folder:
        install.enable(setup)
    steps = [*setup.enable, setup.start] if folder else [setup.start]
    output.say(f"Wrote {path}. To start it:")
    output.say("\n".join(f"  {shlex.join(step)}" for step in steps))
