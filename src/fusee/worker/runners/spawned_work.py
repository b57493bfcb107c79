"""Records which attempt started each asyncio task, thread, executor call and process.

A worker is shared by start hooks, earlier jobs, neighbours and libraries, so a failure may end only
what is known to be its own. The record is made as each thing starts, and an attempt that starts
nothing has none.
"""

import contextlib
import functools
import os
import shlex
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from multiprocessing.process import BaseProcess
from types import FrameType
from typing import Any

from fusee.model.jobs.raises import Terminated
from fusee.system.processes import background
from fusee.worker.capture import child_output
from fusee.worker.capture.streams import Stream
from fusee.worker.context import Current, RunningJob, current_async
from fusee.worker.requests import ANSWERS_THREAD
from fusee.worker.runners import unrecorded
from fusee.worker.spawn_records import VARIABLE, Owner, SpawnedWork

# These have those indexes among the positional parameters of `Popen`.
_STDOUT_POSITION = 4
_ENV_POSITION = 10
_OUTPUTS = (background.STDOUT, background.STDERR)

_app_packages: set[str] = set()


owner_in_context: ContextVar[Owner | None] = ContextVar("fusee_owner", default=None)
in_run_in_executor = ContextVar("fusee_in_run_in_executor", default=False)
_starts_own_process = ContextVar("fusee_starts_own_process", default=False)


def owner_for(job: RunningJob) -> Owner:
    # Two threads may get here together, and `setdefault` gives both the same record.
    work = job._spawned
    if work is None:
        work = vars(job).setdefault("_spawned", SpawnedWork(job._link.marker))
    return work.job_itself


def current_owner() -> Owner | None:
    if owner := owner_in_context.get():
        return owner
    job = current_async.get()
    # Every thread sees a plain job, even a start hook's, and so does every task while it awaits.
    is_main_thread = threading.current_thread() is threading.main_thread()
    if job is None and is_main_thread and Current.job and not Current.job._is_awaiting:
        job = Current.job
    return owner_for(job) if job else None


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def is_library(frame: FrameType | None) -> bool:
    """Whether the code is from Python or an installed package, other than the app's own."""
    return frame is None or _is_library(module_of(frame), frame.f_code.co_filename)


@functools.lru_cache(maxsize=1024)
def _is_library(module: str, file: str) -> bool:
    package = module.partition(".")[0]
    if package == "fusee":  # Its wrappers may be among the app's tasks.
        return True
    if package in _app_packages:
        return False
    return package in sys.stdlib_module_names or "site-packages" in file or "dist-packages" in file


def track(functions: Iterable[object]) -> None:
    """Call it once in a worker, with the app's tasks. It wraps Python's ways of starting work."""
    for function in functions:
        _app_packages.add(str(getattr(function, "__module__", "")).partition(".")[0])
    _wrap(subprocess.Popen, "__init__", _open_process)
    _wrap(BaseProcess, "start", _start_process)
    if sys.platform != "win32":
        _wrap(os, "system", _run_in_shell)
        _record_every_process()
        for name in ("fork", "forkpty"):
            _wrap(os, name, _fork)
        for name in ("posix_spawn", "posix_spawnp"):
            _wrap(os, name, _posix_spawn)
    _wrap(threading.Thread, "start", _start_thread)
    _wrap(ThreadPoolExecutor, "submit", _submit)
    if pools := sys.modules.get("concurrent.futures.process"):  # It is slow to import.
        _wrap(pools.ProcessPoolExecutor, "submit", _submit)


def _record_every_process() -> None:
    """Whoever they are for. What is in the worker's tree besides these was started by C code."""
    import _posixsubprocess

    def record(holder: object, name: str) -> None:
        original = getattr(holder, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if pid := _pid_in(result):
                unrecorded.recorded.add(pid)
            return result

        setattr(holder, name, wrapper)

    for name in ("fork", "forkpty", "posix_spawn", "posix_spawnp"):
        record(os, name)
    record(_posixsubprocess, "fork_exec")
    record(subprocess, "_fork_exec")


def _pid_in(result: int | tuple[int, int]) -> int:
    """`forkpty` gives a descriptor too. In the child the PID is 0."""
    return result[0] if isinstance(result, tuple) else result


def _wrap(holder: object, name: str, replacement: Callable[..., Any]) -> None:
    original = getattr(holder, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if owner := current_owner():
            return replacement(original, owner, sys._getframe().f_back, *args, **kwargs)
        return original(*args, **kwargs)

    setattr(holder, name, wrapper)


def _open_process(
    original: Any, owner: Owner, caller: FrameType, process: Any, /, *args: Any, **kwargs: Any
) -> None:
    """The marker cannot go in os.environ, from where a neighbour would copy it."""
    processes = owner.processes()
    if len(args) <= _ENV_POSITION:
        env = os.environ if kwargs.get("env") is None else kwargs["env"]
        kwargs["env"] = {**env, VARIABLE: processes.marker}
    names = ("stdout", "stderr") if len(args) <= _STDOUT_POSITION else ()
    inherited = [name for name in names if _is_workers_output(kwargs.get(name))]
    with child_output.pipe_for_process() if inherited else contextlib.nullcontext() as pipe:
        if pipe:
            kwargs |= dict.fromkeys(inherited, pipe)
        original(process, *args, **kwargs)
    processes.add(process.pid)


def _is_workers_output(target: object) -> bool:
    return target in (None, *_OUTPUTS) or isinstance(target, Stream)


def _start_process(
    original: Any, owner: Owner, caller: FrameType | None, process: BaseProcess
) -> None:
    if is_library(caller):  # A pool starts its processes during whichever job first needs them.
        original(process)
        return
    processes = owner.processes()
    token = _starts_own_process.set(True)
    try:
        original(process)
    finally:
        _starts_own_process.reset(token)
    processes.add(process.pid)


def _fork(original: Any, owner: Owner, caller: FrameType | None) -> Any:
    while caller and module_of(caller) in ("os", "pty"):  # These are `os.spawnv` and `pty.fork`.
        caller = caller.f_back
    if is_library(caller) and not _starts_own_process.get():
        return original()
    processes = owner.processes()
    with child_output.pipe_for_process() as pipe:
        result = original()
        if pid := _pid_in(result):
            processes.add(pid)
        elif pipe and not isinstance(result, tuple):  # `forkpty` has given it a terminal.
            background.send_output_to(pipe)
    return result


def _posix_spawn(
    original: Any, owner: Owner, caller: FrameType, path: Any, argv: Any, env: Any, /, **kwargs: Any
) -> int:
    processes = owner.processes()
    env = {**(os.environ if env is None else env), VARIABLE: processes.marker}
    with child_output.pipe_for_process() as pipe:
        if pipe and sys.platform != "win32":
            redirects = [(os.POSIX_SPAWN_DUP2, pipe, target) for target in _OUTPUTS]
            kwargs["file_actions"] = [*redirects, *(kwargs.get("file_actions") or ())]
        pid: int = original(path, argv, env, **kwargs)
    processes.add(pid)
    return pid


def _run_in_shell(original: Any, owner: Owner, caller: FrameType, /, command: Any) -> Any:
    """`os.system` takes no environment and gives no PID, so the shell itself sets the marker."""
    if current_async.get():  # Nor can its output be sent elsewhere, as it must be among neighbours.
        code = subprocess.call(os.fsdecode(command), shell=True)
        return code << 8 if code >= 0 else -code
    processes = owner.processes()
    script = shlex.quote(os.fsdecode(command))
    try:
        return original(f"export {VARIABLE}={processes.marker}; exec /bin/sh -c {script} sh")
    finally:
        processes.add(None)


def _start_thread(
    original: Any, owner: Owner, caller: FrameType | None, thread: threading.Thread
) -> None:
    if is_library(caller):
        if thread.name != ANSWERS_THREAD:
            owner.work.library_threads.add(thread)
    else:
        run, job = thread.run, current_async.get()

        def run_for_owner() -> None:
            vars(thread).pop("run", None)  # The thread would otherwise refer to itself.
            with contextlib.suppress(Terminated):
                _call_for(owner, job, run)

        vars(thread)["run"] = run_for_owner
        owner.work.threads[thread] = owner
    original(thread)


def _submit(
    original: Any,
    owner: Owner,
    caller: FrameType | None,
    executor: Any,
    function: Any,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    # These frames are those of `map`, and of the `run_in_executor` of a job's own event loop.
    while caller and module_of(caller).startswith(("concurrent.futures.", "asyncio.base_events")):
        caller = caller.f_back
    if is_library(caller) and not in_run_in_executor.get():
        future = original(executor, function, *args, **kwargs)  # It may be meant never to return.
        owner.work.library_calls.add(future)
        future.add_done_callback(owner.work.library_calls.discard)
        return future
    # A subclass may send its calls to another interpreter, where an owner cannot follow.
    if type(executor) is ThreadPoolExecutor:
        function = functools.partial(_call_for, owner, current_async.get(), function)
    future = original(executor, function, *args, **kwargs)
    owner.add_call(future)
    return future


def _call_for(
    owner: Owner, job: RunningJob | None, function: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """A thread inherits no context, and the call may print, or start a process."""
    owner_token = owner_in_context.set(owner)
    job_token = current_async.set(job)
    try:
        return function(*args, **kwargs)
    finally:
        current_async.reset(job_token)
        owner_in_context.reset(owner_token)
