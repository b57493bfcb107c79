"""A job's orphan whose environment cannot be read, as that of a protected program on macOS."""

import os
import subprocess
import sys

import psutil
import pytest
from support.project import alive
from support.waiting import until

from fusee.model.jobs.outcome import TIMEOUT, Outcome
from fusee.node.keeper.children import Children
from fusee.system.processes import ledger, tree

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs sessions")

# It starts a process with no marker in a new session, which ignores TERM, and exits on a line.
PARENT = """
import signal, subprocess, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print(subprocess.Popen(["/bin/sleep", "600"], env={}, start_new_session=True).pid, flush=True)
signal.signal(signal.SIGTERM, signal.SIG_DFL)
sys.stdin.readline()
"""


@pytest.mark.parametrize("orphaned", ["before the timeout", "by the TERM"])
def test_an_orphan_that_was_seen_once_ends_with_its_job(tmp_path, monkeypatch, orphaned):
    monkeypatch.setattr(tree, "MARKER_MAY_BE_HIDDEN", True)
    ledger.create(path := str(tmp_path / "ledger"))
    children = Children(os.urandom(20).hex()[: ledger.KEY_LENGTH], ledger.Ledger(path))
    child = children.add(1, is_worker=False)
    argv = ["sh", "-c", '"$0" -c "$1"; echo orphaned; read line', sys.executable, PARENT]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(argv, start_new_session=True, **pipes) as command:
        orphan = psutil.Process(int(command.stdout.readline()))
        try:
            ledger.enter(child.slot, command.pid)
            child.slot[ledger.JOB] = 7
            if orphaned == "before the timeout":
                children.remember_descendants()
                command.stdin.write(b"\n")
                assert command.stdout.readline() == b"orphaned\n"
            children.terminate(child, Outcome(TIMEOUT), grace=0.2)

            def finished():
                if command.poll() is not None:
                    children.note_exits([(command.pid, command.returncode)])
                return list(children.finish())

            until(finished)
            assert not alive(orphan.pid)
        finally:
            if orphan.is_running():
                orphan.kill()
