"""Runs one job of a command with no keeper: for `app.drain()`, and to try an alert's command."""

import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

from fusee.model.commands import scanner
from fusee.model.environment import of_commands
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Claim, Outcome
from fusee.node.keeper import commands
from fusee.node.keeper.attempts import CommandAttempt
from fusee.node.keeper.commands import Launched
from fusee.system.ipc.pipes import wait_for
from fusee.system.processes import termination
from fusee.system.processes.identity import start_time
from fusee.system.processes.tree import Tree

_GRACE = 1.0


def run(
    claim: Claim,
    options: dict[str, Any],
    on_end: Callable[[CommandAttempt], None] = lambda attempt: None,
    patience: float = math.inf,
) -> Outcome:
    """A resident command gets this one job, and then the end of its input."""
    token = scanner.new_token()
    try:
        options = of_commands.ready_to_start(options)
        launched = commands.launch(claim, options, {scanner.VARIABLE: token}, None)
    except OSError as error:
        return commands.not_started(error, options)
    attempt = CommandAttempt(claim, options)
    try:
        return _follow(attempt, launched, token, patience)
    finally:
        on_end(attempt)


def _follow(attempt: CommandAttempt, launched: Launched, token: str, patience: float) -> Outcome:
    process, output, errors = launched
    root, give_up_at = Tree(process.pid, start_time(process.pid)), time.monotonic() + patience
    pieces, has_exited = scanner.Scanner(token), False
    with contextlib.ExitStack() as cleanup:
        for pipe in filter(None, (output, errors)):
            cleanup.callback(pipe.abandon)
        cleanup.callback(lambda: has_exited or termination.terminate([root], _GRACE))
        while not has_exited:
            if time.monotonic() > give_up_at:
                return Outcome(kinds.TIMEOUT, f"it did not finish within {patience:g} seconds")
            has_exited = process.poll() is not None
            if output.ended:  # It would always be readable.
                time.sleep(0.001)
            else:
                wait_for(output.fileno(), 0 if has_exited else 0.05)
                for piece in pieces.feed(output.read()):
                    attempt.take(piece)
            if errors and (data := errors.read()):
                attempt.add_output(data)
    for piece in pieces.finish():
        attempt.take(piece)
    return attempt.outcome_of_exit(process.wait())
