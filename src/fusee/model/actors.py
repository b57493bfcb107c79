"""Who is asking for a change, and through which interface."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from enum import StrEnum
from typing import NamedTuple


class Interface(StrEnum):
    PYTHON = "python"
    COMMAND_LINE = "command line"
    DASHBOARD = "dashboard"
    API = "api"
    JOB = "job"  # A running job has changed its own schedule.


class Actor(NamedTuple):
    interface: Interface
    who: str | None = None  # None stands for the user of this process.


_ANY_PROGRAM = Actor(Interface.PYTHON)
_actor = ContextVar("fusee_actor", default=_ANY_PROGRAM)


@contextlib.contextmanager
def acting_as(actor: Actor) -> Iterator[None]:
    """An interface says here who is asking, so that no operation can forget to pass that on."""
    token = _actor.set(actor)
    try:
        yield
    finally:
        _actor.reset(token)


def current_actor() -> Actor:
    return _actor.get()
