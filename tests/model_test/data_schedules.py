"""Random histories of schedules that are data: added, replaced and removed, in transactions too.

Nodes come to rest whenever the clock has moved, so here the reference foretells every run.
"""

import json
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from typing import NamedTuple
from zoneinfo import ZoneInfo

import fusee
from fusee.model import states
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Outcome
from fusee.store.schedules import schedule_rows
from model_test import program
from model_test.driver import PLENTY, START, PlayedNode, Room
from model_test.invariants import require
from model_test.reference import MINUTE, SECOND

_NAMES = ("remind:1", "remind:2", "remind:3")
_TASKS = ("plain", "narrow")
_ZONES = ("UTC", "Asia/Kathmandu", "America/St_Johns")  # no two begin their hours together
_MINUTES = ((0,), (0, 20, 40), (10, 50))
_COLUMNS = "id, task, args, created, state"
_RUNS = f"SELECT {_COLUMNS} FROM fusee_job UNION ALL SELECT {_COLUMNS} FROM fusee_history"


class Plan(NamedTuple):
    task: str
    argument: int  # No two plans have the same one, so it tells which made a run.
    minutes: tuple[int, ...]
    zone: str
    overlap: str

    def next_after(self, moment):
        times, zone = count(moment - moment % MINUTE + MINUTE, MINUTE), ZoneInfo(self.zone)
        return next(
            time
            for time in times
            if datetime.fromtimestamp(time // SECOND, zone).minute in self.minutes
        )


class Request(NamedTuple):
    name: str
    plan: Plan | None  # None removes the schedule
    replace: bool

    def is_refused_by(self, present):
        return bool(self.plan and present and self.plan != present and not self.replace)


@dataclass(eq=False)
class Schedule:
    plan: Plan
    is_on: bool = True
    runs: dict[int, int] = field(default_factory=dict)  # the state of each, by its id

    def count(self, *wanted):
        return sum(state in wanted for state in self.runs.values())

    @property
    def skips(self):
        waiting, running = self.count(*states.IDLE), self.count(states.RUNNING)
        return {"skip": waiting + running, "wait": waiting, "allow": 0}[self.plan.overlap]


class History:
    def __init__(self, stage, random):
        stage.clear()
        self.stage, self.store, self.pick = stage, stage.store, random.choice
        self.app, self.caller = stage.app_of("old", _TASKS), stage.callers[0]
        self.now, self.arguments = START, count()
        self.schedules = {}
        self.schedule_of = {}  # by job; it may have been removed since
        self.withdrawn = set()  # the runs that were waiting when their schedule was removed
        self.uncommitted = None  # the requests of the caller's open transaction
        self.nodes = [PlayedNode(self.store, None, host) for host in program.HOSTS]
        for node in self.nodes:
            self._load(node)

    def close(self):
        if self.uncommitted is not None:
            self.caller.cursor().execute("ROLLBACK")
        for node in self.nodes:
            node.member.presence.remove()

    def happen(self):
        changes = [self._change, self._change_in_transaction, self._advance] * 2
        self.pick([*changes, self._end_transaction, self._switch, self._end_runs, self._deploy])()
        self._pass(1000)
        self._check()

    def finish(self):
        self._end_transaction()
        for _ in range(len(self.schedule_of) + 1):
            self._rest(PLENTY)
            self._end_runs()
        schedules = set(self.schedule_of.values())
        require(not any(one.count(*states.IDLE, states.RUNNING) for one in schedules), "runs end")

    # What callers and operators do.

    def _plan_of(self, name):
        return self.schedules[name].plan if name in self.schedules else None

    def _request(self):
        name, overlap = self.pick(_NAMES), self.pick(["skip", "wait", "allow"])
        call = self.pick(_TASKS), next(self.arguments)
        new = Plan(*call, self.pick(_MINUTES), self.pick(_ZONES), overlap)
        plan = self.pick([new, new, new, self._plan_of(name), None])
        return Request(name, plan, replace=self.pick([True, True, False]))

    def _submit(self, request, present, connection):
        """Whether it was accepted. `present` is the plan that its caller should see."""
        print(request, "in a transaction" if connection else "")
        name, plan, replace = request
        if plan is None:
            was_there = self.app.schedules.remove(name, connection=connection)
            require(was_there == bool(present), "the answer to a removal", request)
            return True
        step = self.app.played[plan.task].step(n=plan.argument)
        when = {"cron": f"{','.join(map(str, plan.minutes))} * * * *", "timezone": plan.zone}
        options = {"overlap": plan.overlap, "on_error": "continue", "retry": 0, **when}
        try:
            self.app.schedules.add(name, step, replace=replace, connection=connection, **options)
            is_accepted = True
        except fusee.UsageError:
            is_accepted = False
        require(is_accepted != request.is_refused_by(present), "only replace replaces", request)
        return is_accepted

    def _apply(self, request):
        name, plan, _ = request
        if plan is None:
            runs = self.schedules.pop(name).runs if name in self.schedules else {}
            self.withdrawn |= {job for job, state in runs.items() if state in states.IDLE}
        elif not request.is_refused_by(self._plan_of(name)):
            self.schedules.setdefault(name, Schedule(plan)).plan = plan

    def _change(self):
        request = self._request()
        self._submit(request, self._plan_of(request.name), None)
        self._apply(request)

    def _change_in_transaction(self):
        """On SQLite an open transaction has the whole file, so it ends within its step."""
        if self.uncommitted is None:
            self.caller.cursor().execute("BEGIN")
            self.uncommitted = []
        for _ in range(self.pick([1, 2, 3])):
            request = self._request()
            own = {earlier.name: earlier.plan for earlier in self.uncommitted}
            present = own.get(request.name, self._plan_of(request.name))
            if self._submit(request, present, self.caller):
                self.uncommitted.append(request)
        if not self.stage.is_server or self.pick([True, False]):
            self._end_transaction()

    def _end_transaction(self):
        if self.uncommitted is None:
            return
        print(ending := self.pick(["COMMIT", "COMMIT", "COMMIT", "ROLLBACK"]))
        self.caller.cursor().execute(ending)
        for request in self.uncommitted if ending == "COMMIT" else ():
            self._apply(request)
        self.uncommitted = None
        if self.pick([True, False]):  # On a server, a node or a reader applies the requests.
            self._rest(self.pick([0, PLENTY]))
        else:
            require(set(self.app.schedules) == self.schedules.keys(), "a commit shows at once")

    def _switch(self):
        if (name := self.pick(_NAMES)) in self.schedules:
            print(name, position := self.pick(["on", "on", "off"]))
            getattr(self.app.schedules[name], position)()
            self.schedules[name].is_on = position == "on"

    # Time and nodes.

    def _pass(self, micros):
        self.store.advance_clock(micros)
        self.now += micros

    def _advance(self):
        before = self.now
        self._pass(self.pick([7, 20, 65]) * MINUTE)
        print("the clock advances by", (self.now - before) // MINUTE, "minutes")
        owed = {}
        for schedule in self.schedules.values():
            plan, latest = schedule.plan, before
            while (following := plan.next_after(latest)) <= self.now:
                latest = following
            if schedule.is_on and latest != before and not schedule.skips:
                owed[plan.task, plan.argument, latest] = schedule
        self._rest(self.pick([0, 1, PLENTY]), owed)

    def _load(self, node):
        node.registry = self.stage.app_of(self.pick(list(program.RELEASES)), _TASKS).registry
        node.turns.knowledge.declare(node.registry.declarations())

    def _deploy(self):
        self._load(self.pick(self.nodes))
        self._rest(room=0)

    def _end_runs(self):
        for node in self.nodes:
            for job in list(node.running):
                node.report(job, Outcome(self.pick([kinds.DONE, kinds.FAILED])), self.now)
        self._rest(self.pick([0, 1]))

    def _rest(self, room, owed=None):
        for node in self.nodes:
            node.room = room
        started = []
        is_idle = any(not sum(self._turn(node, started) for node in self.nodes) for _ in range(50))
        require(is_idle, "nodes come to rest")
        self._check(owed)
        for schedule in map(self.schedule_of.get, started):
            may_overlap = schedule.plan.overlap == "allow"
            require(may_overlap or schedule.count(states.RUNNING) <= 1, "overlap", schedule)

    def _turn(self, node, started):
        turn = node.turns.take(node.turns.look(), lambda: Room(node.room))
        for claim in turn.change.claimed if turn else ():
            node.receive(claim)
            started.append(claim.id)
        return turn is not None

    # Comparing.

    def _check(self, owed=None):
        """`owed` has the schedule of each run that must be new, by its task, argument and time."""
        owed = dict(owed or {})
        runs, rows = self.store.read(lambda db: (db.query(_RUNS), schedule_rows.select(db, "")))
        for job, task, args, slot, state in runs:
            if job not in self.schedule_of:
                run = task, json.loads(args)["n"], slot
                require(run in owed, "a run has its schedule's call and time", run, owed)
                self.schedule_of[job] = owed.pop(run)
            self.schedule_of[job].runs[job] = state
            is_cancelled = state == states.CANCELLED
            require(is_cancelled == (job in self.withdrawn), "a removal cancels waiting runs", job)
        require(not owed, "a due time makes a run", owed)
        stored = {row.name: (row.task_name, json.loads(row.args), row.next_run) for row in rows}
        expected = {
            name: (
                one.plan.task,
                {"n": one.plan.argument},
                one.plan.next_after(self.now) if one.is_on else None,
            )
            for name, one in self.schedules.items()
        }
        require(stored == expected, "the last committed change stands", stored, expected)


def play(stage, random, steps=40):
    with closing(History(stage, random)) as history:
        for _ in range(steps):
            history.happen()
        history.finish()
