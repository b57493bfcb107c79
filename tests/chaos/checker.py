"""Compares the ledger and the store with the five promises, once every job should have finished."""

import bisect
import itertools
import json
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from chaos.ledger import ON_PURPOSE
from fusee.model import limits
from fusee.model.states import DONE, FAILED

LOST, OVERLAP, STUCK, NOT_RERUN, NO_REASON = PROMISES = (
    "Nothing accepted is lost",
    "Never two at once",
    "Nothing sticks",
    "At least once",
    "Always a reason",
)
MISPLACED = "Only where it may run"


class Breach(NamedTuple):
    promise: str
    text: str
    line: int = 0  # of the ledger


def check(ledger, store, schedules, poison_exit):
    """`schedules` gives the seconds between each one's times."""
    return [
        *_lost(ledger, store),
        *overlaps(ledger),
        *order(ledger),
        *_debounced(ledger, store),
        *_stale(ledger, store),
        *misplaced(ledger),
        *_stuck(store, schedules),
        *_endings(ledger, store, poison_exit),
        *_pipelines(ledger, store),
        *_reasons(ledger, store),
        *_skips(store, schedules),
        *steps(ledger),
        *_mourned(store),
    ]


def _lost(ledger, store):
    tickets = {job.id: _ticket(job) for job in store.history}
    unique = {job.id for job in store.history if job.task in ("single", "debounced")}
    unfinished = {job.id for job in store.unfinished}
    for ticket, job in ledger.accepted.items():
        if tickets.get(job) != ticket and job not in unique and job not in unfinished:
            yield Breach(LOST, f"{ticket} was accepted as job {job}, and is not in the store")
    further = set(tickets.values())
    for job in store.history:
        if job.task == "resident" and job.result and f"after-{job.id}" not in further:
            yield Breach(LOST, f"job {job.id} is done, and the job that it enqueued is missing")
    for ticket, count in Counter(filter(None, tickets.values())).items():
        if count > 1 or ticket in ledger.refused:
            answer = "refused" if ticket in ledger.refused else "enqueued once"
            yield Breach(LOST, f"{ticket} was {answer}, and the store has it {count} times")


def _debounced(ledger, store):
    """The job that stands for a call has that call's number, or a later one."""
    numbers = {job.id: json.loads(job.args)[1] for job in store.history if job.task == "debounced"}
    for ticket, job in ledger.accepted.items():
        if job in numbers and numbers[job] < int(ticket.rpartition("-")[2]):
            yield Breach(LOST, f"{ticket} was merged into job {job}, which has older arguments")


def order(ledger):
    for key, holdings in ledger.holdings.items():
        starts = [
            one for one in holdings if key.startswith("order:") and one.since not in one.copy.edges
        ]
        for earlier, later in pairwise(starts):
            if later.copy.job < earlier.copy.job:
                text = f"{later.copy.name} started after {earlier.copy.name} at {key}"
                yield Breach(OVERLAP, text, later.since)


def _ticket(job):
    if job.task in ("mourner", "signaller_again", "debounced"):  # their argument is no ticket
        return None
    args = json.loads(job.args or "{}")
    args = args.get("*", args) if isinstance(args, dict) else args
    return args.get("ticket", args.get("item")) if isinstance(args, dict) else args[0]


def overlaps(ledger, edges=()):
    """A copy holds its place until its last line, so one that is frozen or dead meets nobody.

    It also counts what happens at the kinds of edge in `edges`, where only the token is promised.
    """
    for key, holdings in ledger.holdings.items():
        spans = []
        for holding in holdings:
            copy = holding.copy
            lines = [n for n in copy.lines if n not in copy.edges or copy.edges[n] in edges]
            if lines := lines[bisect.bisect_left(lines, holding.since) :]:
                spans.append((lines[0], lines[-1], holding))
        inside = []
        for first, last, holding in sorted(spans, key=lambda span: span[0]):
            inside = [span for span in inside if span[1] > first]
            if len(inside) >= holding.room:
                others = " and ".join(span[2].copy.name for span in inside)
                yield Breach(OVERLAP, f"{holding.copy.name} ran beside {others} at {key}", first)
            inside.append((first, last, holding))


def _stale(ledger, store):
    """What the token guards, at the edges too."""
    starts = Counter((copy.job, copy.attempt) for copy in ledger.copies.values())
    last = {job.id: job.attempt for job in store.history}
    for copy in ledger.copies.values():
        if starts[copy.job, copy.attempt] > 1 or copy.attempt > last.get(copy.job, copy.attempt):
            yield Breach(OVERLAP, f"{copy.name} ran with no claim of its own", copy.lines[0])
    for job in store.history:
        if job.result and not json.loads(job.result).startswith(f"{job.id}.{job.attempt}."):
            yield Breach(OVERLAP, f"attempt {job.attempt} has the result of {job.result}")
    tokens = Counter(holding.token for holding in ledger.holdings.get("app.lock", ()))
    yield from (Breach(OVERLAP, f"two had the token {t}") for t, n in tokens.items() if n > 1)


def misplaced(ledger):
    for copy in ledger.trespassers:
        yield Breach(MISPLACED, f"{copy.name} began on {copy.node}", copy.lines[0])


def _stuck(store, schedules):
    for job in store.unfinished:
        if job.owner or job.task not in schedules:  # one fired at the very end may still wait
            yield Breach(STUCK, f"job {job.id} {job.task} never finished")
    for owner in store.owners:
        yield Breach(STUCK, f"node {owner.id} is still listed")


def _endings(ledger, store, poison_exit):
    ended = {(copy.job, copy.attempt) for copy in ledger.copies.values() if copy.ended}
    crashes = Counter(row.job for row in store.attempts if row.outcome == "crashed")
    for job in (job for job in store.history if job.task != "staged"):
        starts = len(ledger.holdings.get(f"job:{job.id}", ()))
        if job.task == "once" and starts > 1:
            yield Breach(NOT_RERUN, f"job {job.id} is at_most_once, and started {starts} times")
        if job.state == DONE:
            has_ended = (job.id, job.attempt) in ended or (job.id, "last") in ledger.calls
            if not has_ended:
                yield Breach(NOT_RERUN, f"job {job.id} is done, but never ran to its end")
        elif job.error == ON_PURPOSE:
            continue
        elif job.state != FAILED or (job.task != "once" and crashes[job.id] != limits.CRASHES):
            yield Breach(NOT_RERUN, f"job {job.id} {job.task} was given up: {job.error}")
    poison = {job.id for job in store.history + store.unfinished if job.task == "poison"}
    for row in store.attempts:
        if f"code {poison_exit}" in (row.error or "") and row.job not in poison:
            yield Breach(NOT_RERUN, f"job {row.job} was charged with another's crash")


def steps(ledger):
    """Children are counted by their tickets, and a lost signal leaves its job unfinished."""
    taken = Counter()
    for (job, call), values in ledger.calls.items():
        after_return = list(itertools.dropwhile(lambda value: value is None, values))
        if len(set(after_return)) > 1:
            yield Breach(OVERLAP, f"{call} of job {job} had returned, and then: {after_return}")
        if call.startswith("signal"):
            taken[job, values[0]] += 1
    for (job, signal), count in taken.items():
        if count > 1:
            yield Breach(OVERLAP, f"job {job} took the signal {signal} {count} times")


def _mourned(store):
    mourned = Counter(json.loads(job.args)[0] for job in store.history if job.task == "mourner")
    failed = Counter(
        job.id for job in store.history if (job.task, job.state) == ("durable", FAILED)
    )
    for job in (mourned - failed) + (failed - mourned):
        yield Breach(LOST, f"job {job} failed {failed[job]} times, and was handled {mourned[job]}")


def _pipelines(ledger, store):
    """Each step has one job, and they run in order on one host. Only a step fails its run."""
    for run in (job for job in store.history if job.task == "staged"):
        steps = [job for job in store.history if f'"flow":"{_ticket(run)}"}}' in (job.args or "")]
        steps = sorted(job for job in steps if job.task != "staged")
        names, all_done = [job.task for job in steps], all(job.state == DONE for job in steps)
        is_whole = names == ["stage1", "stage2", "stage3"]
        if (run.state == DONE) != all_done or not (is_whole or names == ["stage1", "stage3"]):
            yield Breach(NOT_RERUN, f"pipeline {run.id} had the steps {names}: {run.error}")
        copies = [one.copy for one in ledger.holdings.get(f"pipeline:{_ticket(run)}", ())]
        if (jobs := [copy.job for copy in copies]) != sorted(jobs):
            yield Breach(OVERLAP, f"the steps of pipeline {run.id} ran in the order {jobs}")
        if len({copy.node for copy in copies}) > 1:
            yield Breach(MISPLACED, f"the steps of pipeline {run.id} ran on several hosts")


def _reasons(ledger, store):
    told = {(row.job, row.number) for row in store.attempts if row.outcome and row.error}
    for job in store.history:
        if job.state != DONE and not job.error:
            yield Breach(NO_REASON, f"job {job.id} failed with no error")
        for number in range(max(1, job.attempt - limits.ATTEMPTS + 1), job.attempt):
            if (job.id, number) not in told:
                yield Breach(NO_REASON, f"nothing says how attempt {number} of job {job.id} ended")
    deaths = " ".join(event.detail for event in store.events if event.kind == "node died")
    for pid in ledger.killed:
        if f"(PID {pid} " not in deaths:
            yield Breach(NO_REASON, f"the death of the node with PID {pid} is not recorded")


def _skips(store, schedules):
    """Each time before a schedule's cursor has one job, or is counted as skipped.

    A step back of the clock makes some times due again, and the store records how many.
    """
    for name, created, cursor in store.schedules:
        if f"{name}@node1" in schedules:  # each host's copy has the times
            continue
        times = (cursor - created - 1) // round(schedules[name] * 1_000_000)
        times += sum(e.times for e in store.events if (e.subject, e.kind) == (name, "clock"))
        jobs = sum(job.task == name for job in store.history + store.unfinished)
        skips = (e for e in store.events if e.subject == name and e.detail.startswith("skipped"))
        if jobs + (skipped := sum(event.times for event in skips)) != times:
            yield Breach(NO_REASON, f"{name} had {times} times, {jobs} jobs and {skipped} skips")
