"""Random durable functions, run by the real worker code through real turns.

A job's arguments are a script of steps, waits and children. A function cannot be paused, so the
world moves on inside its requests: signals are sent, time passes, other nodes take turns, and the
worker or its node is killed just before a commit or just after. The `Witness` judges it all.
"""

import json
from collections import Counter, defaultdict
from typing import NamedTuple

import msgspec

import fusee
from fusee.model import states
from fusee.model.declarations.tasks import JobRules
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Outcome
from fusee.model.jobs.raises import Terminated
from fusee.model.nodes.messages import JobRequest, NotRunning, SaveStep, Stored
from fusee.node.dispatch.requests import Pending
from fusee.store import nodes
from fusee.store.db import schema
from fusee.store.jobs import pruning, requests
from fusee.worker.calls import Calls
from fusee.worker.context import Current, RunningJob
from fusee.worker.link import Link
from fusee.worker.requests import encode_body
from model_test.driver import PLENTY, START, PlayedNode, Room
from model_test.invariants import require
from model_test.reference import MINUTE

SIGNALS = ("left", "right")
_LINES = (schema.BY_NAME["fusee_order"], schema.BY_NAME["fusee_waiter"])
_NEVER = 1 << 62
_TIMED_OUT, _CHILD_FAILED = "timed out", "a child failed"


class Signal(NamedTuple):
    name: str
    value: int
    sent: int
    committed: int


class Wait(NamedTuple):
    names: list[str]
    due: float


class Witness:
    """What the functions have seen, held against the manual's promises."""

    def __init__(self):
        self.enqueued = {}  # when, by job
        self.signals = []  # those that are committed
        self.returned = defaultdict(dict)  # by job, what each call of its script has returned
        self.waits = defaultdict(dict)  # by job, the sleeps and waits that it has begun

    def works(self, job, call):
        require(call not in self.returned[job], "a step that has returned never runs again", job)

    def got(self, job, call, value):
        first = self.returned[job].setdefault(call, value)
        require(first == value, "a replay gives the same", job, call, first, value)

    def woke(self, job, call, now):
        require(self.waits[job][call].due <= now, "a sleep lasts its time", job, call)

    def free_signals(self, job, wait):
        taken = [value for call, value in self.returned[job].items() if call in self.waits[job]]
        return [
            signal
            for signal in self.signals
            if signal.name in wait.names
            and self.enqueued[job] < signal.sent <= wait.due
            and [signal.name, signal.value] not in taken
        ]

    def took(self, job, call, value, now):
        if call in self.returned[job]:
            return
        wait = self.waits[job][call]
        free = self.free_signals(job, wait)
        if value == _TIMED_OUT:
            in_time = [signal for signal in free if signal.committed < wait.due]
            require(wait.due <= now and not in_time, "a signal in time wins", job, call, in_time)
            return
        own = [signal for signal in free if [signal.name, signal.value] == value]
        require(own, "a signal is taken once, and only by older jobs", job, call, value)
        skipped = [signal for signal in free if signal.committed < own[0].sent]
        require(not skipped, "signals are taken in order", job, call, skipped)


class _Answers:
    """Stands for the socket on which a worker hears from its node."""

    def __init__(self):
        self.heard = []

    def fileno(self):
        return 0

    def send(self, answer):
        self.heard.append(answer)


class World:
    def __init__(self, stage, random):
        stage.clear()
        self.stage, self.store, self.random = stage, stage.store, random
        self.now, self.witness, self.story = START, Witness(), []
        self.is_calm = False  # nothing more goes wrong
        self.uncommitted = []  # the signals of a caller's open transaction
        self.states = {}
        self.app = stage.app_of("old", ()).__class__(self.store.address)
        retry = fusee.Fixed(60, retries=1)
        shared = self.app.resource("shared", limit=2)
        self.ordered = set()  # jobs
        self.task = self.app.task(name="play", retry=retry, limit=3, uses=shared)(self._play)
        self.task.on_failure(name="mourn")(lambda job: None)
        self.nodes = [self._new_node(), self._new_node()]
        self._call = ""  # the one that the running function has come to

    def close(self):
        if self.uncommitted:
            self.stage.callers[0].cursor().execute("ROLLBACK")
        for node in self.nodes:
            node.member.presence.remove()

    def _one_in(self, times):
        return not self.is_calm and self.random.randrange(times) == 0

    def _pass(self, micros):
        self.store.advance_clock(micros)
        self.now += micros

    def _query(self, sql):
        return self.store.read(lambda db: db.query(sql))

    # The function.

    def _script(self, depth):
        pick = self.random.choice

        def call():
            kind = pick(["step", "step", "sleep", "signal", "signal", "raise", *["run"] * depth])
            if kind == "signal":
                return [kind, pick([SIGNALS[:1], SIGNALS[1:], SIGNALS]), pick([None, 0, 300])]
            if kind == "run":
                return [kind, [self._script(depth - 1) for _ in range(pick([0, 1, 2]))]]
            return [kind]

        return json.loads(json.dumps([call() for _ in range(pick([1, 2, 4]))]))

    def _play(self, script: list, origin: str = ""):
        job = fusee.current()
        for place, (kind, *details) in enumerate(script):
            self._call = name = f"call {place}"
            value = getattr(self, f"_do_{kind}")(job, name, *details)
            self.witness.got(job.id, name, value)
        return origin

    def _do_step(self, job, name):
        return job.step(name, lambda: self.witness.works(job.id, name) or self.now)

    def _do_raise(self, job, name):
        if self._one_in(3):
            raise RuntimeError("it raised")

    def _do_sleep(self, job, name):
        job.sleep(name, 300)
        self.witness.woke(job.id, name, self.now)

    def _do_signal(self, job, name, names, timeout):
        try:
            value = list(job.wait_for(names, timeout))
        except fusee.SignalTimeout:
            value = _TIMED_OUT
        self.witness.took(job.id, name, value, self.now)
        return value

    def _do_run(self, job, name, scripts):
        origins = [f"{job.id} {name} {place}" for place in range(len(scripts))]
        try:
            results = job.run(name, map(self.task.step, scripts, origins))
        except fusee.JobFailed:
            return _CHILD_FAILED
        require(results == origins, "children's results come in order", job.id, results)
        return results

    # Its worker.

    def _run(self, node, claim):
        link = Link(lambda report: None)
        link.app, link.requester = self.app.name, _Requester(self, node)
        claim.start_by = None
        job = Current.job = RunningJob(link, claim, JobRules())
        calls = Calls(self.app.registry, None, interrupt=(Terminated, AssertionError))
        try:
            outcome = calls.call(job)
        except Terminated:
            outcome = Outcome(self.random.choice([kinds.CRASHED, kinds.INTERRUPTED]), "killed")
        finally:
            Current.job = None
        self.story.append(f"job {claim.id} ends as {outcome.kind}: {outcome.error}")
        is_expected = (outcome.error or "killed").startswith(("killed", "RuntimeError: it raised"))
        require(is_expected, "a function can run", outcome)
        if node in self.nodes:
            node.report(claim.id, outcome, self.now)

    def ask(self, node, job, body):
        if self._one_in(4):
            self.happen()
        if self._one_in(15):
            raise Terminated
        request = JobRequest(0, job.id, job.attempt, _NEVER, 1, encode_body(body))
        if node not in self.nodes:
            self._check_fenced(node, request)
            raise Terminated
        self._pass(1000)
        node.results.requests.add(Pending(request, answers := _Answers()))
        if self._one_in(2):
            node.turns.take_short(self.now)
            self._observe()
        else:
            self.turn(node, room=0)
        [answer] = answers.heard
        require(isinstance(answer, Stored), "a running job's request is stored", answer)
        if getattr(body, "duration", None) is not None or getattr(body, "signals", None):
            due = _NEVER if body.duration is None else self.now + body.duration
            self.witness.waits[job.id].setdefault(self._call, Wait(body.signals, due))
        if self._one_in(15):
            raise Terminated
        return msgspec.to_builtins(answer.value)

    def _check_fenced(self, node, request):
        owner = node.member.id
        [answer] = self.store.change(lambda change: requests.store(change, owner, [request]))
        step = encode_body(SaveStep(1, "late", 0, 0, "null"))
        lone = msgspec.structs.replace(request, body=step)
        is_stored = any(
            requests.store_if_steps(self.store, owner, self.now, [lone] * count) for count in (1, 2)
        )
        is_fenced = isinstance(answer, NotRunning) and not is_stored
        require(is_fenced, "a worker that has lost its claim records nothing", request.job)

    # Nodes.

    def _new_node(self):
        node = PlayedNode(self.store, None, "alpha")
        node.turns.knowledge.declare(self.app.registry.declarations())
        return node

    def turn(self, node, room):
        turn = node.turns.take(node.turns.look(), lambda: Room(room))
        if turn:
            node.running |= {claim.id: claim for claim in turn.change.claimed}
            self._observe()
            for claim in turn.change.claimed:
                is_next = claim.resumes or not self._ahead_of(claim.id)
                require(is_next, "a waiting job keeps its place", claim.id)
            running = self._query("SELECT id FROM fusee_job WHERE task = 'play' AND owner > 0")
            require(len(running) <= 2, "resource", running)
        return turn is not None

    def _kill_node(self):
        dead = self.nodes.pop(self.random.randrange(2))
        self.story.append(f"{dead} is killed")
        self.nodes.append(self._new_node())
        owners = self.store.read(lambda db: nodes.listed(db, self.store.app))
        [owner] = [owner for owner in owners if owner.id == dead.member.id]
        self.nodes[0].member.change(
            lambda change: nodes.reap(change, owner, "died", lease_expired=False)
        )
        dead.member.presence.remove()

    def _observe(self):
        before = self.states
        rows = self._every_job("id, state, task, args")
        self.states = {job: state for job, state, _, _ in rows}
        failed, mourned = [], []
        for job, state, task, args in rows:
            self.witness.enqueued.setdefault(job, self.now)
            if task == "mourn" and job not in before:
                mourned += json.loads(args)
            elif task == "play" and before.get(job) != state:
                steps = f"SELECT 1 FROM fusee_step WHERE job = {job}"
                if state == states.FAILED or (state == states.CANCELLED and self._query(steps)):
                    failed.append(job)
        is_once = sorted(failed) == sorted(mourned)
        require(is_once, "on_failure is enqueued once, with the failure or cancel", failed, mourned)

    def _every_job(self, columns):
        tables = ("fusee_job", "fusee_history")
        return self._query(" UNION ALL ".join(f"SELECT {columns} FROM {name}" for name in tables))

    # What happens.

    def happen(self):
        self._pass(1000)
        self.random.choice(
            [
                *[self._signal] * 4,
                *[lambda: self.turn(self.random.choice(self.nodes), self.random.randrange(3))] * 4,
                lambda: self._pass(self.random.choice([1, 3, 6]) * MINUTE),
                lambda: self._one_in(2) and self._kill_node(),
                self._enqueue,
                self._cancel,
                self._retry,
                self._commit,
                lambda: self._prune(done=0, failed=86400),
            ]
        )()
        self._observe()
        self._pass(1000)

    def _enqueue(self):
        script = self._script(depth=2)
        flow = {"ordered": self._one_in(3), "fair": self._one_in(3)}
        job = self.task.using(**flow).enqueue(script)
        if flow["ordered"]:
            self.ordered.add(job.id)
        self.story.append(f"job {job.id} is {script}, {flow}")

    def _ahead_of(self, job):
        """The unfinished jobs that are before it in the order, or in the middle of an attempt."""
        begun = {other for (other,) in self._query("SELECT id FROM fusee_job WHERE resumes > 0")}
        others = self.ordered - {job} if job in self.ordered else ()
        earlier = [other for other in others if other < job or other in begun]
        return [other for other in earlier if self.states.get(other) in states.UNFINISHED]

    def _signal(self, name=None):
        name, caller = name or self.random.choice(SIGNALS), self.stage.callers[0]
        signal = Signal(name, self.now, sent=self.now, committed=self.now)
        self.story.append(f"{signal} is sent")
        if not self._one_in(2):
            self.app.signal(name, signal.value)
            self.witness.signals.append(signal)
            return
        if not self.uncommitted:
            caller.cursor().execute("BEGIN")
        self.uncommitted.append(signal)
        if self._one_in(2):
            self.app.signal(name, signal.value, connection=caller)
        else:  # The default of `created` would be the real time.
            values = f"'{name}', '{signal.value}', {self.now}"
            caller.cursor().execute(
                f"INSERT INTO fusee_signal (name, value, created) VALUES ({values})"
            )
        if not self.stage.is_server or self._one_in(2):
            self._commit()

    def _commit(self):
        if self.uncommitted:
            is_kept = not self._one_in(5)
            self.stage.callers[0].cursor().execute("COMMIT" if is_kept else "ROLLBACK")
            self.story.append(f"the caller {'commits' if is_kept else 'rolls back'}")
            if is_kept:
                self.witness.signals += [s._replace(committed=self.now) for s in self.uncommitted]
            self.uncommitted = []

    def _any_job(self, *wanted):
        jobs = [job for job, state in self.states.items() if state in wanted]
        return jobs and fusee.Job(self.app, self.random.choice(sorted(jobs)))

    def _cancel(self):
        if job := self._one_in(2) and self._any_job(*states.UNFINISHED):
            self.story.append(f"job {job.id} is cancelled")
            job.cancel()

    def _retry(self):
        if job := self._any_job(states.FAILED, states.CANCELLED):
            self.story.append(f"job {job.id} is retried")
            job.retry()

    def _prune(self, done, failed):
        for _ in range(4):  # A parent goes first, and then its children.
            self.store.change(pruning.Pruner(pruning.Retention(done, failed)).prune)

    def work(self):
        """Lets one claimed job run. Its outcome is stored only by its node's next turn."""
        if claimed := [(node, claim) for node in self.nodes for claim in node.running.values()]:
            self._run(*self.random.choice(claimed))
        return bool(claimed)

    def rest(self):
        for _ in range(500):
            if not (self.work() or sum(self.turn(node, PLENTY) for node in self.nodes)):
                return self._check_at_rest()
        return require(False, "nodes come to rest")

    # The store at rest.

    def _check_at_rest(self):
        rows = self._every_job("id, parent")
        children = defaultdict(list)
        for job, parent in rows:
            children[parent].append(job)
        origins = Counter(self.app.job(job).args[1] for job, parent in rows if parent)
        require(max(origins.values(), default=1) == 1, "children are enqueued once", origins)
        for job, state in self.states.items():
            alive = [child for child in children[job] if self.states[child] in states.UNFINISHED]
            if state == states.CANCELLED:
                # A person may have retried a child by itself since.
                orphans = [child for child in alive if child not in self._by_hand()]
                require(not orphans, "a cancel reaches the children", job, orphans)
            elif state in states.WAITING:
                require(alive or self._may_wait(job), "a wait ends when it can", job)

    def _by_hand(self):
        return {job for (job,) in self._query("SELECT id FROM fusee_job WHERE by_hand = 1")}

    def _may_wait(self, job):
        [(reason, due)] = self._query(f"SELECT wait_reason, due FROM fusee_job WHERE id = {job}")
        if states.WaitReason(reason).name in ("RETRY", "PROBATION"):
            return due > self.now
        if reason == states.WaitReason.ORDER:
            return bool(self._ahead_of(job))
        if reason == states.WaitReason.RESOURCE:  # At rest nothing runs, so nothing holds it.
            return False
        witness = self.witness
        waits = [w for call, w in witness.waits[job].items() if call not in witness.returned[job]]
        return any(wait.due > self.now and not witness.free_signals(job, wait) for wait in waits)

    def finish(self):
        """With enough signals and time every job ends, and pruning then leaves nothing."""
        self.is_calm = True
        self._commit()
        for _ in range(100):
            self.rest()
            if all(state in states.FINISHED for state in self.states.values()):
                break
            self._pass(10 * MINUTE)
            for name in SIGNALS:
                self._signal(name)
                self._pass(1000)
        require(not self._query("SELECT id FROM fusee_job"), "nothing is lost")
        self._pass(MINUTE)
        self._prune(done=0, failed=0)
        for table in schema.HISTORY, *schema.DURABLE, *_LINES:
            require(not self._query(f"SELECT 1 FROM {table.name}"), "all is pruned", table.name)


class _Requester(NamedTuple):
    world: World
    node: PlayedNode

    def store(self, job, body):
        return self.world.ask(self.node, job, body)

    async def store_async(self, job, body):
        return self.store(job, body)


def play(stage, random, steps=60):
    world = World(stage, random)
    try:
        world._enqueue()
        world._observe()
        for _ in range(steps):
            random.choice([world.happen] * 6 + [world.work] * 3 + [world.rest])()
        world.finish()
    except Exception as error:
        error.add_note("\n".join(["The history:", *world.story]))
        raise
    finally:
        world.close()
