"""Runs the named cases, each in a child with little memory and time, and in a folder of its own."""

import os
import resource
import sys
import traceback

import fusee
from at_limits import cases, table
from fusee.testing import Sandbox

MEMORY = 1 << 30
SECONDS, SECONDS_IF_LONG = 10, 100  # of CPU time


def run(name):
    case = cases.ALL[name]
    seconds = SECONDS_IF_LONG if case.is_long else SECONDS
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    os.mkdir(name)
    os.chdir(name)
    database = os.environ.get("FUSEE_DB") or os.path.abspath("jobs.db")
    case.run(fusee.App(database, durability="process"), *table.rows()[case.row])


def passes_in_a_child(name):
    if (child := os.fork()) == 0:
        try:
            run(name)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    _, status, usage = os.wait4(child, 0)
    code, seconds = os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime
    print(f"{name}: exit code {code}, {seconds:.2f} s, {usage.ru_maxrss >> 10} MiB", flush=True)
    return code == 0


# The children share what a first job imports.
with Sandbox(fusee.App()) as sandbox:
    sandbox.app.task(name="work")(lambda: None).enqueue()
    sandbox.drain()
failed = [name for name in sys.argv[1:] if not passes_in_a_child(name)]
sys.exit(f"These failed: {', '.join(failed)}" if failed else 0)
