"""What should be true of jobs and schedules, written from the manual and not from the store.

The promises leave some choices open, such as which of two jobs gets the last place under a limit.
So the reference does not foretell the store. It keeps the facts, and says what they allow: which
jobs may start, and which reasons to wait or to end are true. Times are in microseconds.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import datetime
from fnmatch import fnmatch
from itertools import count
from math import inf
from typing import NamedTuple

from fusee.model.jobs import outcome as kinds
from fusee.model.states import DONE, FAILED, READY, EndReason, WaitReason
from model_test import program

SECOND = 1_000_000
MINUTE = 60 * SECOND
DAY = 1440 * MINUTE
CRASHES = 3  # after which a job fails
DEATHS = 3  # of nodes, after which their jobs start one by one
START_ALLOWANCE = SECOND  # a start may count against its rate for this much longer than the period

_EXCLUSIVE = ("skip", "wait", "replace")
_FINAL = {
    kinds.DONE: EndReason.SUCCEEDED,
    kinds.SKIPPED: EndReason.SKIPPED,
    kinds.ABORTED: EndReason.ABORTED,
}


@dataclass(eq=False)
class Node:
    """One load of the code on one node. A reload makes another."""

    id: int
    release: str
    queues: frozenset[str] | None
    host: str


class Gate(NamedTuple):
    """Jobs with the same `shared` are counted together."""

    shared: tuple
    limit: float
    rate: float
    period: int


@dataclass(eq=False)
class Claim:
    node: int
    at: int
    start_by: float  # its worker may start it at any time until then
    gate: Gate | None
    keys_only: bool
    resources: tuple[str, ...]
    follows: bool  # another job leads its batch, and holds their places

    @property
    def holds_places(self):
        return not (self.keys_only or self.follows)


class Call(NamedTuple):
    task: str
    arguments: dict
    options: dict
    needs: tuple[int, ...] = ()
    alias: str | None = None  # the name that the caller uses for the task


@dataclass(eq=False)
class Job:
    id: int
    call: Call
    created: int
    committed: int
    due: int = 0
    waits_for: WaitReason = WaitReason.DELAY
    waiting_since: int | None = None  # if it waits for a duration
    expires: float = inf
    needs: list[int] = field(default_factory=list)
    slot: int | None = None  # the time that a schedule's run stands for
    stops_at: float = inf  # a run gets its schedule's `stop_at` when it first starts
    by_hand: bool = False
    is_released: bool = False  # all the jobs that it needs have been done
    is_unseen: bool = False  # it came in a caller's transaction, and no node has looked since
    has_key: bool = False  # the store has worked out its unique key
    takes_calls: bool = True  # a further call with its unique key must be merged into it
    has_seen_step_back: bool = False
    resumes: bool = False  # its attempt goes on after a durable wait
    has_steps: bool = False
    signal: str | None = None  # that it waits for
    wakes: int = 0  # from its latest sleep
    last_call: int = 0  # the id of the latest call that it has taken the arguments of
    holds_order: bool = False  # it has failed for good in a strict order
    may_hold_order: bool = False  # the same, but it may never have joined that order
    overtaken_by: Counter = field(default_factory=Counter)  # by key, first starts of earlier jobs
    has_started: bool = False
    claim: Claim | None = None
    refused_by: set[Node] = field(default_factory=set)
    attempts: int = 0
    failures: int = 0
    crashes: int = 0
    possible_crashes: int = 0  # a node's death may be blamed on it
    deaths: int = 0
    verdicts: set[EndReason] = field(default_factory=set)  # its last attempt ends it, for these
    stop: EndReason | None = None  # it was told to end
    ending: EndReason | None = None
    heir: int | None = None  # the duplicate that does its work
    is_pruned: bool = False

    @property
    def task(self):
        return self.call.task

    def wait(self, reason, now, length):
        self.waits_for, self.waiting_since, self.due = reason, now, now + length


@dataclass
class Schedule:
    since: int  # every time after this one is owed a run, or a reason for none
    served: int  # no time up to this one may make a run
    edits: dict = field(default_factory=dict)
    switch: str = "on"
    is_halted: bool = False
    is_retired: bool = False
    last_runs: set[int] = field(default_factory=set)  # one of these was the last to end

    @property
    def is_active(self):
        return self.switch == "on" and not self.is_halted and not self.is_retired


class Reference:
    def __init__(self, now, tasks):
        self.now = now
        self.tasks = tasks
        self.jobs = {}
        self.nodes = []  # in the order in which they loaded their code
        self.declared = {task: program.EVERY_TASK[task] for task in tasks}
        self.schedules = {}
        self.template_edits = {}  # a host that comes later gets them too
        self.paused = set()
        self.hosts = set()  # that have had a node
        self.maintenance = {}  # when it ends, by host; None stands for all
        self.starts = []  # the claims that count against a rate
        self.resource_starts = {}  # the same, for the rates of resources
        self.resources = {}
        self.resource_edits = {}
        self.endings = Counter()  # by state, however often a job is retried or pruned

    def unfinished(self):
        return [job for job in self.jobs.values() if not job.ending]

    def runs_of(self, name):
        return [job for job in self.unfinished() if job.task == name and job.slot is not None]

    # Options.

    def task_options(self, task):
        edits = self.schedules[task].edits if task in self.schedules else {}
        return self.declared[task] | edits

    def option(self, job, name, default=None):
        # A job that code enqueues for a schedule's task stays in the queue that the code names.
        is_edited = job.slot is not None
        task = self.task_options(job.task) if is_edited else self.declared[job.task]
        value = job.call.options.get(name, task.get(name))
        return default if value is None else value

    def queue_of(self, job):
        return self.option(job, "queue", "default")

    def key_of(self, job):
        name = "item" if program.is_batch(job.task) else "n"
        return job.call.arguments[name] if "key" in self.declared[job.task] else None

    def gate_of(self, job):
        task = self.task_options(job.task)
        if program.is_schedule(job.task):
            limit = task["limit"] if task["overlap"] == "allow" else 1
            return Gate((job.task,), limit, inf, 0)
        options = task | job.call.options
        numbers = limit, rate = options.get("limit"), options.get("rate")
        if numbers == (None, None):
            return None
        apart = numbers if numbers != (task.get("limit"), task.get("rate")) else None
        starts, period = map(int, rate.removesuffix("s").split("/")) if rate else (inf, 0)
        return Gate((job.task, apart, self.key_of(job)), limit or inf, starts, period * SECOND)

    def at_gate(self, gate):
        gates = {job: self.gate_of(job) for job in self.unfinished()}
        return [job for job, own in gates.items() if own and own.shared == gate.shared]

    def running_at(self, gate):
        return [job for job in self.at_gate(gate) if self._is_under_way(job)]

    def _is_under_way(self, job):
        """A waiting job holds no place under a limit, but no run of its schedule overlaps it."""
        if job.claim:
            return job.claim.holds_places
        return self.is_waiting(job) and self.task_options(job.task).get("overlap") in _EXCLUSIVE

    def is_waiting(self, job):
        """In a durable wait that is not over."""
        return job.resumes and (
            job.signal or (job.waits_for is WaitReason.SLEEP and job.due > self.now)
        )

    def starts_at(self, gate):
        return [start for start in self.starts if start.gate.shared == gate.shared]

    # Resources.

    def resources_of(self, job):
        task = self.task_options(job.task)
        uses = job.call.options.get("uses", task.get("uses")) or ()
        return (*uses, *filter(None, [task.get("group")]))

    def users_of(self, name):
        return [job for job in self.unfinished() if name in self.resources_of(job)]

    def room_in(self, name, counts):
        """`counts` says of a start and its rate's period whether that start still counts."""
        numbers = self.resources.get(name, {"limit": 1}) | self.resource_edits.get(name, {})
        running = [
            job
            for job in self.users_of(name)
            if self._is_under_way(job)
            and (job.claim or name == self.task_options(job.task).get("group"))
        ]
        room = inf if numbers["limit"] is None else numbers["limit"] - len(running)
        if "rate" not in numbers:
            return room
        most, period = map(int, numbers["rate"].removesuffix("s").split("/"))
        starts = [one for one in self.resource_starts.values() if name in one.resources]
        return min(room, most - sum(counts(one, period * SECOND) for one in starts))

    def _lacks_resource(self, job, ready):
        """Ready jobs may have been promised room, and room is kept for jobs that need several."""
        for name in self.resources_of(job):
            others = [one for one in self.users_of(name) if one is not job and not one.claim]
            promised = [one for one in others if one in ready or len(self.resources_of(one)) > 1]
            served = [one for one in promised if any(self.would_take(n, one) for n in self.nodes)]
            if self.room_in(name, self._may_count_for) <= len(served):
                return True
        return False

    def _may_count_for(self, start, period):
        return start.at + START_ALLOWANCE + period > self.now

    # Order.

    def in_line_with(self, job, *, any_key=False):
        return [
            other
            for other in self.jobs.values()
            if other is not job
            and other.task == job.task
            and self.option(other, "ordered")
            and (any_key or self.key_of(other) == self.key_of(job))
            and (not other.ending or other.holds_order or other.may_hold_order)
        ]

    def _is_next_in_order(self, job):
        """A job that waits for other jobs, or that no node's code accepts, may be overtaken."""
        for other in self.in_line_with(job) if self.option(job, "ordered") else ():
            is_bound = not (other.call.needs or other.may_hold_order or other.refused_by)
            is_under_way = (other.claim and not other.claim.keys_only) or self._is_in_wait(other)
            if is_under_way or (is_bound and other.id < job.id and not job.resumes):
                return False
        return True

    def _is_in_wait(self, job):
        return job.resumes and not job.ending

    def _is_held_in_order(self, job, keyless):
        line = self.in_line_with(job)
        own_line = [one for one in line if one.claim or self._is_in_wait(one) or one.id < job.id]
        unsorted = [one for one in self.in_line_with(job, any_key=True) if one in keyless]
        return bool(self.option(job, "ordered") and (own_line or unsorted))

    # Batches.

    def batch_of(self, job):
        return job.task, self.key_of(job), self.queue_of(job), self.option(job, "hosts")

    def _is_filling(self, job, rows):
        waiting = [
            row
            for other, row in rows.items()
            if row.wait_reason is WaitReason.BATCH and self.batch_of(other) == self.batch_of(job)
        ]
        latest_end = inf if job.has_seen_step_back else self.now + self.option(job, "wait") * SECOND
        return len(waiting) < self.option(job, "size") and self.now < rows[job].due <= latest_end

    # Debounce.

    def _debounce_ends(self, first, call):
        quiet = self.option(call, "debounce") * SECOND
        longest = self.option(call, "debounce_max", 10 * self.option(call, "debounce")) * SECOND
        return min(call.created + quiet, first.created + longest)

    def may_debounce(self, holder, job):
        is_same = (holder.task, self.key_of(holder)) == (job.task, self.key_of(job))
        are_waiting = holder.waits_for is job.waits_for is WaitReason.DEBOUNCE
        is_in_time = job.created < holder.due or holder.has_seen_step_back or job.has_seen_step_back
        return is_same and are_waiting and is_in_time and not (holder.claim or holder.ending)

    def debounce(self, holder, job):
        holder.expires = max(holder.expires, job.expires)
        if not holder.has_seen_step_back and not job.has_seen_step_back:
            holder.due = max(holder.due, self._debounce_ends(holder, job))
        holder.has_seen_step_back |= job.has_seen_step_back
        # A call that got the holder's own id came after every job that there is.
        order = max(self.jobs) + 0.5 if job.id == holder.id else job.id
        if order >= holder.last_call:
            holder.last_call = order
            holder.call = holder.call._replace(arguments=job.call.arguments)

    # Nodes.

    def knows(self, node, job):
        return job.task in program.RELEASES[node.release]

    def would_take(self, node, job):
        queue = self.queue_of(job)
        serves = queue not in self.paused and (node.queues is None or queue in node.queues)
        is_there = node.host in self.hosts_of(job) and not self.is_in_maintenance(node.host)
        return serves and is_there and self.knows(node, job) and node not in job.refused_by

    def hosts_of(self, job):
        return _matching(self.option(job, "hosts"))

    def is_in_maintenance(self, host):
        return any(self.now < self.maintenance.get(one, 0) for one in (host, None))

    def would_fire(self, node, name):
        is_there = node.host in _matching(self.task_options(name).get("hosts"))
        return is_there and node in self.nodes and not self.is_in_maintenance(node.host)

    def nodes_changed(self):
        """Of the live nodes that declare a name, the last to load its code decides."""
        if self.nodes:
            self.resources = program.RESOURCES[self.nodes[-1].release]
        for task in self.tasks if self.nodes else ():
            releases = [program.RELEASES[node.release] for node in self.nodes]
            declarations = [release[task] for release in releases if task in release]
            if program.is_schedule(task):
                self._redeclare(task, declarations[-1] if declarations else None)
            if declarations:
                self.declared[task] = declarations[-1]

    def _redeclare(self, name, new):
        if name not in self.schedules:
            if name in program.COPIES:
                if new["hosts"][0] in self.hosts:
                    self.schedules[name] = Schedule(self.now, self.now, dict(self.template_edits))
            elif new:
                self.schedules[name] = Schedule(self.now, self.now)
            return
        schedule, old = self.schedules[name], self.declared[name]
        # That the nodes of other hosts lack it says nothing of a host that is away.
        own_hosts = self.hosts.intersection(_matching(self.task_options(name).get("hosts")))
        is_away = own_hosts and not any(node.host in own_hosts for node in self.nodes)
        schedule.is_retired = new is None and (schedule.is_retired or not is_away)
        if new and new != old:
            edits = schedule.edits.items()
            schedule.edits = {key: value for key, value in edits if old.get(key) == new.get(key)}
            schedule.since = max(schedule.since, self.now)

    # Calls and duplicates.

    def job_for(self, job_id, call):
        """The job that a call would be, if it were not merged. `accept` makes it count."""
        job = Job(job_id, call, self.now, self.now, needs=list(call.needs))
        if "at" in call.options:
            job.due = int(datetime.fromisoformat(call.options["at"]).timestamp()) * SECOND
        elif "delay" in call.options:
            job.wait(WaitReason.DELAY, self.now, call.options["delay"] * SECOND)
        elif self.option(job, "debounce") and not call.needs:
            job.wait(WaitReason.DEBOUNCE, self.now, self._debounce_ends(job, job) - self.now)
            job.last_call = job_id
        if "expires" in call.options:
            job.expires = self.now + call.options["expires"] * SECOND
        return job

    def accept(self, job):
        job.committed = self.now
        self.jobs[job.id] = job

    def identity(self, job):
        unique = self.option(job, "unique")
        return unique and (job.task, job.call.arguments if unique is True else unique)

    def duplicates_of(self, job):
        if not (identity := self.identity(job)):
            return []
        others = [other for other in self.unfinished() if other.id != job.id]
        return [other for other in others if self.identity(other) == identity]

    def may_stand_for(self, holder, job):
        """Whether no work is lost if `job` is merged into `holder`."""
        if holder.ending or holder.stop or holder.verdicts:
            return False
        if not self.identity(job) or self.identity(holder) != self.identity(job):
            return False
        if holder.claim is None:
            return holder.expires > self.now
        began_before_commit = job.created < holder.claim.at <= job.committed
        return self.option(holder, "unique_until") != "started" and not began_before_commit

    def must_stand_for(self, holder, job):
        began_later = holder.claim and holder.claim.at > job.created
        is_holder = holder.has_key and holder.takes_calls and not began_later
        return is_holder and self.may_stand_for(holder, job)

    def merge(self, holder, job):
        holder.expires = max(holder.expires, job.expires)
        if holder.waits_for is WaitReason.RETRY:
            holder.due, holder.waiting_since = 0, None

    def followed(self, job):
        """The job that a caller's `Job` stands for."""
        while job.ending and job.ending.is_followed:
            job = self.jobs[job.heir]
        return job

    # Dependencies.

    def is_done(self, job_id):
        ending = self.jobs[job_id].ending
        return ending is not None and ending.state == DONE

    def has_broken_need(self, job):
        return any(self.jobs[need].ending and not self.is_done(need) for need in job.needs)

    def doer_of(self, job_id):
        while self.jobs[job_id].heir and not self.is_done(job_id):
            job_id = self.jobs[job_id].heir
        return job_id

    def update_needs(self):
        for job in self.jobs.values():
            if not job.is_unseen:
                job.needs = list(map(self.doer_of, job.needs))
            if not job.ending and not (job.is_unseen and job.needs):
                job.is_released |= all(map(self.is_done, job.needs))

    # Attempts.

    def start(self, job, node, start_by, *, keys_only, follows):
        gate = None if keys_only or follows else self.gate_of(job)
        job.stops_at = self.stop_time(job)
        used = () if follows else self.resources_of(job)
        job.claim = Claim(node.id, self.now, start_by, gate, keys_only, used, follows)
        job.attempts += not job.resumes
        if keys_only:
            return
        job.due, job.waiting_since, job.has_started = 0, None, True
        self.resource_starts[job.claim] = replace(job.claim)  # a step back moves the copy
        if gate and gate.period:
            self.starts.append(job.claim)
        if self.option(job, "unique_until") == "started":
            job.takes_calls = False

    def attempt_ended(self, job, outcome):
        claim, job.claim, kind = job.claim, None, outcome.kind
        if kind in _FINAL:
            job.verdicts = {_FINAL[kind]}
            return
        if kind in kinds.NOT_STARTED:
            self._hand_back(job, claim, outcome)
            return
        job.resumes = kind == kinds.WAITING
        if job.resumes:
            self._suspend(job, outcome.wait_reason)
            return
        job.signal = None
        if self.option(job, "at_most_once"):
            job.verdicts.add(EndReason.NOT_REPEATED)
        if kind in (kinds.FAILED, kinds.TIMEOUT, kinds.STALLED):
            job.failures, job.deaths = job.failures + 1, 0
            job.wait(WaitReason.RETRY, self.now, outcome.retry_after or program.RETRY_WAIT * SECOND)
            is_spent = job.failures > self.option(job, "retry", program.RETRIES)
            if is_spent or job.due > self.latest_start(job):
                job.verdicts.add(EndReason.RETRIES_SPENT)
        elif kind == kinds.SNOOZED:
            job.crashes = job.possible_crashes = job.deaths = 0
            job.wait(WaitReason.SNOOZE, self.now, outcome.delay)
        elif kind == kinds.CRASHED:
            job.crashes += 1
            job.possible_crashes += 1
            if job.crashes >= CRASHES:
                job.verdicts.add(EndReason.CRASHED)
        elif kind == kinds.LOST:
            job.possible_crashes += 1
            job.deaths += 1

    def _suspend(self, job, reason):
        job.crashes = job.possible_crashes = job.deaths = 0
        job.expires, job.waits_for = inf, reason
        if reason is WaitReason.SLEEP:
            job.due, job.waiting_since = job.wakes, self.now if job.wakes > self.now else None

    def _hand_back(self, job, claim, outcome):
        """It costs the job nothing."""
        job.attempts -= not job.resumes
        if claim in self.starts:
            self.starts.remove(claim)
        self.resource_starts.pop(claim, None)
        if outcome.delay:
            job.wait(WaitReason.SHORTAGE, self.now, outcome.delay)
        if self.option(job, "unique_until") == "started" and not self.duplicates_of(job):
            job.takes_calls = True

    def tell_to_end(self, jobs, reason):
        for job in jobs:
            job.stop = job.stop or reason

    def end(self, job, reason, heir):
        job.ending, job.heir = reason, heir
        if reason.state == FAILED and self.option(job, "ordered") == "strict":
            job.holds_order, job.may_hold_order = job.has_started, not job.has_started
        self.endings[reason.state] += 1

    def revive(self, old, *, keep_time):
        """It has all its retries again, and no expiry."""
        job = Job(old.id, old.call, self.now, self.now, needs=old.needs, slot=old.slot)
        job.attempts, job.by_hand, job.is_unseen = old.attempts, True, old.is_unseen
        job.has_steps = old.has_steps
        if keep_time:
            job.due = old.due
        self.jobs[job.id] = job

    def run_now(self, job):
        if job.claim is None:
            job.by_hand = True
            if job.is_released:
                job.due, job.waiting_since = 0, None

    # Time.

    def step_back(self, length):
        """A wait that was given as a duration then lasts its own length at most."""
        before, self.now = self.now, self.now - length
        self.maintenance = {host: end for host, end in self.maintenance.items() if end > before}
        for job in self.unfinished():
            job.has_seen_step_back = True
            if (job.is_released and job.due <= before) or job.waits_for is WaitReason.DEBOUNCE:
                job.due, job.waiting_since = 0, None
            elif job.waiting_since and job.waiting_since > self.now + 2 * SECOND:
                job.wait(job.waits_for, self.now, job.due - job.waiting_since)
        self.starts = [one for one in self.starts if self._may_count(one, before)]
        for start in self.starts:
            is_over = start.start_by + start.gate.period <= before
            start.start_by = -inf if is_over else min(start.start_by, self.now)
            start.at = min(start.at, self.now + SECOND)
        for start in self.resource_starts.values():
            is_over = start.start_by + 10 * MINUTE <= before
            start.start_by = -inf if is_over else min(start.start_by, self.now)
            start.at = min(start.at, self.now + SECOND)
        for schedule in self.schedules.values():
            schedule.served = min(schedule.served, self.now)

    def _may_count(self, start, moment):
        return start.at + START_ALLOWANCE + start.gate.period > moment

    # Schedules.

    def switch(self, name, position):
        schedule = self.schedules[name]
        was_active, schedule.switch = schedule.is_active, position
        if position == "on":
            schedule.is_halted = False
            if not was_active:
                schedule.since = self.now
                schedule.served = (
                    min(schedule.served, self.now) if schedule.is_retired else self.now
                )
        elif position == "stop":
            jobs = [job for job in self.unfinished() if job.task == name]
            self.tell_to_end(jobs, EndReason.WITHDRAWN)

    def edit(self, name, changes):
        schedule = self.schedules[name]
        old_stop = self._next_stop(name, self.now)
        schedule.edits |= changes
        if (stop := self._next_stop(name, self.now)) != old_stop:
            for run in self.runs_of(name):
                run.stops_at = stop if run.claim or run.stops_at < inf else inf
        schedule.since = max(schedule.since, self.now)

    def run_failed(self, name):
        if self.task_options(name)["on_error"] == "halt" and not self.schedules[name].is_halted:
            self.schedules[name].is_halted = True
            waiting = [run for run in self.runs_of(name) if not (run.claim or run.resumes)]
            self.tell_to_end(waiting, EndReason.WITHDRAWN)

    def add_run(self, job_id, name, slot, *, by_hand):
        if self.task_options(name)["overlap"] == "replace":
            self.tell_to_end(self.runs_of(name), EndReason.WITHDRAWN)
        call = Call(name, {}, {})
        self.accept(Job(job_id, call, self.now, self.now, slot=slot, by_hand=by_hand))
        if not by_hand:
            self.schedules[name].served = slot

    def is_open(self, name, moment):
        options = self.task_options(name)
        between, unless = options.get("between"), options.get("unless_between") or ()
        return (not between or _is_within(moment, between)) and not _is_within(moment, unless)

    def times_after(self, name, moment):
        every = self.task_options(name)["every"] * SECOND
        times = count(moment - moment % every + every, every)
        return (time for time in times if self.is_open(name, time))

    def owed_time(self, name):
        """The latest time that has come since a node last looked."""
        schedule, latest = self.schedules[name], None
        for time in self.times_after(name, schedule.since) if schedule.is_active else ():
            if time > self.now:
                break
            latest = time
        return latest

    def is_bound(self, job):
        """A run that a person asked for is free of its schedule's windows and `max_late`."""
        return job.slot is not None and not job.by_hand

    def latest_start(self, job):
        is_bound = self.is_bound(job) and not job.resumes
        return job.slot + self.option(job, "max_late", inf) * SECOND if is_bound else inf

    def _next_stop(self, name, moment):
        if (text := self.task_options(name).get("stop_at")) is None:
            return inf
        return moment + ((_time_of_day(text) - moment) % DAY or DAY)

    def stop_time(self, job):
        """The one that it has, or would get if it started now."""
        if job.slot is None or job.stops_at < inf:
            return job.stops_at
        return self._next_stop(job.task, self.now if job.by_hand else job.slot)

    def next_opening(self, job):
        return next(time for time in count(self.now, MINUTE) if self.is_open(job.task, time))

    # What the facts allow.

    def true_endings(self, job):
        if job.claim:
            return set()
        if job.verdicts & set(_FINAL.values()):
            return job.verdicts
        is_true = {
            EndReason.CRASHED: job.possible_crashes >= CRASHES,
            EndReason.EXPIRED: job.expires <= max(self.now, job.due),
            EndReason.TOO_LATE: self.is_bound(job)
            and self.next_opening(job) > self.latest_start(job),
            EndReason.DEPENDENCY_FAILED: not job.is_released and self.has_broken_need(job),
            EndReason.STOPPED: self.stop_time(job) <= self.now,
            job.stop: job.stop is not None,
        }
        return job.verdicts | {reason for reason, holds in is_true.items() if holds}

    def is_true_wait(self, job, reason, rows):
        """`rows` has the jobs that are not running, with what the store shows of each."""
        ready = {one for one, row in rows.items() if row.state == READY and row.is_admitted}
        match reason:
            case WaitReason.DEPENDENCIES:
                return not job.is_released and not self.has_broken_need(job)
            case WaitReason.DUPLICATE_RUNNING:
                return any(other.claim or other.has_steps for other in self.duplicates_of(job))
            case WaitReason.SIGNAL:
                return job.signal is not None
            case WaitReason.GATE:
                placed = {one for one in rows if rows[one].wait_reason is WaitReason.RESOURCE}
                return self._is_full(self.gate_of(job), ready | placed)
            case WaitReason.RESOURCE:
                return self._lacks_resource(job, ready)
            case WaitReason.ORDER:
                return self._is_held_in_order(job, {one for one in rows if not rows[one].has_key})
            case WaitReason.DEBOUNCE if job.has_seen_step_back:
                return job.waits_for is reason
            case WaitReason.DELAY if job.has_seen_step_back and self.option(job, "ordered"):
                # One that was sent early for its key has not been seen to end its wait.
                has_time = job.due or not job.call.options.keys().isdisjoint(("at", "delay"))
                return bool(has_time) and reason is job.waits_for and rows[job].due > self.now
            case WaitReason.WINDOW:
                # The opening that it waits for is a time of day, which a step back does not move.
                is_closed = job.has_seen_step_back or not self.is_open(job.task, self.now)
                return self.is_bound(job) and is_closed
            case WaitReason.BATCH:
                return self._is_filling(job, rows)
            case WaitReason.PROBATION:
                return job.deaths >= DEATHS
        return reason is job.waits_for and job.due > self.now

    def _is_full(self, gate, ready):
        """A ready job has been promised a place, but only if some node would start it."""
        if gate is None:
            return False
        placed = [
            job
            for job in self.at_gate(gate)
            if job in ready and any(self.would_take(node, job) for node in self.nodes)
        ]
        recent = [start for start in self.starts_at(gate) if self._may_count(start, self.now)]
        room = min(gate.limit - len(self.running_at(gate)), gate.rate - len(recent))
        return len(placed) >= room

    def broken_start_rules(self, job, start_by):
        """The promises that a start at any time from now until `start_by` could break."""
        gate = self.gate_of(job) or Gate((), inf, inf, 0)
        recent = [one for one in self.starts_at(gate) if one.start_by + gate.period > self.now]

        def surely_counts(start, period):
            return start.start_by + period > self.now

        is_kept = {
            "delay": job.due <= self.now,
            "expiry": self.now < job.expires and start_by <= job.expires,
            "dependency order": job.is_released,
            "signal": job.signal is None,
            "uniqueness": not any(
                other.claim and not other.claim.keys_only for other in self.duplicates_of(job)
            ),
            "limit": len(self.running_at(gate)) < gate.limit,
            "rate": len(recent) < gate.rate,
            "resource": all(
                self.room_in(name, surely_counts) > 0 for name in self.resources_of(job)
            ),
            "order": self._is_next_in_order(job),
            "window": not self.is_bound(job) or self._stays_open(job.task, start_by),
            "stop_at": self.now < self.stop_time(job),
            "max_late": max(self.now, start_by) <= self.latest_start(job),
        }
        return [rule for rule, holds in is_kept.items() if not holds]

    def _stays_open(self, name, until):
        moments = range(self.now, min(until, self.now + DAY) + 1, MINUTE)
        return all(self.is_open(name, moment) for moment in moments)


def _matching(patterns):
    return [
        host
        for host, labels in program.HOSTS.items()
        if any(fnmatch(name, pattern) for name in (host, *labels) for pattern in patterns or "*")
    ]


def _is_within(moment, windows):
    for window in windows:
        begin, end = (_time_of_day(text) for text in window.split("-"))
        if begin <= moment % DAY <= end:
            return True
    return False


def _time_of_day(text):
    hours, minutes = map(int, text.split(":"))
    return (hours * 60 + minutes) * MINUTE
