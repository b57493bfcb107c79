"""Starts a node in the background, and waits to hear how its start went.

The node is a new process. Its first standard output is a pipe to the caller, down which it
sends one verdict before it lets go of it.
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
_MARK = "\0fusee "


class Verdict(msgspec.Struct):
    lines: list[str]  # for the user to read
    failed: bool = False
    misused: bool = False

    def __str__(self) -> str:
        return f"\n{_MARK}{msgspec.json.encode(self).decode()}"


def is_detached() -> bool:
    """True once, in the process that `launch` started. Its children must not think so too."""
    return os.environ.pop(_VARIABLE, None) is not None


def launch(program: Program | None, options: dict[str, Any]) -> list[str]:
    """Without a program, this process's own command line is run again."""
    if program:  # by standard input: anyone can read a password in a process's arguments
        words = ["-P", "-m", "fusee.daemon.detach"]
        order = msgspec.json.encode((program, options))
    else:
        words, order = sys.orig_argv[1:], b""
    said, verdict = [], None
    with background.start([sys.executable, *words], {**os.environ, _VARIABLE: "1"}) as process:
        assert process.stdin and process.stdout
        with contextlib.suppress(OSError), process.stdin:
            process.stdin.write(order)
        for line in (raw.decode(errors="replace") for raw in process.stdout):
            if line.startswith(_MARK):
                verdict = msgspec.json.decode(line.removeprefix(_MARK), type=Verdict)
                if not verdict.failed:
                    background.let_go(process)
                    return verdict.lines
            else:
                said.append(line)
    if verdict:
        raise (UsageError if verdict.misused else FuseeError)("\n".join(verdict.lines))
    raise FuseeError(f"The daemon ended before it was ready.\n{''.join(said[-40:])}".strip())


def _main() -> None:
    from fusee.daemon.service import serve

    program, options = msgspec.json.decode(
        sys.stdin.buffer.read(), type=tuple[Program, dict[str, Any]]
    )
    try:
        serve(program, **options)
    except FuseeError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _main()
