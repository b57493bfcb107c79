"""Signals are events named after their process. Only Fusee's own processes listen for them."""

import os
import signal
import sys
from collections.abc import Callable

from fusee.system.common.process import Process
from fusee.system.windows import events, processes

assert sys.platform == "win32"

_on_child_exit: list[Callable[[], None]] = []


def send(process: Process, name: str) -> None:
    try:
        events.fire(_event(process, name))
    except FileNotFoundError:
        raise ProcessLookupError(f"process {process.pid} does not listen for {name}") from None


def listen(
    name: str, handler: Callable[[], object], wake: Callable[[], None]
) -> Callable[[], object]:
    def handle() -> None:
        handler()
        wake()

    if name in ("SIGINT", "SIGBREAK"):  # These two do exist, and come from the console.
        number = getattr(signal, name)
        before = signal.signal(number, lambda *_: handle())
        return lambda: signal.signal(number, before or signal.SIG_DFL)
    if name == "SIGCHLD":
        _on_child_exit.append(handle)
        return lambda: _on_child_exit.remove(handle)
    me = processes.read(os.getpid())
    assert me
    return events.listen(_event(me, name), handle)


def child_exited() -> None:
    for handle in _on_child_exit:
        handle()


def deliver_sigterm() -> None:
    """From now on a request to end calls this process's SIGTERM handler, as it would on POSIX."""
    signal.signal(signal.SIGINT, lambda *_: None)  # Only SIGINT cuts `time.sleep` short.
    listen(
        "SIGTERM",
        handler=lambda: signal.raise_signal(signal.SIGTERM),
        wake=lambda: signal.raise_signal(signal.SIGINT),
    )


def _event(process: Process, name: str) -> str:
    return f"{process.pid}-{process.started:.6f}-{name}"
