"""`fusee web`: the dashboard and the HTTP API."""

import click

from fusee.cli.context import Context, pass_context


@click.command()
@click.argument("addr", required=False)
@click.option(
    "--allow-host",
    "hosts",
    multiple=True,
    metavar="NAME",
    envvar="FUSEE_WEB_HOSTS",
    help="Another name that it answers to, as behind a proxy. Also FUSEE_WEB_HOSTS.",
)
@click.option(
    "--prefix",
    default="",
    metavar="PATH",
    envvar="FUSEE_WEB_PREFIX",
    help="Serve under this path, such as /jobs. Also FUSEE_WEB_PREFIX.",
)
@click.option(
    "--allow-commands",
    is_flag=True,
    envvar="FUSEE_WEB_ALLOW_COMMANDS",
    help="Let the admin token write commands, and so run any program as the node's user.",
)
@pass_context
def web(
    context: Context, addr: str | None, hosts: tuple[str, ...], prefix: str, allow_commands: bool
) -> None:
    """Serve the dashboard and the HTTP API.

    ADDR is a port or HOST:PORT; the default is 127.0.0.1:8765. The token is FUSEE_WEB_TOKEN, or
    else a new one in the link that is printed. FUSEE_WEB_READ_TOKEN and FUSEE_WEB_ENQUEUE_TOKEN
    give less.
    """
    from fusee.web import address, require_extra

    listen_on = address.parse(addr)
    require_extra()
    from fusee.web.server import serve

    database, registry = context.database(), context.target.registry
    names = [name for given in hosts for name in given.replace(",", " ").split()]
    handlers = registry.handlers if registry else {}
    serve(
        database,
        handlers,
        listen_on,
        hosts=names,
        prefix=prefix,
        allow_commands=allow_commands,
        command=context.prefix,
    )
