"""The dashboard and the HTTP API."""

import os
import shlex
from collections.abc import Iterable
from typing import TYPE_CHECKING

from fusee.errors import UsageError

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from fusee.api.app import App


def dashboard(
    app: "App | str | os.PathLike[str]",
    *,
    token: str | None = None,
    read_token: str | None = None,
    enqueue_token: str | None = None,
    hosts: Iterable[str] = (),
    allow_commands: bool = False,
) -> "ASGIApp":
    """An ASGI app for an `App`, or for a database's path or URL. It opens nothing until asked.

    Tokens default to FUSEE_WEB_TOKEN, FUSEE_WEB_READ_TOKEN and FUSEE_WEB_ENQUEUE_TOKEN. `hosts`
    are the names that it answers to, besides the loopback ones.
    """
    require_extra()
    from fusee.api.app import App
    from fusee.model.text import addresses
    from fusee.store.database import Database
    from fusee.web import routing
    from fusee.web.security.access import ADMIN, ENQUEUE, READ, Access
    from fusee.web.site import Site

    access = Access({ADMIN: token, READ: read_token, ENQUEUE: enqueue_token}, hosts)
    if isinstance(app, App):
        module = app.registry.module
        command = shlex.join(["fusee", "-A", module]) if module not in ("", "__main__") else "fusee"
        site = Site(
            lambda: app.store,
            access,
            app.registry.handlers,
            allow_commands=allow_commands,
            command=command,
        )
    else:
        database = Database(addresses.resolve(app, os.getcwd()), create=False)
        command = shlex.join(["fusee", "--db", database.shown])
        site = Site(lambda: database, access, {}, allow_commands=allow_commands, command=command)
    return routing.application(site)


def require_extra() -> None:
    from importlib.util import find_spec

    for name in ("starlette", "jinja2", "uvicorn"):
        if not find_spec(name):
            raise UsageError(f"The dashboard needs {name}: pip install 'fusee[web]'.")
