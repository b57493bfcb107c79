"""A tree's members are known by their Job Object, and controlled through their handles."""

import contextlib
import sys
from collections.abc import Mapping

from fusee.system.common.process import Process
from fusee.system.windows import jobs, kernel, processes, signals

assert sys.platform == "win32"

KILLED = 0xC000013A  # Windows itself gives this exit code for Ctrl-C.
_TERMINATE = 0x1
_SUSPEND_RESUME = 0x800
_terminate = kernel.function("TerminateProcess")
_suspend = kernel.function("NtSuspendProcess", "ntdll")
resume_handle = kernel.function("NtResumeProcess", "ntdll")


def table() -> dict[int, Process]:
    """Each branch below a job's root counts as a session, and so is spared or ended as a whole."""
    found: dict[int, Process] = {}
    for pid in processes.all_pids():
        with contextlib.suppress(OSError):
            if process := processes.read(pid):
                found[pid] = process
    for root in jobs.by_root:
        branches: dict[int, int] = {}
        for process in sorted(job_object_members(root, found), key=lambda process: process.started):
            session = branches.get(process.parent, process.pid)
            branches[process.pid] = session
            found[process.pid] = process._replace(session=session)
    return found


def job_object_members(root: int, table: Mapping[int, Process]) -> list[Process]:
    job = jobs.by_root.get(root)
    if job is None:
        return []
    return [table[pid] for pid in job.pids() if pid in table and pid != root]


def suspend(process: Process) -> None:
    with processes.opened(process, _SUSPEND_RESUME) as handle:
        _suspend(handle)


def resume(process: Process) -> None:
    with processes.opened(process, _SUSPEND_RESUME) as handle:
        resume_handle(handle)


def ask_to_end(process: Process) -> None:
    """One that does not listen ends at once, like a POSIX process with no handler."""
    try:
        signals.send(process, "SIGTERM")
    except ProcessLookupError:
        kill(process)
        if job := jobs.by_root.get(process.pid):  # This gets a child that it was just starting.
            job.kill(KILLED)


def kill(process: Process) -> None:
    with processes.opened(process, _TERMINATE) as handle:
        _terminate(handle, KILLED)
