"""Gives new jobs their meta: that of the running job, the caller's own, and what hooks add."""

import contextlib
import copy
import itertools
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from msgspec import structs

from fusee.model import options as opts
from fusee.model.calls.new_jobs import NewJobs, Stages
from fusee.model.declarations.registry import Registry

if TYPE_CHECKING:
    from fusee.worker.context import RunningJob


class Enqueueing:
    """What an `on_enqueue` hook is given: one or more jobs of a task that are to be stored."""

    def __init__(self, task: str, queue: str | None, count: int, meta: dict[str, Any]) -> None:
        self.task = task
        self.queue = queue  # It is None if only a node knows the task.
        self.count = count
        self.meta = meta  # The hook may change it.
        self.ids: list[int] = []  # A hook that yields finds these filled in afterwards.


def running_job() -> "RunningJob | None":
    # A process that has run no job has not imported this, and need not pay for doing so.
    context = sys.modules.get("fusee.worker.context")
    return context.running() if context else None


def _inherited_meta() -> dict[str, Any]:
    job = running_job()
    return job.meta if job and job._claim.meta else {}


def are_needed(registry: Registry) -> bool:
    return bool(registry.on_enqueue or _inherited_meta())


class Hooked:
    """The stages as they are to be stored."""

    def __init__(self) -> None:
        self.stages: Stages = []
        self.told: list[Enqueueing] = []

    def stored_as(self, stored: list[list[int]]) -> list[list[int]]:
        ids = itertools.chain.from_iterable(stored)
        for enqueueing in self.told:
            enqueueing.ids = list(itertools.islice(ids, enqueueing.count))
        return stored


@contextlib.contextmanager
def applied(registry: Registry, stages: Stages) -> Iterator[Hooked]:
    hooked, inherited = Hooked(), _inherited_meta()
    with contextlib.ExitStack() as open_hooks:

        def with_meta(new: NewJobs) -> NewJobs:
            meta = copy.deepcopy(inherited | (new.options.get("meta") or {}))
            queue = new.options.get("queue") or (new.task and opts.get(new.task.options, "queue"))
            hooked.told.append(told := Enqueueing(new.name, queue, len(new.payloads), meta))
            for hook in registry.on_enqueue:
                open_hooks.enter_context(hook(told))
            checked = opts.CALL["meta"](told.meta, f"The meta of {new.name}")
            return structs.replace(new, options=new.options | {"meta": checked})

        hooked.stages = [list(map(with_meta, stage)) for stage in stages]
        try:
            yield hooked
        except BaseException as error:
            open_hooks.__exit__(type(error), error, error.__traceback__)
            raise  # No hook can make a job that was not stored count as stored.
