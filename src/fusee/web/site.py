"""One dashboard's settings and state, and one request to it."""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast
from urllib.parse import urlencode

from starlette.requests import Request

from fusee.admin.explain import why
from fusee.errors import NotFound, UsageError
from fusee.model.actors import Actor, Interface
from fusee.model.declarations.handler import Handler
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.queries.job_queries import Filter
from fusee.timing.since import parse_since
from fusee.web.replies import is_api, prefix_of
from fusee.web.security.access import Access, SignIn

T = TypeVar("T")
# A read that takes longer than this is cached, for a multiple of the time that it took.
_SLOW_SECONDS = 0.005
_CACHE_FACTOR = 100
_MAX_CACHE_SECONDS = 10.0


class _Cached(NamedTuple):
    value: Any
    expires: float


class Admitted(NamedTuple):
    """What the guard has learned of a request that it lets through."""

    role: str | None  # None is for a public path.
    body: bytes
    sign_in: SignIn | None = None


class Site:
    def __init__(
        self,
        database: Callable[[], Database],
        access: Access,
        handlers: Mapping[str, Handler],
        *,
        allow_commands: bool,
        command: str = "fusee",
    ) -> None:
        """`command` is `fusee` with the options that suggested commands need."""
        self.command = command
        self.database = database
        self.access = access
        self.allow_commands = allow_commands
        self._handlers = handlers
        self._loaded = time.time()
        self._cache: dict[object, _Cached] = {}
        self._cache_locks: dict[object, threading.Lock] = {}

    def handler(self, task: str) -> Handler | None:
        """None once its file has changed: a node that reloads then knows the task better."""
        handler = self._handlers.get(task)
        if handler is None or self._has_changed(handler):
            return None
        return handler

    def _has_changed(self, handler: Handler) -> bool:
        module = sys.modules.get(getattr(handler.function, "__module__", ""))
        try:
            return os.path.getmtime(getattr(module, "__file__", None) or "") > self._loaded
        except OSError:
            return False

    def shared(self, read: Callable[[Database], T]) -> T:
        """A slow read is reused for a while, so that many open pages cost what one does."""
        with self._cache_locks.setdefault(read, threading.Lock()):
            # If the cache is cleared during the read, the stale value goes into the old dict.
            cache = self._cache
            began = time.monotonic()
            if read in cache and began < cache[read].expires:
                return cast(T, cache[read].value)
            value = read(self.database())
            took = time.monotonic() - began
            if took > _SLOW_SECONDS:
                cache[read] = _Cached(value, began + min(took * _CACHE_FACTOR, _MAX_CACHE_SECONDS))
            return value

    def clear_cache(self) -> None:
        """Whoever has changed something sees it at once."""
        self._cache = {}


class Call:
    """One request that has passed the guard, as every page and API handler gets it."""

    def __init__(self, site: Site, request: Request) -> None:
        self.site = site
        self.request = request
        self.database = site.database()
        admitted: Admitted = request.scope["fusee"]
        self.role = admitted.role
        self.body = admitted.body
        self.sign_in = admitted.sign_in
        self.query = {name: value for name, value in request.query_params.items() if value}
        self.prefix = prefix_of(request)

    @cached_property
    def now(self) -> int:
        return self.database.read(lambda db: db.now())

    @property
    def actor(self) -> Actor:
        """A token is shared, so a name from the sign-in or from a proxy says who is using it."""
        request = self.request
        name = request.headers.get("x-forwarded-user") or (self.sign_in and self.sign_in.name)
        who = f"{name[:100]}, with the {self.role} token" if name else f"the {self.role} token"
        if request.client:
            who += f" from {request.client.host}"
        return Actor(Interface.API if is_api(request) else Interface.DASHBOARD, who)

    def explain(self, subject: int | str) -> list[str]:
        """What `fusee why` says of a job, a schedule or a task."""
        return why.explain(self.database, subject, prefix=self.site.command)

    def read(self, query: Callable[..., T], *values: Any) -> T:
        """Runs one of the store's queries, which all begin with a session and the app."""

        def run(db: Session) -> T:
            return query(db, self.database.app, *values)

        return self.database.read(run)

    def url(self, path: str, /, **query: object) -> str:
        given = urlencode({name: value for name, value in query.items() if value})
        return f"{self.prefix}{path}?{given}" if given else f"{self.prefix}{path}"

    def number(self, name: str, *, default: int, low: int, high: int) -> int:
        text = self.query.get(name, str(default))
        if not re.fullmatch(r"[0-9]{1,9}", text) or not low <= int(text) <= high:
            raise UsageError(f"{name} is {text[:50]!r}; give a whole number, {low} to {high}.")
        return int(text)

    @property
    def job(self) -> int:
        return job_id(self.request.path_params["id"])

    @property
    def name(self) -> str:
        return str(self.request.path_params["name"])


def job_id(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise NotFound(f"There is no job {text[:50]!r}; a job's id is a number.")
    return int(text)


def job_filter(given: Mapping[str, Any]) -> Filter:
    state, task, queue = (given.get(key) or None for key in ("state", "task", "queue"))
    wanted = Filter(
        state=state and state.lower(),
        task=task,
        queue=queue,
        search=given.get("q") or None,
        host=given.get("host") or None,
        since=parse_since(given["since"]) if given.get("since") else None,
        internal=given.get("internal") in (True, "true", "1"),
        like=job_id(str(given["like"])) if given.get("like") else None,
    )
    return wanted._replace(state=None, retrying=True) if wanted.state == "retrying" else wanted
