"""Runs a command again until it exits with 0: `python -m fusee.system.services.restart COMMAND`.

The Windows task starts its node through this. The Task Scheduler's own restart is reported to cover
only a program that fails to start, and not one that crashes. A trigger that repeats would cover a
crash, but would also start a node again that someone has stopped on purpose.
"""

import contextlib
import os
import subprocess
import sys
import time

_PAUSE = 2.0


def main(argv: list[str]) -> None:
    with contextlib.ExitStack() as cleanup:
        if sys.platform == "win32":
            from fusee.system.windows import jobs, kernel

            # Ending the task kills this process. The Job Object makes the node die with it.
            job = jobs.Job()
            job.enclose(os.getpid(), kernel.THIS_PROCESS)
            cleanup.callback(job.release)
        while subprocess.run(argv).returncode != 0:
            time.sleep(_PAUSE)


if __name__ == "__main__":
    main(sys.argv[1:])
