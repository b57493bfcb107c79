"""A daemon's locked PID file, and beside it the state that `fusee daemon` reads."""

import contextlib
import os
import stat
import time
from urllib.parse import quote

import msgspec

from fusee.errors import FuseeError, UsageError
from fusee.model.text import addresses
from fusee.store.db.drivers import driver_for
from fusee.system.files import access, filelock, lockfolder, lockowners
from fusee.system.processes.identity import ProcessId

_STATE = ".state"
_HANDOVER_TIME = 30.0  # It takes milliseconds, unless the new node is waiting for its database.


class State(msgspec.Struct):
    file: str  # This is the path of the PID file.
    pid: int
    started: float  # This is a time on the process clock.
    phase: str = "starting"  # Later it is "running", and then "stopping".
    database: str | None = None  # It has no password.
    app: str | None = None
    origins: list[str] = []  # These stand for the app's module and files.
    node: int | None = None
    log: str | None = None
    shutdown_timeout: float | None = None
    load_began: int = 0  # When the last finished load of the app began, in `ticks`.
    load_error: str | None = None
    announcement: list[str] | None = None  # its companions' first lines, once they are complete
    # A node that does not know the signal for a restart would die of it.
    restart_obstacle: str | None = "it runs a release of Fusee that has no restarts"
    restart_began: int = 0  # When the last restart that failed began, in `ticks`.
    restart_error: str | None = None
    successor: ProcessId | None = None  # It is about to lock the PID file.
    predecessor: ProcessId | None = None
    retiring: list[ProcessId] = []  # The nodes that it has replaced, and that still run jobs.

    @property
    def process(self) -> ProcessId:
        return ProcessId(self.pid, self.started)

    @property
    def is_alive(self) -> bool:
        return self.process.is_alive


def default_path(database: str, app: str, suffix: str) -> str:
    """Beside a SQLite file, where every user looks in the same place; else in the state folder."""
    name = "" if app == "default" else f".{quote(app, safe='')}"
    if addresses.kind_of(database) == addresses.SQLITE:
        return f"{os.path.realpath(database)}{name}.{suffix}"
    return os.path.join(driver_for(database, durable=True).run_folder(), f"daemon{name}.{suffix}")


class PidFile:
    def __init__(self, path: str) -> None:
        self.path = path
        self.state = State(path, *ProcessId.own())
        try:
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            self._fd = self._lock()
            os.ftruncate(self._fd, 0)
            os.lseek(self._fd, 0, os.SEEK_SET)
            os.write(self._fd, b"%d\n" % os.getpid())
        except OSError as error:
            raise _unusable(path, error) from None
        self.publish()

    def _lock(self) -> int:
        deadline = time.monotonic() + 0.3  # `daemon status` holds the lock for an instant.
        while True:
            with contextlib.suppress(FileExistsError):
                os.close(lockfolder.create(self.path, 0o644))
            with contextlib.ExitStack() as undo, contextlib.suppress(FileNotFoundError):
                fd = os.open(self.path, os.O_RDWR | getattr(os, "O_NOFOLLOW", 0))
                undo.callback(os.close, fd)
                pid = _read_pid(fd)
                # A daemon that stops removes the file, perhaps the very one that we have open.
                is_ours = filelock.try_lock(fd) and not _is_changing_hands(self.path)
                if is_ours and os.path.samestat(os.fstat(fd), os.stat(self.path)):
                    undo.pop_all()
                    return fd
                if time.monotonic() > deadline:
                    raise FuseeError(
                        f"A daemon is already running as PID {pid}, and holds {self.path}. Stop it "
                        "with `fusee daemon stop`, or give a second one its own PID file."
                    )
            time.sleep(0.01)

    def publish(self) -> None:
        path = self.path + _STATE
        draft = f"{path}.{os.urandom(4).hex()}"
        try:
            with open(lockfolder.create(draft, 0o600), "wb") as file:
                file.write(msgspec.json.encode(self.state))
            access.replace(draft, path)
        except OSError:  # A full disk must not end the node.
            with contextlib.suppress(OSError):
                os.unlink(draft)

    def hand_over(self, successor: ProcessId) -> None:
        """Until the successor has the lock, the state keeps it from everyone else."""
        self.state.successor = successor
        self.publish()
        os.close(self._fd)

    def release(self) -> None:
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(self._fd), os.stat(self.path)):
                os.unlink(self.path + _STATE)
                os.unlink(self.path)
        os.close(self._fd)
        lockfolder.remove_closed(self.path)


def _read_pid(fd: int) -> int:
    """Returns 0 for an empty file."""
    if stat.S_ISREG(os.fstat(fd).st_mode):
        text = os.read(fd, 64).strip() or b"0"
        if text.isdigit() and len(text) <= 10:
            return int(text)
    raise OSError(0, "it holds something other than a PID")


def _unusable(path: str, error: OSError) -> UsageError:
    reason = "it is a symlink" if os.path.islink(path) else error.strerror
    return UsageError(f"The PID file {path} cannot be used: {reason}. Give another path.")


def read_state(path: str) -> State | None:
    with contextlib.suppress(OSError, msgspec.MsgspecError), open(path + _STATE, "rb") as file:
        return msgspec.json.decode(file.read(1 << 20), type=State)
    return None


def _is_changing_hands(path: str) -> bool:
    state = read_state(path)
    successor = state.successor if state else None
    return successor is not None and successor.pid != os.getpid() and successor.is_alive


def running(path: str) -> State | None:
    """The daemon that holds the file. No PID comes from here that the kernel has not confirmed."""
    deadline = time.monotonic() + _HANDOVER_TIME
    while True:
        before = read_state(path)
        if state := _holder(path):
            return state
        # In a restart nobody holds the lock for an instant, and then the state changes.
        is_settled = not _is_changing_hands(path) and read_state(path) == before
        if is_settled or time.monotonic() > deadline:
            return None
        time.sleep(0.01)


def _holder(path: str) -> State | None:
    try:
        with open(lockfolder.open_existing(path), "rb", buffering=0) as file:
            pid = _read_pid(file.fileno())
            status = os.fstat(file.fileno())
            if filelock.try_lock(file.fileno(), shared=True):
                return None
    except FileNotFoundError:
        return None
    except OSError as error:
        raise _unusable(path, error) from None
    # A daemon writes its PID and its state just after it has taken the lock, so we may be early.
    deadline = time.monotonic() + 0.4
    while True:
        is_last_look = time.monotonic() > deadline
        state = read_state(path)
        pid_agrees = state is not None and pid in (0, state.pid)
        if state and pid_agrees and state.is_alive and lockowners.holds(state.pid, path, status):
            return state
        if not os.path.exists(path) or _is_changing_hands(path):
            return None
        if is_last_look:
            break
        time.sleep(0.02)
    raise FuseeError(
        f"{path} is locked, but nothing confirms that PID {pid} is a Fusee daemon that holds it, "
        "so it is left alone. If it is another user's or in a container, run this command there."
    )
