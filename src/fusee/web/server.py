"""Runs the dashboard as a process of its own."""

import os
import re
import socket
import sys
from collections.abc import Mapping

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from fusee.errors import FuseeError, UsageError
from fusee.model.declarations.handler import Handler
from fusee.store.database import Database
from fusee.system.processes import identity
from fusee.web import routing
from fusee.web.address import Address
from fusee.web.html import rendering
from fusee.web.security import own_token
from fusee.web.security.access import ADMIN, VARIABLES, Access, from_environment
from fusee.web.site import Site

_MIN_TOKEN_LENGTH = 16  # This applies where other machines can try to guess a token.


class _Server(uvicorn.Server):
    """As a node's companion it ends with that node, also where the system does not see to it."""

    node: identity.ProcessId | None = None

    async def on_tick(self, counter: int) -> bool:
        if self.node and counter % 10 == 0 and not self.node.is_alive:  # once a second
            return True
        return await super().on_tick(counter)


def serve(
    database: Database,
    handlers: Mapping[str, Handler],
    address: Address,
    *,
    hosts: list[str],
    prefix: str,
    allow_commands: bool,
    command: str,
) -> None:
    prefix = f"/{prefix.strip('/')}".rstrip("/")
    if not re.fullmatch(r"(/[A-Za-z0-9_~-][A-Za-z0-9_.~-]*)*", prefix):
        raise UsageError(f"The prefix is {prefix!r}; give a plain path such as /jobs.")
    generated = None if from_environment(ADMIN) else own_token.read_or_make(database)
    own = [] if address.is_loopback else [socket.gethostname()]
    access = Access({ADMIN: generated}, [address.host, *own, *hosts])
    for role, token in access.tokens.items():
        if not address.is_loopback and len(token) < _MIN_TOKEN_LENGTH:
            raise UsageError(
                f"{VARIABLES[role]} has {len(token)} characters, and other machines can reach "
                f"{address}; give it {_MIN_TOKEN_LENGTH} or more, as from `openssl rand -hex 24`."
            )
    database.read(lambda db: db.now())  # A wrong database fails now, and not on every page.
    app = routing.application(
        Site(lambda: database, access, handlers, allow_commands=allow_commands, command=command)
    )
    config = uvicorn.Config(
        _mounted_at(prefix, app) if prefix else app,
        log_level="warning",
        access_log=False,  # The link has the token in it.
        server_header=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=2,
    )
    server = _Server(config)
    if (node := os.environ.get("FUSEE_NODE_PID", "")).isdecimal():
        server.node = identity.ProcessId(int(node), identity.start_time(int(node)))
    with _listen(address) as listener:
        link = (
            address._replace(port=listener.getsockname()[1]).url().removesuffix("/") + f"{prefix}/"
        )
        ending = f"?token={generated}" if generated else f" (sign in with {VARIABLES[ADMIN]})"
        print(f"The dashboard is at {link}{ending}", flush=True)
        if not address.is_loopback:
            print(
                f"Other machines can reach {address}, over plain HTTP. Put a proxy with TLS in "
                "front of it, unless you trust the whole network.",
                file=sys.stderr,
            )
        rendering.compile_all()
        server.run([listener])


def _listen(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server(address, family=family, backlog=256)
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (while")[0]
        raise FuseeError(
            f"The dashboard cannot listen on {address}: {reason}. Give another address, such as "
            f"{address.port % 65535 + 1}, or 0 for any free port."
        ) from None
    # Each connection inherits this. Without it, the body waits 40 ms behind the headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _mounted_at(prefix: str, app: ASGIApp) -> ASGIApp:
    """It works whether or not the proxy strips the prefix."""

    own_segments = routing.first_segments()

    def without_prefix(path: str) -> str:
        # Under the prefix /jobs, a path such as /jobs or /jobs/7 has been stripped already.
        if path == prefix and prefix.split("/")[1] not in own_segments:
            return "/"
        rest = path.removeprefix(prefix)
        if rest.startswith("/") and rest.split("/")[1] in own_segments:
            return rest
        return path

    async def mounted(scope: Scope, receive: Receive, send: Send) -> None:
        path = prefix + without_prefix(scope["path"])
        await app({**scope, "root_path": prefix, "path": path}, receive, send)

    return mounted
