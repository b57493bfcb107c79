"""The ledger of an everyday run, which has these further lines:

does COPY TASK TICKET KEY TIME    what a copy is, and the machine's time at its start
follows COPY                      it is an item of a batch, and not the first
calls TICKET TASK SHOWN KEY       before an enqueue; SHOWN is the ticket in its arguments
in-order TICKET...                these were enqueued one after another
after TICKET EARLIER              in a workflow
not-before TICKET TIME            it has a delay
leap SECONDS TIME                 of the store's clock, from TIME
claimed JOB...                    they were running at that leap
newest JOB                        no later job had been made at that leap
crowd TICKET...                   of one new key, but for the last, which has another
retried JOB...                    a person is about to retry these
forgets JOB...                    and to make them forget their steps
by-hand TASK JOB                  a person may have retried or triggered its jobs up to JOB
command WORD...                   for whoever reads the ledger
"""

from collections import defaultdict
from typing import NamedTuple

from chaos.ledger import Copy, Ledger

TURN = 2  # seconds from when a turn reads the clock until its jobs have started, on a full machine


class Start(NamedTuple):
    copy: Copy
    task: str
    ticket: str
    key: str
    earliest: float  # on the store's clock, since a claim may come before a leap
    time: float
    before_leap: float  # the time by which a turn that was under way at the last leap has judged
    since_leap: float  # seconds


class Leap(NamedTuple):
    start: float
    end: float
    newest_job: int


class Call(NamedTuple):
    task: str
    shown: str
    key: str
    line: int


class Book(Ledger):
    def __init__(self, text):
        self.starts, self.followers = [], set()
        self.enqueues, self.in_order, self.after, self.not_before = {}, set(), [], {}
        self.retried, self._by_hand = set(), defaultdict(int)
        self.ran_at_a_leap, self.forgetful = set(), set()
        self.leaps, self.crowds = [], []
        self._leap_from = self._leap_to = 0.0
        self._offset, self._claimed = 0.0, {}
        super().__init__(text)

    def is_by_hand(self, task, job):
        return job in self.retried or job <= self._by_hand[task.partition("@")[0]]

    def _read(self, number, verb, *words):
        match verb, *words:
            case "does", name, task, ticket, key, time:
                copy, time = self.copies[name], float(time) + self._offset
                earliest = self._claimed.pop(copy.job, time)
                if time - self._leap_to < TURN:
                    self.ran_at_a_leap.add(copy.job)
                leap = self._leap_from, time - self._leap_to
                self.starts.append(Start(copy, task, ticket, key, earliest, time, *leap))
            case "follows", name:
                self.followers.add(name)
            case "calls", ticket, task, shown, key:
                self.enqueues[ticket] = Call(task, shown, key, number)
            case "in-order", *tickets:
                self.in_order.update(tickets)
            case "after", ticket, earlier:
                self.after.append((ticket, earlier))
            case "not-before", ticket, time:
                self.not_before[ticket] = float(time)
            case "leap", seconds, time:
                self._leap_from, self._leap_to = float(time), float(time) + float(seconds)
                self._offset += float(seconds)
            case "claimed", *jobs:
                self._claimed = {
                    job: self._claimed.get(job, self._leap_from) for job in map(int, jobs)
                }
                self.ran_at_a_leap.update(self._claimed)
            case "newest", job:
                self.leaps.append(Leap(self._leap_from, self._leap_to, int(job)))
            case "crowd", *tickets:
                self.crowds.append(tickets)
            case "retried", *jobs:
                self.retried.update(map(int, jobs))
            case "forgets", *jobs:
                self.forgetful.update(map(int, jobs))
            case "by-hand", task, job:
                self._by_hand[task] = int(job)
            case _:
                super()._read(number, verb, *words)
