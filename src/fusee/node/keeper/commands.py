"""Starts a job's command, and reads its ending."""

import errno
import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from fusee.model.commands import error_lines, replies
from fusee.model.environment.of_commands import INHERITED
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Claim, Outcome
from fusee.model.nodes import hosts
from fusee.system.ipc.channel import close_handles
from fusee.system.ipc.pipes import InputPipe, PipeReader, pipe
from fusee.system.processes import spawn

# A node that a job has started inherits these, and must not pass them on to a resident process.
_OF_ONE_JOB = ("FUSEE_META", "FUSEE_JOB_ID", "FUSEE_ATTEMPT")


class Launched(NamedTuple):
    process: "subprocess.Popen[bytes]"
    output: PipeReader
    errors: PipeReader | None  # Only a poll's standard error has a pipe of its own.


def environment(
    claim: Claim, options: Mapping[str, Any], ours: Mapping[str, str]
) -> dict[str, str]:
    """Raises PermissionError if the command's user is out of reach."""
    other = spawn.account(options.get("user"))
    inherits = options.get("inherit_env", True)
    of_node = {**ours, **options.get(INHERITED, {})}
    env = of_node if inherits else {}
    if other is not None:  # the node's own variables may hold secrets
        env = {"PATH": os.defpath, **other}
    env |= options.get("env", {})
    path, scripts = env.get("PATH", os.defpath), os.path.dirname(sys.executable)
    if inherits and scripts not in path.split(os.pathsep):  # so that `fusee heartbeat` is found
        env["PATH"] = f"{path}{os.pathsep}{scripts}"
    env[hosts.VARIABLE] = of_node.get(hosts.VARIABLE) or hosts.this_host()
    if options.get("resident"):  # it outlives this job
        return {name: text for name, text in env.items() if name not in _OF_ONE_JOB}
    env["FUSEE_META"] = claim.meta or "{}"
    return env | {"FUSEE_JOB_ID": str(claim.id), "FUSEE_ATTEMPT": str(claim.attempt)}


def launch(
    claim: Claim,
    options: Mapping[str, Any],
    extra: dict[str, str],
    lifeline: spawn.Lifeline | None,
    inherited: Mapping[str, str] = os.environ,
    input_pipe: InputPipe | None = None,
) -> Launched:
    """Without `input_pipe`, the process finds its one job in a file."""
    env = environment(claim, options, inherited) | extra
    errors, errors_handle = pipe() if "poll" in options else (None, None)
    try:
        process, output = spawn.start_command(
            options.get("poll") or options["command"],
            shell=options.get("shell"),
            cwd=options.get("cwd"),
            env=env,
            user=options.get("user"),
            stdin=input_pipe or _whole_input(claim, options),
            lifeline=lifeline,
            stderr=errors_handle,
        )
    except OSError:
        if errors:
            errors.close()
        raise
    finally:
        close_handles([] if errors_handle is None else [errors_handle])
    return Launched(process, output, errors)


def _whole_input(claim: Claim, options: Mapping[str, Any]) -> bytes:
    if options.get("resident"):
        return replies.job_line(claim)
    return str(options.get("stdin", claim.args or "{}")).encode()


def not_started(error: OSError, options: Mapping[str, Any]) -> Outcome:
    name = error.filename
    if name is None:
        cause = str(error)
    elif name == options.get("cwd"):
        cause = f"its folder {name} cannot be entered: {error.strerror}"
    elif isinstance(error, FileNotFoundError) and not os.path.dirname(name):
        cause = f"there is no program {name!r}{_searched(options)}"
    elif error.errno == errno.ENOEXEC:
        cause = (
            f"{name} is neither a program for this machine nor a script with a #! line. "
            "Begin it with one, such as #!/bin/sh, or put its interpreter first in the command."
        )
    else:
        cause = f"{name}: {error.strerror}"
    return Outcome(kinds.FAILED, f"the command could not start: {cause}")


def outcome_of(code: int, options: Mapping[str, Any], output: bytes | None) -> Outcome:
    if code == 0:
        return Outcome(kinds.DONE, exit_code=0)
    error = _with_error_line(f"the command {spawn.describe_exit(code)}", output)
    if code == options.get("halt_exit"):
        return Outcome(kinds.ABORTED, error, exit_code=code, halt=True)
    if code == 127:  # the shell's code for a program that it did not find
        error += _searched(options)
    return Outcome(kinds.CRASHED if spawn.was_killed(code) else kinds.FAILED, error, exit_code=code)


def no_reply(output: bytes | None) -> Outcome:
    error = _with_error_line("the resident command exited with code 0 and did not reply", output)
    return Outcome(kinds.FAILED, error, exit_code=0)


def broke_protocol(cause: str) -> Outcome:
    return Outcome(kinds.FAILED, f"the command broke the reply protocol: {cause}")


def _with_error_line(what: str, output: bytes | None) -> str:
    line = error_lines.pick(output or b"")
    return f"{what}: {line}" if line else what


def _searched(options: Mapping[str, Any]) -> str:
    return f" (PATH is {options.get('env', {}).get('PATH', os.environ.get('PATH', os.defpath))})"
