"""Reads what a worker's subprocesses and C code write to its descriptors 1 and 2.

Those lead into a pipe that only the supervisor reads. A thread of the worker could not, while C
code holds the interpreter's lock, and would lose the last words of a crash.

The pipe has no marks between jobs. Instead a worker reports no outcome while the pipe holds data,
and the supervisor reads the reports once it has seen data, and before it takes that. So the data is
from the job that those reports leave running. If they leave several, it may be from any, and each
gets a copy.
"""

import sys
from collections.abc import Callable

from fusee.model.calls import masks
from fusee.model.environment import secrets
from fusee.model.jobs.outcome import Claim
from fusee.node.dispatch.results import Results
from fusee.system.ipc.echo import Echo
from fusee.system.ipc.pipes import PipeReader
from fusee.system.ipc.poller import Poller


class DescriptorOutput:
    """It outlives its worker if a job has left a daemon, which SIGPIPE would end."""

    def __init__(
        self, pipe: PipeReader, poller: Poller, results: Results, writer: Callable[[], list[Claim]]
    ) -> None:
        """`writer` reads the worker's reports, and gives the jobs that are running."""
        self._pipe = pipe
        self._poller = poller
        self._results = results
        self._writer = writer
        self._echo = Echo(sys.stderr)
        self._mask: secrets.StreamMask | None = None  # for the output of several jobs
        poller.watch(pipe, self.read)

    def read(self) -> None:
        if self._pipe.ended:
            return
        claims = self._writer()
        data = self._pipe.read()
        if self._pipe.ended:
            self._poller.forget(self._pipe)
            self._pipe.close()
        elif data:
            if len(claims) == 1:
                data = self._results.printed_unmasked(claims[0], data)
            elif claims:
                data = self._without_secrets(claims, data)
                self._results.printed_by_any(claims, data)
            self._echo.write(secrets.hide(data.decode(errors="replace"), secrets.of_process))

    def _without_secrets(self, claims: list[Claim], data: bytes) -> bytes:
        values = {value for claim in claims for value in masks.secrets_of(claim)}
        data = (self._mask.finish() if self._mask else b"") + data
        self._mask = secrets.StreamMask(sorted(values)) if values else None
        return self._mask.feed(data) if self._mask else data

    def detach(self) -> None:
        """The worker is dead. What is in the pipe now is the last of its output."""
        self.read()
        self._writer = list
