"""Stops, reloads and restarts the daemon that holds a PID file, and waits for the result."""

import glob
import os
import time
from collections.abc import Callable, Iterator

from fusee.daemon import pidfile
from fusee.daemon.pidfile import State
from fusee.errors import FuseeError
from fusee.system import services
from fusee.system.clock import ticks
from fusee.system.processes import identity, signals
from fusee.timing.durations import format_duration


def stop(state: State, timeout: float, *, now: bool = False) -> None:
    """A node ends its running jobs at the second request, so that one is sent only for `now`."""
    if state.phase != "stopping":
        _signal(state, "SIGTERM")
    advice = (
        "it exits once the jobs that its log names have finished, and `fusee daemon stop --now` "
        "ends them"
    )
    for _ in _polls(timeout, f"PID {state.pid} is still stopping", advice):
        current = pidfile.read_state(state.file)
        if current and current.predecessor == state.process:  # A restart has crossed our request.
            state = current
            _signal(state, "SIGTERM")
        if not state.is_alive and not (
            current and current.successor and current.successor.is_alive
        ):
            return
        # Two signals sent at once may arrive as one, so the first must be seen to have worked.
        if now and current and current.phase == "stopping":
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


def restart(state: State, timeout: float, new_file: str) -> State:
    """Returns the new node's state. `new_file` is its PID file if the app has another database."""
    if state.phase != "running":
        raise FuseeError(f"PID {state.pid} is {state.phase}; restart it once it is running.")
    if state.restart_obstacle:
        raise FuseeError(
            f"PID {state.pid} cannot hand over to a new node: {state.restart_obstacle}. Start "
            "another node, and then stop this one."
        )
    asked = ticks()
    _signal(state, "SIGUSR2")
    for _ in _polls(timeout, f"PID {state.pid} is still in charge, and its successor is starting"):
        was_alive = state.is_alive
        states = [one for one in map(pidfile.read_state, (state.file, new_file)) if one]
        for current in states:
            if current.predecessor == state.process and current.announcement is not None:
                return current
            if current.restart_began >= asked:
                raise FuseeError(f"PID {state.pid} stays in charge. {current.restart_error}")
        if not was_alive and not any((one.successor or one.process).is_alive for one in states):
            break
    raise FuseeError(f"PID {state.pid} has stopped, and no node has taken over; see its log.")


def of_services(wanted: Callable[[State], bool]) -> list[str]:
    """The PID files that systemd's services keep in their own folders, out of a user's sight."""
    paths = sorted(glob.glob(os.path.join(services.state_folder("*"), "*.pid")))
    return [path for path in paths if (state := pidfile.read_state(path)) and wanted(state)]


def _signal(state: State, name: str) -> None:
    process = identity.find(state.pid)
    try:
        if process and process.started == state.started:
            signals.send(process, name)
    except ProcessLookupError:
        return
    except PermissionError:
        raise FuseeError(f"PID {state.pid} is another user's; run this as that user.") from None


def _polls(timeout: float, what: str, advice: str = "its log may say why") -> Iterator[None]:
    """Yields each time that the caller should look again, and raises once the time is up."""
    deadline = time.monotonic() + timeout
    yield
    while time.monotonic() < deadline:
        time.sleep(0.01)
        yield
    raise FuseeError(f"{what} after {format_duration(timeout)}; {advice}.")
