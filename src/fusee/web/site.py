"""One dashboard's settings and state, and one request to it."""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import urlencode

from starlette.requests import Request

from fusee.errors import NotFound, UsageError
from fusee.model.registry import Handler
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.queries.job_queries import Filter
from fusee.web.access import Access
from fusee.web.replies import prefix_of

T = TypeVar("T")
_DEAR, _REUSE, _LONGEST = 0.005, 100, 10.0


class Site:
    def __init__(
        self,
        database: Callable[[], Database],
        access: Access,
        handlers: Mapping[str, Handler],
        allow_commands: bool,
    ) -> None:
        self.database = database
        self.access = access
        self.allow_commands = allow_commands
        self._handlers = handlers
        self._loaded = time.time()
        self._kept: dict[object, tuple[float, Any]] = {}
        self._guards: dict[object, threading.Lock] = {}

    def handler(self, task: str) -> Handler | None:
        """None once its file has changed: a node that reloads then knows the task better."""
        handler = self._handlers.get(task)
        module = sys.modules.get(getattr(handler and handler.function, "__module__", ""))
        try:
            changed = os.path.getmtime(getattr(module, "__file__", None) or "") > self._loaded
        except OSError:
            changed = False
        return None if changed else handler

    def shared(self, read: Callable[[Database], T]) -> T:
        """A dear summary is reused for a while, so that many open pages cost what one does."""
        with self._guards.setdefault(read, threading.Lock()):
            kept, began = self._kept, time.monotonic()
            until, value = kept.get(read, (0.0, None))
            if began >= until:
                value = read(self.database())
                if (cost := time.monotonic() - began) > _DEAR:
                    kept[read] = began + min(cost * _REUSE, _LONGEST), value
            return value  # type: ignore[no-any-return]

    def forget(self) -> None:
        """Whoever has changed something sees it at once."""
        self._kept = {}


class Call:
    def __init__(self, site: Site, request: Request) -> None:
        self.site = site
        self.request = request
        self.database = site.database()
        self.role: str | None = request.scope["fusee"][0]
        self.body: bytes = request.scope["fusee"][1]
        self.query = {name: value for name, value in request.query_params.items() if value}
        self.prefix = prefix_of(request)

    @cached_property
    def now(self) -> int:
        return self.database.read(lambda db: db.now())

    def read(self, query: Callable[..., T], *values: Any) -> T:
        """Runs one of the store's queries, which all begin with a session and the app."""

        def run(db: Session) -> T:
            return query(db, self.database.app, *values)

        return self.database.read(run)

    def url(self, path: str, /, **query: object) -> str:
        given = urlencode({name: value for name, value in query.items() if value})
        return f"{self.prefix}{path}{'?' * bool(given)}{given}"

    def number(self, name: str, default: int, low: int, high: int) -> int:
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


def job_filter(given: Mapping[str, str]) -> Filter:
    state, task, queue, search = (given.get(key) or None for key in ("state", "task", "queue", "q"))
    state = state and state.lower()
    if state == "retrying":
        return Filter("scheduled", task, queue, True, search)
    return Filter(state, task, queue, False, search)
