"""Checks the arguments of `sleep`, `wait_for` and `run`, and reads what those have stored."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from typing import Any, NamedTuple, Protocol, runtime_checkable

import msgspec

from fusee.errors import UsageError
from fusee.model import limits
from fusee.model.calls.new_jobs import NewJobs, Stages
from fusee.model.jobs.raises import Snooze
from fusee.model.jobs.steps import StepKind
from fusee.model.nodes.messages import OpenWait
from fusee.model.options import check_name
from fusee.timing.durations import Duration
from fusee.timing.typed import shown
from fusee.worker.durable import results
from fusee.worker.durable.results import StepError

_split = msgspec.json.Decoder(list[msgspec.Raw]).decode


@runtime_checkable
class Child(Protocol):
    """What `task.step(…)` gives."""

    def new_job(self, app: str) -> NewJobs: ...
    def result_reader(self) -> Any: ...
    def hooks_for(self, stages: Stages) -> AbstractContextManager[Any]: ...


class Wait(NamedTuple):
    request: OpenWait  # Its key and its place are not known yet.
    read: Callable[[str], Any]  # It turns the stored result into what the call returns.
    child: Child | None = None  # Any of its children leads to the app's `on_enqueue` hooks.

    @contextmanager
    def sending(self, *, is_new: bool) -> Iterator[OpenWait]:
        """The request, with meta for the children if this is the time that enqueues them."""
        if self.child is None or not is_new:
            yield self.request
            return
        with self.child.hooks_for([self.request.children]) as hooked:
            yield msgspec.structs.replace(self.request, children=hooked.stages[0])


def sleep(name: str, until: Duration | datetime) -> Wait:
    request = OpenWait(StepKind.SLEEP, check_name(name, "The sleep's name"))
    _set_end(request, until)
    return Wait(request, lambda result: None)


def signal(names: str | Iterable[str], timeout: Duration | datetime | None) -> Wait:
    is_list = isinstance(names, Iterable) and not isinstance(names, str | bytes)
    listed = [check_name(name, "The signal's name") for name in (names if is_list else [names])]
    if not 0 < len(listed) <= limits.SIGNAL_NAMES:
        raise UsageError(
            f"wait_for got {len(listed):,} names; give from 1 to {limits.SIGNAL_NAMES} of them."
        )
    title = ", ".join(listed)[: limits.NAME]
    request = OpenWait(StepKind.SIGNAL, title, signals=list(dict.fromkeys(listed)))
    if timeout is not None:
        _set_end(request, timeout)

    def read(result: str) -> Any:
        name, value = msgspec.json.decode(result)
        return (name, value) if is_list else value

    return Wait(request, read)


def _set_end(request: OpenWait, when: Duration | datetime) -> None:
    end = Snooze(when)
    if end.at is None:
        request.duration = end.delay
    else:
        request.until = max(end.at, 1)


def children(app: str, name: str, steps: object) -> Wait:
    check_name(name, "The step's name")
    is_list = not isinstance(steps, Child) and isinstance(steps, Iterable)
    given: list[Any] = list(steps) if is_list else [steps]  # type: ignore[call-overload]
    for sample in {type(step): step for step in given}.values():
        if not isinstance(sample, Child):
            raise UsageError(f"{shown(sample)} is no step of a task; write task.step(arguments).")
    jobs = [step.new_job(app) for step in given]
    size = sum(len(one.payloads[0]) for one in jobs)
    if len(jobs) > limits.CHILDREN or size > limits.CHILDREN_BYTES:
        raise StepError(
            f"The step {name!r} has {len(jobs):,} children with {size:,} bytes of arguments, and "
            f"the limits are {limits.CHILDREN:,} and {limits.CHILDREN_BYTES:,}. Split them over "
            "several calls of job.run."
        )

    def read(result: str) -> Any:
        stored = [bytes(text).decode() for text in _split(result)]
        readers = [step.result_reader() for step in given]
        if len(readers) != len(stored):  # The list is not the one whose jobs have run.
            if not is_list:
                raise StepError(f"The step {name!r} has stored {len(stored)} results, and not one.")
            readers = [readers[0] if len(set(readers)) == 1 else results.PLAIN] * len(stored)
        values = [
            None if text == "null" else results.decode(name, text, reader)
            for text, reader in zip(stored, readers, strict=True)
        ]
        return values if is_list else values[0]

    return Wait(OpenWait(StepKind.CHILDREN, name, children=_batches(jobs)), read, *given[:1])


def _batches(jobs: list[NewJobs]) -> list[NewJobs]:
    """Neighbours that differ only in their arguments are inserted by one statement."""
    batches = []
    for _, alike in itertools.groupby(jobs, lambda one: (one.name, one.options, one.after)):
        calls = list(alike)
        payloads = [call.payloads[0] for call in calls]
        keys = [key for call in calls for key in call.keys]
        batches.append(msgspec.structs.replace(calls[0], payloads=payloads, keys=keys))
    return batches
