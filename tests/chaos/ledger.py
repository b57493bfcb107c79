"""What really ran, written outside the database by jobs, producers and the runner.

Everyone appends to one file, so the order of its lines is the order of events, and no clock is
needed to compare them. A copy of a job is named JOB.ATTEMPT.PID.

    begin COPY NODE              take COPY KEY ROOM TOKEN   it holds one of ROOM places at KEY
    step COPY                    stray COPY                 a step of a child that left its session
    end COPY                     accepted TICKET JOB        also: unsure TICKET, refused TICKET
    edge KIND NODE               edge-over KIND NODE        while only the token guards that node
    clock SECONDS                killed PID                 a supervisor
    fault NUMBER KIND NODE       placed COPY NODE           it may run only there
    quiet NODE                   resuming NODE              its maintenance, once nothing runs
    works JOB CALL               gave JOB CALL VALUE        a durable function's step or wait
"""

import contextlib
import os
from collections import defaultdict
from dataclasses import dataclass, field

from fusee.errors import CommitUnknown, DatabaseUnavailable

PATH = "CHAOS_LEDGER"
ON_PURPOSE = "it fails on purpose"
SUSPENDED, UNKEPT = "suspended", "unkept"


def write(*words):
    fd = os.open(os.environ[PATH], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        os.write(fd, " ".join(map(str, words)).encode() + b"\n")
    finally:
        os.close(fd)


@contextlib.contextmanager
def submitting(tickets):
    """Writes down what an enqueue answered. The block puts the new jobs in the list."""
    jobs = []
    try:
        yield jobs
    except DatabaseUnavailable as error:
        for ticket in tickets:
            write("unsure" if isinstance(error, CommitUnknown) else "refused", ticket)
    else:
        for ticket, job in zip(tickets, jobs, strict=True):
            write("accepted", ticket, job.id)


@dataclass
class Copy:
    name: str
    job: int
    attempt: int
    node: str
    lines: list = field(default_factory=list)  # the numbers of the lines that show it running
    edges: dict = field(default_factory=dict)  # by line, for those that were written at an edge
    ended: bool = False


@dataclass
class Holding:
    copy: Copy
    since: int
    room: int
    token: int = 0


class Ledger:
    def __init__(self, text):
        self.copies = {}
        self.holdings = defaultdict(list)  # by key; each copy holds its own job
        self.accepted, self.unsure, self.refused = {}, set(), set()
        self.killed, self.faults = [], []
        self.trespassers = []  # copies that began on the wrong host, or on one in maintenance
        self._quiet = set()
        self._edges = defaultdict(int)
        self.calls = defaultdict(
            list
        )  # by job and call: each value, and None where it did its work
        for number, line in enumerate(text.splitlines(), 1):
            self._read(number, *line.split())

    def _read(self, number, verb, *words):
        match verb, *words:
            case "begin", name, node:
                job, attempt, *_ = map(int, name.split("."))
                copy = self.copies[name] = Copy(name, job, attempt, node)
                self.holdings[f"job:{job}"].append(Holding(copy, number, 1))
                if node in self._quiet:
                    self.trespassers.append(copy)
            case "placed", name, node if self.copies[name].node != node:
                self.trespassers.append(self.copies[name])
            case "quiet", node:
                self._quiet.add(node)
            case "resuming", node:
                self._quiet.discard(node)
            case "take", name, key, room, token:
                self.holdings[key].append(Holding(self.copies[name], number, int(room), int(token)))
            case "end", name:
                self.copies[name].ended = True
            case "accepted", ticket, job:
                self.accepted[ticket] = int(job)
            case "unsure" | "refused", ticket:
                getattr(self, verb).add(ticket)
            case "edge" | "edge-over", kind, node:
                self._edges[kind, node] += 1 if verb == "edge" else -1
            case "works" | "gave", job, call, *value:
                self.calls[int(job), call].append(value[0] if value else None)
            case "killed", pid:
                self.killed.append(int(pid))
            case "fault", *_:
                self.faults.append((number, " ".join(words)))
        if verb in ("begin", "take", "step", "stray", "end"):
            copy = self.copies[words[0]]
            copy.lines.append(number)
            if self._edges[SUSPENDED, copy.node]:
                copy.edges[number] = SUSPENDED
            elif verb == "stray" and self._edges[UNKEPT, copy.node]:
                copy.edges[number] = UNKEPT
