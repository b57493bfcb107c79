"""Real processes for the lock tests. Each has its own session, which is killed afterwards."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

PRELUDE = "import os, sys, time, signal\nfrom fusee import LockHeld, lock, single_instance\n"


class Child(subprocess.Popen):
    def line(self):
        return self.stdout.readline().strip()

    def finish(self, text=""):
        """Closes its input and waits, and gives the exit code. Sets `out` and `err`."""
        self.out, self.err = self.communicate(text, timeout=60)
        return self.returncode


class Processes:
    def __init__(self):
        self.started = []
        self.interpreter = sys.executable

    def start(self, *argv, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        child = Child(list(map(str, argv)), text=True, start_new_session=True, **pipes | options)
        self.started.append(child)
        return child

    def python(self, code, *arguments, **options):
        code = PRELUDE + textwrap.dedent(code)
        return self.start(self.interpreter, "-uc", code, *arguments, **options)

    def holder(self, name, **options):
        """A Python process that holds the lock until its input closes."""
        child = self.python(f"with lock({name!r}): print('in'); sys.stdin.read()", **options)
        assert child.line() == "in", child.stderr.read()
        return child

    def wrapper(self, *words, **options):
        return self.start(self.interpreter, "-m", "fusee", "lock", *words, **options)

    def wrapped(self, *words, **options):
        """A wrapper whose command, `command_pid`, runs until its input closes."""
        code = "import os, sys; print(os.getpid(), flush=True); sys.stdin.read()"
        child = self.wrapper(*words, "--", sys.executable, "-c", code, **options)
        child.command_pid = int(child.line() or pytest.fail(child.stderr.read()))
        return child

    def fusee(self, *words, **options):
        """Runs the command line to its end."""
        child = self.start(self.interpreter, "-m", "fusee", *words, **options)
        child.finish()
        return child

    def lock(self, *words, **options):
        return self.fusee("lock", *words, **options)


@pytest.fixture
def run():
    processes = Processes()
    yield processes
    for child in processes.started:
        if os.name == "posix" and child.returncode is None:  # not reaped, so the PID is still its
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
        child.kill()
        with contextlib.suppress(BrokenPipeError), child:
            pass


@pytest.fixture
def folder():
    return Path(os.environ["FUSEE_LOCK_DIR"])


@pytest.fixture
def lock_file(folder):
    """Gives the path of a name's file."""
    from fusee.locks.local.files.named import NamedFile, folders

    return lambda name: Path(NamedFile(name, folders()[0]).path)


@pytest.fixture
def strays():
    """Takes the PID of a process that left its session, to kill it afterwards."""
    from fusee.system.processes import identity as processes

    known = []

    def add(text):
        known.append((int(text), processes.start_time(int(text))))
        return int(text)

    yield add
    for pid, started in known:
        if processes.is_alive(pid, started):
            os.kill(pid, signal.SIGKILL)
