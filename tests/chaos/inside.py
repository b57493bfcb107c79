"""What both modes run inside their nodes: the node itself, and each job's lines in the ledger."""

import os
import sys
import time
from pathlib import Path

import fusee
from chaos import ledger
from fusee.api.machinery import running
from fusee.daemon import service
from fusee.errors import FuseeError

STEP = 0.05


class Run:
    def __init__(self, job=None, stretch=""):
        """`stretch` tells apart the parts of a durable job's attempt."""
        job = job or fusee.current()
        self.attempt = job.attempt
        self.name = f"{job.id}.{job.attempt}.{os.getpid()}{stretch}"
        ledger.write("begin", self.name, os.environ["CHAOS_NODE"])

    def take(self, key, room=1, token=0):
        ledger.write("take", self.name, key, room, token)
        return self

    def belongs_on(self, host):
        ledger.write("placed", self.name, host)
        return self

    def pauses(self, seconds):
        """Only a first attempt is long, or so many faults would let no long job finish."""
        for _ in range(int((seconds if self.attempt == 1 else min(seconds, 0.3)) / STEP)):
            yield STEP
            ledger.write("step", self.name)

    def steps(self, seconds):
        yield from self.pauses(seconds)
        ledger.write("end", self.name)

    def work(self, seconds):
        for pause in self.steps(seconds):
            time.sleep(pause)
        return self.name


def serve(app, module, queues, **options):
    """Each node also has a queue of its own, by which the runner sees that it still works."""
    name = os.environ["CHAOS_NODE"]
    program = running.program_of(app, running.source_of(module))
    pidfile = Path(os.environ[ledger.PATH]).with_name(f"{name}.pid")
    try:
        # Unlike `app.run`, this has a restart come here again, and so follow the run's clock.
        service.serve(lambda: program, queues=[*queues, name], pidfile=pidfile, **options)
    except FuseeError as error:
        sys.exit(f"Error: {error}")
