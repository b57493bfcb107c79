"""Stops and reloads the daemon that holds a PID file, and waits for the result."""

import time
from collections.abc import Iterator

from fusee.daemon import pidfile
from fusee.daemon.pidfile import State
from fusee.errors import FuseeError
from fusee.system.clock import ticks
from fusee.system.processes import identity, signals
from fusee.timing.durations import format_duration


def stop(state: State, timeout: float, *, now: bool = False) -> None:
    """A node ends its running jobs at the second request, so that one is sent only for `now`."""
    if state.phase != "stopping":
        _signal(state, "SIGTERM")
    for _ in _polls(timeout, f"PID {state.pid} is still stopping"):
        if not state.is_alive:
            return
        # Two signals sent at once may arrive as one, so the first must be seen to have worked.
        if now and (current := pidfile.read_state(state.file)) and current.phase == "stopping":
            _signal(state, "SIGTERM")
            now = False


def reload(state: State, timeout: float) -> None:
    asked = ticks()
    _signal(state, "SIGHUP")
    for _ in _polls(timeout, f"PID {state.pid} has not finished its reload"):
        current = pidfile.read_state(state.file) or state
        if not state.is_alive or current.phase == "stopping":
            raise FuseeError(f"PID {state.pid} is stopping, so it has not loaded the new code.")
        if current.load_began >= asked:
            if current.load_error:
                raise FuseeError(f"The old code keeps running. {current.load_error}")
            return


def _signal(state: State, name: str) -> None:
    process = identity.find(state.pid)
    try:
        if process and process.started == state.started:
            signals.send(process, name)
    except ProcessLookupError:
        return
    except PermissionError:
        raise FuseeError(f"PID {state.pid} is another user's; run this as that user.") from None


def _polls(timeout: float, what: str) -> Iterator[None]:
    """Yields each time that the caller should look again, and raises once the time is up."""
    deadline = time.monotonic() + timeout
    yield
    while time.monotonic() < deadline:
        time.sleep(0.01)
        yield
    raise FuseeError(f"{what} after {format_duration(timeout)}; its log may say why.")
