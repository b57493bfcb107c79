"""Records the asyncio tasks that an attempt starts, and ends them if it does not succeed."""

import asyncio
import sys
from collections.abc import Awaitable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from types import FrameType
from typing import Any
from weakref import WeakSet, ref

from fusee.worker.context import RunningJob, current_async
from fusee.worker.runners.job_threads import ThreadCall
from fusee.worker.runners.leftovers import POLL_INTERVAL, Leftovers
from fusee.worker.runners.spawned_work import (
    in_run_in_executor,
    is_library,
    module_of,
    owner_for,
    owner_in_context,
)
from fusee.worker.spawn_records import Owner

# These modules make a task only because their caller asks for one.
_TASK_MAKERS = frozenset({"asyncio.tasks", "asyncio.taskgroups", "asyncio.base_events"})

_tracked_loops = WeakSet[asyncio.AbstractEventLoop]()
_shielded = WeakSet[asyncio.Task[Any]]()


def track(loop: asyncio.AbstractEventLoop) -> None:
    """It wraps the loop's methods, so a task factory that a hook or a job sets is left in place."""
    if loop in _tracked_loops:
        return
    _tracked_loops.add(loop)
    create_task, run_in_executor = loop.create_task, loop.run_in_executor

    def create_owned_task(coro: Any, **options: Any) -> "asyncio.Task[Any]":
        owner = _owner()
        if owner is None:
            return create_task(coro, **options)
        caller, helper = _origin(sys._getframe(1))
        if helper != "gather" and is_library(caller):
            library = Owner(owner.work)
            token = owner_in_context.set(library)  # The new task copies the context.
            try:
                task = create_task(coro, **options)
            finally:
                owner_in_context.reset(token)
            library.library_task = ref(task)
            return task
        task = create_task(coro, **options)
        owner.work.tasks[task] = owner
        if helper == "shield":
            _shielded.add(task)
        return task

    def run_in_owned_executor(executor: Any, func: Any, *args: Any) -> Any:
        is_thread_pool = executor is None or type(executor) is ThreadPoolExecutor
        if not is_thread_pool and (owner := _owner()):
            executor = _RecordingExecutor(executor, owner)
        # A thread pool records its own calls, and with this set it does so even for a library.
        token = in_run_in_executor.set(True)
        try:
            return run_in_executor(executor, func, *args)
        finally:
            in_run_in_executor.reset(token)

    vars(loop).update(create_task=create_owned_task, run_in_executor=run_in_owned_executor)


def _owner() -> Owner | None:
    if owner := owner_in_context.get():
        return owner
    job = current_async.get()
    return owner_for(job) if job else None


def _origin(frame: FrameType) -> tuple[FrameType, str]:
    """The code that asked for a task, and the name of the asyncio function that it called."""
    helper = ""
    while module_of(frame) in _TASK_MAKERS and frame.f_back:
        helper = frame.f_code.co_name
        frame = frame.f_back
    return frame, helper


class _RecordingExecutor(Executor):
    """The loop's own future is done once it is cancelled, though the call may still be running."""

    def __init__(self, executor: Executor, owner: Owner) -> None:
        self._executor = executor
        self._owner = owner

    def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        future = self._executor.submit(function, *args, **kwargs)
        self._owner.add_call(future)
        return future


async def await_for(job: RunningJob, awaitable: Awaitable[Any]) -> Any:
    """Awaits what a plain function has returned, as a decorator around an async one does."""
    track(asyncio.get_running_loop())
    owner = owner_for(job)
    owner_in_context.set(owner)
    if task := asyncio.current_task():
        owner.work.tasks[task] = owner
    return await awaitable


async def end_all(leftovers: Leftovers, call: ThreadCall | None = None) -> None:
    """Returns when the attempt's tasks, calls and processes are gone, and its own `call`."""
    work = leftovers.work
    ending: set[asyncio.Task[Any]] = set()
    while True:
        # A task that is cleaning up may start others to help, so those wait for the next round.
        if not ending:
            ending = {
                task for task, owner in work.tasks.items() if not (task.done() or owner.is_spared)
            }
        for task in ending:
            # A second cancel would cut its cleanup short, so that waits until the grace is over.
            if task not in _shielded and (not task.cancelling() or leftovers.is_grace_over):
                task.cancel()
        if not leftovers.step(
            tasks=len(ending), is_in_call=bool(call and not call.returned.is_set())
        ):
            return
        if ending:
            _, ending = await asyncio.wait(ending, timeout=POLL_INTERVAL)
        else:
            await asyncio.sleep(POLL_INTERVAL)
