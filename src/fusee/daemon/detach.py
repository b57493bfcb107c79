"""Starts a node in the background, and waits to hear how its start went.

The node is a new process. At first its standard output is a pipe to the caller. It sends one
`StartReport` down that pipe, and then closes it.
"""

import contextlib
import os
import sys
from typing import Any

import msgspec

from fusee.errors import FuseeError, UsageError
from fusee.node.settings import Program
from fusee.system.processes import background

_VARIABLE = "FUSEE_DETACHED"
_REPORT_PREFIX = "\0fusee "  # It tells the report from whatever else the node prints.
_LINES_SHOWN = 40


class StartOrder(msgspec.Struct):
    program: Program
    options: dict[str, Any]


class StartReport(msgspec.Struct):
    lines: list[str]  # These are for the user to read.
    failed: bool = False
    is_usage_error: bool = False

    def encode(self) -> str:
        return f"\n{_REPORT_PREFIX}{msgspec.json.encode(self).decode()}"


def is_detached() -> bool:
    """True once, in the process that `launch` started. Its children must not think so too."""
    return os.environ.pop(_VARIABLE, None) is not None


def launch(program: Program | None, options: dict[str, Any]) -> list[str]:
    """Returns the lines to show. Without a program, this process's command line is run again."""
    if program:
        # The order goes by standard input, since anyone can read a process's arguments.
        arguments = ["-P", "-m", "fusee.daemon"]
        order = msgspec.json.encode(StartOrder(program, options))
    else:
        arguments = sys.orig_argv[1:]
        order = b""
    output = []
    report = None
    with background.start([sys.executable, *arguments], {**os.environ, _VARIABLE: "1"}) as process:
        assert process.stdin and process.stdout
        with contextlib.suppress(OSError), process.stdin:
            process.stdin.write(order)
        # After a failure we read on to the end, so that the node is gone when we return.
        for data in process.stdout:
            line = data.decode(errors="replace")
            if not line.startswith(_REPORT_PREFIX):
                output.append(line)
                continue
            report = msgspec.json.decode(line.removeprefix(_REPORT_PREFIX), type=StartReport)
            if not report.failed:
                background.leave_running(process)
                return report.lines
    if report is None:
        last_lines = "".join(output[-_LINES_SHOWN:])
        raise FuseeError(f"The daemon ended before it was ready.\n{last_lines}".strip())
    message = "\n".join(report.lines)
    raise UsageError(message) if report.is_usage_error else FuseeError(message)
