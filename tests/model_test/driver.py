"""Does one thing at a time to the real store, tells the reference, and has the two compared.

It plays the nodes: their turns are real, but no process runs, and the caller says how jobs end.
"""

import json
import random
import sqlite3
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import cache
from itertools import product
from unittest import mock

from msgspec import structs
from support import sql

import fusee
from fusee.admin.listings import resources
from fusee.admin.operations.enqueue import enqueue as enqueue_operation
from fusee.model import states
from fusee.model.declarations.tasks import JobRules
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Attempt, Outcome, Streak
from fusee.model.jobs.steps import StepKind
from fusee.model.nodes.messages import JobRequest, OpenWait
from fusee.model.states import EndReason, Transition, WaitReason
from fusee.node.cluster.membership import Membership
from fusee.node.dispatch.results import Results
from fusee.node.settings import Settings
from fusee.node.turns import Turns
from fusee.store import nodes, tallies
from fusee.store.database import Database
from fusee.store.db import schema
from fusee.store.jobs import pruning, requests
from fusee.store.schedules import runs, schedule_rows
from fusee.timing import moments
from fusee.worker.calls import Calls
from fusee.worker.context import RunningJob
from fusee.worker.requests import encode_body
from model_test import invariants, program
from model_test.invariants import Row, Transaction, require
from model_test.reference import MINUTE, SECOND, Node, Reference

START = int(datetime(2027, 3, 1, 9, 0, 30, tzinfo=UTC).timestamp()) * SECOND
PLENTY = 100  # of room
_LEASE = 86400
_MOST_ROUNDS = 50  # of turns, before the nodes must be at rest

_WAITS = (Transition.RELEASE, Transition.POSTPONE, Transition.RELEASE)
_ENQUEUE = (Transition.INSERT, Transition.END)
_RETRY = (Transition.REVIVE, *_WAITS)
_END = (*_WAITS, Transition.END)
_TURN = (Transition.INSERT, Transition.REVIVE, Transition.RELEASE, Transition.ADMIT, *_END)

_COLUMNS = "id, task, state, lane_kind, unique_key, schedule, created, due, attempt, owner"
_COLUMNS += ", limit_key IS NOT NULL"
_ROWS = (
    f"SELECT {_COLUMNS}, wait_reason, 0, NULL, NULL FROM fusee_job UNION ALL "
    f"SELECT {_COLUMNS}, 0, end_reason, replaced_by, finished FROM fusee_history ORDER BY 1"
)


def _without_width(n, version=0): ...


def _with_width(n, version=0, width=0): ...


class Stage:
    """A database whose clock moves only by `advance_clock`. One history after another uses it."""

    def __init__(self, address):
        self.store = Database(address, durability="process")
        self.store.dialect.clock = str(START)
        self.is_server = self.store.dialect.is_server
        self.app_of = cache(self._app_of)
        self.store.read(lambda db: db.now())  # creates the tables
        self._cleanup = ExitStack()
        self._cleanup.callback(self.store.close)
        self._cleanup.enter_context(mock.patch.object(moments, "now", lambda: START))
        self.callers = [self._connect(address) for _ in range(2 if self.is_server else 1)]

    def _connect(self, address):
        connection = sql.connect(address) if self.is_server else sqlite3.connect(address)
        if not self.is_server:
            connection.execute("PRAGMA synchronous = OFF")
        return self._cleanup.enter_context(closing(connection))

    def _app_of(self, release, tasks):
        """The code of a release, cut down to these tasks. With none, it knows only names."""

        class SharingApp(fusee.App):
            store = self.store

        app = SharingApp(self.store.address, timezone="UTC")
        retry = fusee.Fixed(program.RETRY_WAIT, retries=program.RETRIES)
        app.played = {}
        for name, numbers in program.RESOURCES[release].items():
            app.resource(name, **numbers)
        if not program.COPIES.keys().isdisjoint(tasks):
            app.command(program.TEMPLATE, retry=retry, each_host=True, **program.ROTATE)
        for name in tasks:
            if (options := program.RELEASES[release].get(name)) is None or name in program.COPIES:
                continue
            if "command" in options:
                task = app.command(name, retry=retry, **options)
            elif program.is_schedule(name):
                task = app.schedule(name=name, retry=retry, **options)(lambda: None)
            elif program.is_batch(name):
                task = app.batch(name=name, retry=retry, **options)(lambda items: None)
            else:
                takes_width = release == "new" and name in program.TAKES_WIDTH
                function = _with_width if takes_width else _without_width
                task = app.task(name=name, retry=retry, **options)(function)
            app.played[name] = task
        return app

    def clear(self):
        def delete(db):
            for table in schema.TABLES:
                if table.name not in ("fusee_meta", "fusee_gate"):
                    db.execute(f"DELETE FROM {table.name}")

        self.store.advance_clock(-self.store.dialect.skew)
        self.store.transact(delete)

    def close(self):
        self._cleanup.close()


def play_each(address, play, seeds):
    """Plays one history for each seed."""
    with closing(Stage(address)) as stage:
        for seed in seeds:
            print("seed", seed)
            play(stage, random.Random(seed))


class Room:
    def __init__(self, size):
        self._left = size

    def wanted(self, lane):
        return self._left

    def assign(self, lane, claims):
        taken = claims[: self._left]
        self._left -= len(taken)
        return taken


class PlayedNode:
    def __init__(self, store, queues, host):
        self.queues, self.host = queues, host
        info = {"queues": queues and sorted(queues), "host": host, "labels": program.HOSTS[host]}
        self.member = Membership(store, _LEASE, info)
        self.member.join()
        self.results = Results()
        self.turns = Turns(self.member, Settings(queues=queues), self.results)
        self.room = 0
        self.running = {}  # claims by job
        self.reported = {}  # by job, the outcomes that its next turn stores
        self.load = self.registry = None

    def __repr__(self):
        return f"node {self.member.id} on {self.host}"

    def receive(self, claim):
        """A real worker's code computes keys and refuses arguments. Other jobs run until told."""
        self.running |= {job.id: job for job in claim.with_followers()}
        claim.followers = None  # Each item ends by itself, as it may when the function returns.
        if claim.task not in program.COPIES and self.registry.handlers[claim.task].function:
            job = RunningJob(None, structs.replace(claim, start_by=None), JobRules())
            outcome = Calls(self.registry, None).call(job)
            if outcome.kind != kinds.DONE:
                require(outcome.kind in kinds.NOT_STARTED, "a worker can call the job", outcome)
                self.report(claim.id, outcome, None)
                return
        self.room -= 1

    def report(self, job, outcome, now):
        self.reported[job] = outcome
        self.results.batch.attempts.append(Attempt(self.running.pop(job), outcome, finished=now))

    def report_streak(self, jobs, now):
        streak = Streak(now)
        streak.claims = [self.running.pop(job) for job in jobs]
        streak.times += [now] * len(jobs)
        self.reported |= dict.fromkeys(jobs, Outcome(kinds.DONE))
        self.results.batch.streaks.append(streak)


class Driver:
    def __init__(self, stage, tasks):
        stage.clear()
        self.stage, self.store, self.tasks = stage, stage.store, tasks
        self.reference = Reference(START, tasks)
        self.operator = stage.app_of("old", ())
        self.nodes = []
        self.uncommitted = {}  # by a caller's connection, the jobs of its open transaction
        self.rows = {}
        self.story = []  # for the report of a failure

    def close(self):
        for connection in list(self.uncommitted):
            connection.cursor().execute("ROLLBACK")
        for node in self.nodes:
            node.member.presence.remove()

    def tell(self, *words):
        time = moments.from_micros(self.reference.now).astimezone(UTC)
        self.story.append(f"{time:%H:%M} {' '.join(map(str, words))}")

    # Comparing.

    def _observe(self, moves, reported=None, node=None, claims=()):
        before, self.rows = self.rows, self.store.read(_read_rows)
        for job, row in self.rows.items():
            if job not in before or _standing(before[job]) != _standing(row):
                self.story.append(f"        job {job} ({row.task}) is {_standing(row)}")
        change = Transaction(before, self.rows, moves, reported or {}, node, tuple(claims))
        invariants.follow(self.reference, change)

    def check_records(self):
        def read(db):
            by_minute = tallies.read(db, self.store.app, "minute", f"minute = {tallies.TOTAL}")
            total = by_minute.get(tallies.TOTAL, tallies.Tally())
            totals = total.done, total.failed, total.cancelled
            schedules = schedule_rows.select(db, "") if self.reference.schedules else []
            return tallies.kept(db, self.store.app), totals, schedules

        kept, totals, schedules = self.store.read(read)
        totals = dict(zip(states.FINISHED, totals, strict=True))
        invariants.check_tallies(self.reference, self.rows, kept, totals)
        invariants.check_switches(self.reference, {row.name: row for row in schedules})

    # Time.

    def tick(self):
        """So that no two events have the same time."""
        self._move_clock(1000)

    def _move_clock(self, micros):
        self.store.advance_clock(micros)
        self.reference.now += micros

    def advance(self, minutes):
        self.tell("the clock advances by", minutes, "minutes")
        self._move_clock(minutes * MINUTE)

    def step_back(self, minutes):
        """Live nodes see the clock before and after the step, and correct the jobs they see."""
        self.rest(room=0)
        if self.uncommitted or not all(r.is_admitted or r.end_reason for r in self.rows.values()):
            return
        self.tell("the clock steps back by", minutes, "minutes")
        reference = self.reference
        self.store.advance_clock(-minutes * MINUTE)
        reference.step_back(minutes * MINUTE)
        self._turn_until_idle(room=0)
        for row in self.store.read(lambda db: schedule_rows.select(db, "")):
            if row.next_run:  # it waits half an interval at most, and then keeps to its grid
                every = reference.task_options(row.name)["every"] * SECOND
                latest = next(reference.times_after(row.name, reference.now + every // 2))
                require(row.next_run <= latest, "a step back stalls nothing", row)
                reference.schedules[row.name].since = row.next_run - 1

    # Nodes.

    def start_node(self, release, queues, host="alpha"):
        node = PlayedNode(self.store, queues, host)
        self.reference.hosts.add(host)
        self.nodes.append(node)
        self.deploy(node, release)
        return node

    def deploy(self, node, release):
        self.tell(node, "loads the", release, "release, for queues", node.queues or "all")
        if node.load:
            self._store_outcomes(node)
            self.reference.nodes.remove(node.load)
        node.load = Node(node.member.id, release, node.queues, node.host)
        node.registry = self.stage.app_of(release, self.tasks).registry
        node.turns.knowledge.declare(node.registry.declarations())
        self.reference.nodes.append(node.load)
        self._nodes_changed()

    def restart(self, node, release):
        """The new node serves beside the old one for a moment, and then the old one retires."""
        self.start_node(release, node.queues, node.host)
        self.rest(room=1)
        self.tell(node, "retires")
        self._store_outcomes(node)
        node.turns.retires, node.turns.fires, node.turns.claims = True, False, False
        node.turns.look()
        self.reference.nodes.remove(node.load)
        self._nodes_changed()

    @property
    def serving(self):
        return [node for node in self.nodes if not node.turns.retires]

    def _nodes_changed(self):
        for node in self.nodes:
            node.turns.look()
        self.reference.nodes_changed()
        self._observe(_END)

    def _store_outcomes(self, node):
        node.room = 0
        if node.reported:
            self.turn(node)

    def stop_node(self, node):
        if self.serving == [node]:  # it passes the request on to those that it has replaced
            for retiring in [other for other in self.nodes if other is not node]:
                self.stop_node(retiring)
        self.tell(node, "shuts down")
        for job in list(node.running):
            node.report(job, Outcome(kinds.INTERRUPTED, "shut down"), self.reference.now)
        self._store_outcomes(node)
        node.member.leave()
        self._forget(node)

    def kill_node(self, node):
        self.tell(node, "is killed")
        if self.serving == [node]:
            self.start_node(node.load.release, node.queues, node.host)
        reaper = next(other for other in self.nodes if other is not node)
        reaper.turns.look()
        owners = self.store.read(lambda db: nodes.listed(db, self.store.app))
        [owner] = [owner for owner in owners if owner.id == node.member.id]
        reaper.member.change(lambda change: nodes.reap(change, owner, "died", lease_expired=False))
        late = [Attempt(claim, Outcome(kinds.DONE)) for claim in node.running.values()]
        self.store.change(lambda change: runs.record(change, owner.id, late))  # must do nothing
        self._observe(_END, dict.fromkeys([*node.running, *node.reported], Outcome(kinds.LOST)))
        node.member.presence.remove()
        self._forget(node)

    def _forget(self, node):
        if node in self.serving:
            self.reference.nodes.remove(node.load)
        self.nodes.remove(node)
        self._nodes_changed()

    def turn(self, node):
        """Whether the node had anything to do."""
        turn = node.turns.take(node.turns.look(), lambda: Room(node.room))
        if turn is None:
            return False
        self.tell("  a turn of", node, "with room for", node.room)
        reported, node.reported = node.reported, {}
        for job, outcome in reported.items():
            if outcome.kind == kinds.UNFIT:
                self.reference.jobs[job].refused_by.add(node.load)
        self._observe(_TURN, reported, node.load, turn.change.claimed)
        for claim in turn.change.claimed:
            node.receive(claim)
        return True

    def _turn_until_idle(self, room):
        for node in self.nodes:
            node.room = room
        is_idle = any(not sum(map(self.turn, self.nodes)) for _ in range(_MOST_ROUNDS))
        require(is_idle, "nodes come to rest")

    def rest(self, room):
        """Each node takes turns, and up to `room` more jobs, until none has anything to do."""
        if not self.nodes:
            return
        self._turn_until_idle(room)
        with_room = [node.load for node in self.serving if node.room]
        invariants.check_at_rest(self.reference, self.rows, with_room)
        for node in self.nodes:
            told = {job for job in node.running if self.reference.jobs[job].stop}
            heard = node.turns.knowledge.stops.keys() & node.running.keys()
            require(heard == told, "a cancel reaches the node", told, heard)

    def end_attempt(self, node, job, outcome):
        self.tell("job", job, "ends its attempt as", outcome.kind)
        node.report(job, outcome, self.reference.now)

    def begin_wait(self, node, job_id, reason):
        """As a function does: it asks its node to store the wait, and then unwinds."""
        self.tell("job", job_id, "waits for a", reason.name.lower())
        job, now, name = self.reference.jobs[job_id], self.reference.now, str(self.reference.now)
        if reason is WaitReason.SLEEP:
            wait = OpenWait(StepKind.SLEEP, name, now, duration=5 * MINUTE)
            job.wakes = now + wait.duration
        else:
            wait = OpenWait(StepKind.SIGNAL, name, now, signals=[name])
            job.signal = name
        job.has_steps = True
        request = JobRequest(0, job_id, node.running[job_id].attempt, 0, 1, encode_body(wait))
        node.member.change(lambda change: requests.store(change, node.member.id, [request]))
        node.report(job_id, Outcome(kinds.WAITING, wait_reason=reason, waits=[now]), now)

    def signal(self, job):
        self.tell("job", job.id, "is signalled")
        self.operator.signal(job.signal)
        job.signal = None
        self._observe(())

    def end_in_streak(self, node):
        if jobs := [
            claim.id for claim in node.running.values() if not (claim.schedule or claim.resumes)
        ]:
            self.tell("jobs", jobs, "succeed in a streak")
            node.report_streak(jobs, self.reference.now)

    # Ways in. Each gives the ids that its caller gets.

    def _task(self, call, release, connection):
        task = self.stage.app_of(release, self.tasks).played[call.task]
        return task.using(**call.options, after=call.needs, connection=connection)

    def enqueue(self, call, release, connection=None):
        job = self._task(call, release, connection).enqueue(**call.arguments)
        self._accept(f"the {release} code", [job.id], [call], connection)

    def enqueue_many(self, calls, release, connection=None):
        """The calls differ only in their arguments."""
        task = self._task(calls[0], release, connection)
        is_batch = program.is_batch(calls[0].task)
        jobs = task.enqueue_many(
            call.arguments["item"] if is_batch else call.arguments for call in calls
        )
        self._accept(f"the {release} code in bulk", [job.id for job in jobs], calls, connection)

    def enqueue_by_name(self, call, connection=None):
        options = call.options | {"after": call.needs, "connection": connection}
        job = self.operator.enqueue(call.alias or call.task, kwargs=call.arguments, **options)
        self._accept("a caller by name", [job.id], [call], connection)

    def enqueue_by_operation(self, call, release):
        """As the command line and HTTP do, with the code of a release at hand or with none."""
        registry = self.stage.app_of(release, self.tasks).registry if release else None
        known = (registry.handlers, registry.declarations()) if registry else ()
        name, arguments = call.alias or call.task, json.dumps(call.arguments)
        job = enqueue_operation(self.store, name, arguments, call.options, *known)["id"]
        self._accept(f"an operator with the code of {release}", [job], [call], None)

    def enqueue_by_sql(self, call, connection):
        # The default of `created` would be the real time.
        values = (call.alias or call.task, json.dumps(call.arguments), json.dumps(call.options))
        marks = ", ".join(["%s" if self.stage.is_server else "?"] * 4)
        insert = f"INSERT INTO fusee_job (task, args, options, created) VALUES ({marks})"
        is_postgres = self.store.address.startswith("postgres")
        cursor = connection.cursor()
        cursor.execute(
            f"{insert} RETURNING id" if is_postgres else insert, (*values, self.reference.now)
        )
        job = cursor.fetchone()[0] if is_postgres else cursor.lastrowid
        self._accept("SQL", [job], [call], connection)

    def enqueue_workflow(self, stages, release, connection=None):
        steps = [
            [self._task(call, release, connection).step(**call.arguments) for call in stage]
            for stage in stages
        ]
        app = self.stage.app_of(release, self.tasks)
        is_group = len(steps) == 2 and len(steps[1]) == 1
        flow = app.group(steps[0], then=steps[1][0]) if is_group else app.chain(*steps)
        calls, before = [], ()
        for stage, jobs in zip(stages, flow.stages, strict=True):
            calls += [call._replace(needs=(*call.needs, *before)) for call in stage]
            before = [job.id for job in jobs]
        self._accept("a workflow", [job.id for job in flow], calls, connection)

    def _accept(self, caller, ids, calls, connection):
        jobs = []
        for job, call in zip(ids, calls, strict=True):
            self.tell(caller, "gets job", job, "for", call, "uncommitted" if connection else "")
            jobs.append(self.reference.job_for(job, call))
        if connection:
            self.uncommitted[connection] += jobs
        else:
            self._commit(jobs)

    def _commit(self, jobs):
        for job in jobs:
            if holder := self.reference.jobs.get(job.id):
                invariants.merge(self.reference, holder, job)
            else:
                self.reference.accept(job)
        self._observe(_ENQUEUE)

    # Callers' transactions.

    def begin(self, connection):
        if connection not in self.uncommitted:
            connection.cursor().execute("BEGIN")
            self.uncommitted[connection] = []

    def commit(self, connection):
        connection.cursor().execute("COMMIT")
        jobs = self.uncommitted.pop(connection)
        self.tell("a caller commits", [job.id for job in jobs])
        for job in jobs:
            job.is_unseen = self.stage.is_server
        self._commit(jobs)

    def roll_back(self, connection):
        connection.cursor().execute("ROLLBACK")
        self.tell("a caller rolls back", [job.id for job in self.uncommitted.pop(connection)])
        self._observe(())

    # What a person does.

    def cancel(self, job_id):
        self.tell("job", job_id, "is cancelled")
        job = self.reference.followed(self.reference.jobs[job_id])
        was_unfinished = fusee.Job(self.operator, job_id).cancel()
        is_expected = job.ending is None or job.holds_order
        require(was_unfinished == is_expected or job.may_hold_order, "the answer to a cancel", job)
        job.holds_order = job.may_hold_order = False
        if not job.ending:
            self.reference.tell_to_end([job], EndReason.BY_HAND)
        self._observe(_END)

    def retry(self, job_id):
        self.tell("job", job_id, "is retried")
        reference = self.reference
        job = reference.followed(reference.jobs[job_id])
        try:
            doer = reference.jobs[fusee.Job(self.operator, job_id).retry().id]
        except fusee.UsageError:
            doer = None
        if not job.ending:
            is_possible = self.rows[job.id].state == states.SCHEDULED
        elif job.is_unseen:  # nobody has looked up the jobs that it needs
            is_possible = doer is not None
        else:
            is_possible = not reference.has_broken_need(job)
        require(is_possible == (doer is not None), "the answer to a retry", job)
        if doer and not job.ending:
            reference.run_now(job)
        elif doer is job:
            reference.revive(job, keep_time=False)
        elif doer:
            again = reference.job_for(job.id, job.call)
            again.expires = float("inf")
            invariants.merge(reference, doer, again)
            reference.run_now(doer)
            job.heir = doer.id
        self._observe(_RETRY)

    def reschedule(self, job_id, minutes):
        self.tell("job", job_id, "is put off by", minutes, "minutes")
        fusee.Job(self.operator, job_id).reschedule(minutes * 60)
        is_asleep = self.rows[job_id].wait_reason is WaitReason.SLEEP
        reason = WaitReason.SLEEP if is_asleep else WaitReason.DELAY
        self.reference.jobs[job_id].wait(reason, self.reference.now, minutes * MINUTE)
        self._observe(_WAITS)

    def set_paused(self, queue, *, paused):
        self.tell("queue", queue, "is paused" if paused else "is resumed")
        if paused:
            self.operator.pause(queue)
            self.reference.paused.add(queue)
        else:
            self.operator.resume(queue)
            self.reference.paused.discard(queue)
        self._observe(())

    def pause_all(self, host, minutes):
        self.tell("maintenance begins on", host or "every host", "for", minutes, "minutes")
        self.operator.pause_all(host=host, until=minutes and minutes * 60)
        reference = self.reference
        reference.maintenance[host] = reference.now + minutes * MINUTE if minutes else float("inf")
        self._observe(())

    def resume_all(self):
        self.tell("all maintenance is ended")
        self.operator.resume_all()
        self.reference.maintenance.clear()
        self._observe(())

    def set_resource(self, name, numbers):
        self.tell("the resource", name, "is set to", numbers or "what is declared")
        resources.change(self.store, name, numbers, reset=True)
        self.reference.resource_edits[name] = numbers
        self._observe(())

    def switch(self, name, position):
        self.tell(name, "is switched to", position)
        getattr(self.operator.schedules[name], position)()
        self.reference.switch(name, position)
        self._observe(_END)

    def edit(self, name, changes):
        self.tell(name, "is edited:", changes)
        self.operator.schedules[name].edit(**changes)
        self.reference.edit(name, changes)
        self._observe(_WAITS)

    def edit_template(self, changes):
        self.tell(program.TEMPLATE, "is edited:", changes)
        self.operator.schedules[program.TEMPLATE].edit(**changes)
        self.reference.template_edits |= changes
        for name in self.reference.schedules.keys() & program.COPIES:
            self.reference.edit(name, changes)
        self._observe(_END)

    def trigger(self, name):
        reference, job_id = self.reference, self.operator.schedules[name].trigger().id
        self.tell(name, "is triggered as job", job_id)
        if job := reference.jobs.get(job_id):
            is_pending = job.task == name and not (job.ending or job.stop)
            require(is_pending, "a merge loses no work", job)
            reference.run_now(job)
        else:
            reference.add_run(job_id, name, reference.now, by_hand=True)
        self._observe((Transition.INSERT, *_END))

    def prune(self, minutes):
        self.tell("history older than", minutes, "minutes is pruned")
        before, retention = self.rows, pruning.Retention(minutes * 60, minutes * 60)
        for _ in range(2):  # the first pass finds out which inputs are no longer needed
            self.store.change(pruning.Pruner(retention).prune)
        self._observe((Transition.PRUNE,))
        oldest_kept = self.reference.now - minutes * MINUTE
        invariants.check_pruned(self.reference, before, self.rows, oldest_kept)

    def finish_everything(self):
        """With every obstacle out of the way, all that was accepted comes to an end."""
        reference = self.reference
        for connection in list(self.uncommitted):
            self.commit(connection)
        for queue in sorted(reference.paused):
            self.set_paused(queue, paused=False)
        self.resume_all()
        serving = {(node.release, node.host) for node in reference.nodes if not node.queues}
        needed = {
            "alpha",
            *(host for job in reference.unfinished() for host in reference.hosts_of(job)),
        }
        for release, host in product(program.RELEASES, sorted(needed)):
            if (release, host) not in serving:
                self.start_node(release, None, host)
        for name in reference.schedules:
            self.switch(name, "off")
        for name in list(reference.resource_edits):
            self.set_resource(name, {})
        for _ in range(3 * len(reference.unfinished()) + 1):
            for job in [
                job for job in reference.jobs.values() if job.may_hold_order or job.holds_order
            ]:
                self.cancel(job.id)
            for job in [job for job in reference.unfinished() if job.signal]:
                self.signal(job)
            self.tick()
            self.rest(PLENTY)
            if not reference.unfinished():
                break
            running = [(node, job) for node in self.nodes for job in node.running]
            for node, job in running:
                self.end_attempt(node, job, Outcome(kinds.DONE))
            if not running:
                dues = [row.due for row in self.rows.values() if row.state == states.SCHEDULED]
                self.advance(max(11, (min(dues, default=0) - reference.now) // MINUTE + 1))
        require(not reference.unfinished(), "nothing is lost", *reference.unfinished())
        self.check_records()


def _read_rows(db):
    rows = {}
    for *columns, wait_reason, end_reason, replaced_by, finished in db.query(_ROWS):
        reasons = (
            WaitReason(wait_reason) if wait_reason else None,
            EndReason(end_reason) if end_reason else None,
        )
        row = Row(*columns, *reasons, replaced_by, finished)
        rows[row.id] = row
    return rows


def _standing(row):
    reason = row.wait_reason or row.end_reason
    words = [states.NAMES[row.state], reason and reason.name, row.replaced_by]
    return " ".join(map(str, filter(None, words))) + ("" if row.is_admitted else ", not admitted")
