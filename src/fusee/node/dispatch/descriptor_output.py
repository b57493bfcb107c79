"""Reads what a worker's subprocesses and C code write to its descriptors 1 and 2.

Those lead into a pipe that only the supervisor reads. A thread of the worker could not, while C
code holds the interpreter's lock, and would lose the last words of a crash.

The pipe has no marks between jobs. Instead a worker reports no outcome while the pipe holds data,
and the supervisor reads the reports once it has seen data, and before it takes that. So the data is
from the job that those reports leave running.
"""

import sys
from collections.abc import Callable

from fusee.model.environment import secrets
from fusee.model.jobs.outcome import Claim
from fusee.node.dispatch.results import Results
from fusee.system.ipc.echo import Echo
from fusee.system.ipc.pipes import PipeReader
from fusee.system.ipc.poller import Poller


class DescriptorOutput:
    """It outlives its worker if a job has left a daemon, which SIGPIPE would end."""

    def __init__(
        self, pipe: PipeReader, poller: Poller, results: Results, writer: Callable[[], Claim | None]
    ) -> None:
        """`writer` reads the worker's reports, and gives the one job that is running, or None."""
        self._pipe = pipe
        self._poller = poller
        self._results = results
        self._writer = writer
        self._echo = Echo(sys.stderr)
        poller.watch(pipe, self.read)

    def read(self) -> None:
        if self._pipe.ended:
            return
        claim = self._writer()
        data = self._pipe.read()
        if self._pipe.ended:
            self._poller.forget(self._pipe)
            self._pipe.close()
        elif data:
            if claim:
                data = self._results.printed_unmasked(claim, data)
            self._echo.write(secrets.hide(data.decode(errors="replace"), secrets.of_process))

    def detach(self) -> None:
        """The worker is dead. What is in the pipe now is the last of its output."""
        self.read()
        self._writer = lambda: None
