"""Starts a node in the background, and waits to hear how its start went.

The node is a new process. At first its standard output is a pipe to the caller. It sends one
`StartReport` down that pipe, and then closes it.
"""

import contextlib
import os
import subprocess
import sys
from typing import Any, NamedTuple

import msgspec

from fusee.errors import FuseeError, UsageError
from fusee.node.settings import Program
from fusee.system.processes import background
from fusee.system.processes.identity import ProcessId

_VARIABLE = "FUSEE_DETACHED"
_REPORT_PREFIX = "\0fusee "  # It tells the report from whatever else the node prints.
_LINES_SHOWN = 40
DETACHED = {_VARIABLE: "1"}


class StartOrder(msgspec.Struct):
    program: Program
    options: dict[str, Any]


class StartReport(msgspec.Struct):
    lines: list[str]  # These are for the user to read.
    failed: bool = False
    is_usage_error: bool = False
    process: ProcessId | None = None  # A successor gives this and its PID file.
    pidfile: str | None = None

    def encode(self) -> str:
        return f"\n{_REPORT_PREFIX}{msgspec.json.encode(self).decode()}"


class Invocation(NamedTuple):
    """What starts a node."""

    argv: list[str]
    order: bytes  # It goes by standard input, since anyone can read a process's arguments.

    @classmethod
    def of(cls, program: Program | None, options: dict[str, Any]) -> "Invocation":
        """Without a program, this process's command line is run again."""
        if program is None:
            return cls([sys.executable, *sys.orig_argv[1:]], b"")
        order = msgspec.json.encode(StartOrder(program, options)) + b"\n"
        return cls([sys.executable, "-P", "-m", "fusee.daemon"], order)


def is_detached() -> bool:
    """True once, in the process that `launch` started. Its children must not think so too."""
    return os.environ.pop(_VARIABLE, None) is not None


def launch(invocation: Invocation) -> list[str]:
    """Returns the lines to show."""
    with background.start(invocation.argv, {**os.environ, **DETACHED}) as process:
        assert process.stdin
        with contextlib.suppress(OSError), process.stdin:
            process.stdin.write(invocation.order)
        report = read_report(process)
    if report.failed:
        message = "\n".join(report.lines)
        raise UsageError(message) if report.is_usage_error else FuseeError(message)
    return report.lines


def read_report(process: "subprocess.Popen[bytes]") -> StartReport:
    """Waits until the node is ready, or has ended."""
    assert process.stdout
    output = []
    report = None
    # After a failure we read on to the end, so that the node is gone when we return.
    for data in process.stdout:
        line = data.decode(errors="replace")
        if not line.startswith(_REPORT_PREFIX):
            output.append(line)
            continue
        report = msgspec.json.decode(line.removeprefix(_REPORT_PREFIX), type=StartReport)
        if not report.failed:
            background.leave_running(process)
            return report
    if report:
        return report
    last_lines = "".join(output[-_LINES_SHOWN:]).strip() or "Its log may say why."
    return StartReport(["The daemon ended before it was ready.", last_lines], failed=True)
