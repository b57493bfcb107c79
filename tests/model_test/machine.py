"""The steps of a history, among which Hypothesis chooses."""

import sys

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.errors import Flaky
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    rule,
    run_state_machine_as_test,
)

from fusee.model import states
from fusee.model.jobs import flow
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Outcome
from fusee.store.jobs.outcomes import BULK
from model_test import program
from model_test.driver import PLENTY, Driver, Stage
from model_test.reference import MINUTE, Call

_RANDOM = st.randoms(use_true_random=True)  # from a seed that Hypothesis draws
_MOST_NODES = 3
_NODE_QUEUES = (None, None, frozenset(["default"]), frozenset(["slow"]))
_SETBACKS = (
    *[Outcome(kinds.FAILED, "it raised")] * 3,
    Outcome(kinds.FAILED, "it named its retry's wait", retry_after=8 * MINUTE),
    *[Outcome(kinds.CRASHED, "its worker died")] * 2,
    Outcome(kinds.TIMEOUT, "it took too long"),
    Outcome(kinds.STALLED, "it sent no heartbeat"),
    Outcome(kinds.ABORTED, "it gave up"),
    Outcome(kinds.SKIPPED, "it had nothing to do"),
    Outcome(kinds.SNOOZED, delay=5 * MINUTE),
    Outcome(kinds.INTERRUPTED, "a neighbour ended it"),
)
_HAND_BACKS = (*[Outcome(kinds.RETURNED)] * 3, Outcome(kinds.RETURNED, delay=MINUTE))


def step(when=lambda machine: True):
    """A rule after which the nodes may take turns, and the records are checked.

    Hypothesis needs the same draws whenever it repeats a history, but a server is free to order
    rows as it likes. So a step draws only a seed, and does nothing where it does not apply.
    """

    def decorate(action):
        def run(machine, random):
            if not when(machine):
                return
            machine.pick = random.choice
            machine.driver.tick()
            action(machine)
            machine.driver.tick()
            machine.let_nodes_work()
            machine.driver.check_records()

        run.__name__ = action.__name__
        return rule(random=_RANDOM)(run)

    return decorate


def _has_nodes(machine):
    return bool(machine.driver.nodes)


def _has_running(machine):
    return any(node.running for node in machine.driver.nodes)


def _has_jobs(machine):
    return bool(machine.driver.rows)


def _has_history(machine):
    return any(row.end_reason for row in machine.driver.rows.values())


def _has_schedules(machine):
    return bool(machine.driver.reference.schedules)


def _has_open_transaction(machine):
    return bool(machine.driver.uncommitted)


class History(RuleBasedStateMachine):
    def __init__(self, stage, themes, failures):
        super().__init__()
        self.stage, self.themes, self.driver = stage, themes, None
        self.failures = failures

    @initialize(random=_RANDOM)
    def begin(self, random):
        self.pick = random.choice
        self.theme = program.THEMES[self.pick(self.themes)]
        self.driver = Driver(self.stage, self.theme.tasks)
        self.driver.start_node(self.pick(list(program.RELEASES)), None)
        self._start_node()

    def teardown(self):
        if self.driver is None:
            return
        try:
            if sys.exception() is None:
                self.driver.finish_everything()
        finally:
            if isinstance(error := sys.exception(), Exception):
                error.add_note("\n".join(["The history:", *self.driver.story]))
                self.failures.append(error)
            self.driver.close()

    def let_nodes_work(self):
        """Mostly they do all that they can. Otherwise the next step finds work half done."""
        driver, how_long = self.driver, self.pick(["to rest"] * 4 + ["one turn", "not at all"])
        room = self.pick([PLENTY, 0, 0, 1, 1, 2])
        if how_long == "to rest":
            driver.rest(room)
        elif how_long == "one turn" and driver.nodes:
            node = self.pick(driver.nodes)
            node.room = room
            driver.turn(node)

    # Choices.

    def _one_in(self, times):
        return self.pick(range(times)) == times - 1

    def _uses(self, option):
        if option in self.theme.options:
            return self._one_in(3)
        return self.theme.has_other_options and self._one_in(20)

    def _release(self):
        return self.pick(list(program.RELEASES))

    def _call(self, release=None, *, may_wait=True, in_workflow=False):
        """Without a release, the caller has no code and may name anything."""
        known = program.RELEASES[release] if release else program.EVERY_TASK
        task = self.pick([one for one in self.theme.tasks if one in known.keys() - program.COPIES])
        options = {
            name: self.pick(values)
            for name, values in program.CALL_OPTIONS.items()
            if self._uses(name)
        }
        if "at" in options:
            options.pop("delay", None)
        needs = ()
        if may_wait and self._uses("after") and (jobs := self._recent_jobs()):
            needs = tuple({self.pick(jobs): None for _ in range(self.pick([1, 2]))})
        if needs or in_workflow:
            options["unique"] = False
        if (known[task] | options).get("debounce"):
            options["unique"] = False
        if program.is_schedule(task):  # its runs have no such options, and nor do its other jobs
            options = {name: options[name] for name in options if name not in flow.OPTIONS}
        if program.is_batch(task):  # these hold for a whole call
            of_calls = (*flow.OPTIONS, "limit", "rate", "at_most_once")
            options = {name: options[name] for name in options if name not in of_calls}
        alias = self.pick([None, *known[task].get("aliases", ())])
        return Call(task, self._arguments(task, release), options, needs, alias)

    def _arguments(self, task, release):
        if program.is_schedule(task):
            return {}
        arguments = {"item" if program.is_batch(task) else "n": self.pick([0, 0, 1])}
        if task == "tenants" and self._one_in(4):  # a newcomer among those with a backlog
            arguments["n"] = self.pick(range(100))
        if "debounce" in program.EVERY_TASK[task]:
            arguments["version"] = self.pick(range(100))
        if task in program.TAKES_WIDTH and release != "old" and self._uses("width"):
            arguments["width"] = 800
        return arguments

    def _recent_jobs(self, *wanted):
        """Without those whose work went to a job that has since been pruned."""
        reference = self.driver.reference
        return [
            row.id
            for row in self.driver.rows.values()
            if (not wanted or row.state in wanted)
            and not reference.jobs[reference.doer_of(row.id)].is_pruned
            and not reference.followed(reference.jobs[row.id]).is_pruned
        ][-6:]

    def _running_job(self):
        return self.pick([(node, job) for node in self.driver.nodes for job in node.running])

    def _schedule(self):
        return self.pick(list(self.driver.reference.schedules))

    def _in_transaction(self, enqueue):
        """On SQLite an open transaction has the whole file, so it ends within its step."""
        connection = self.pick(self.stage.callers)
        self.driver.begin(connection)
        enqueue(connection)
        if not self.stage.is_server or self._one_in(4):
            self._end_transaction(connection)

    def _end_transaction(self, connection):
        if self._one_in(6):
            self.driver.roll_back(connection)
        else:
            self.driver.commit(connection)

    def _maybe_in_transaction(self, enqueue):
        if self._one_in(4):
            self._in_transaction(enqueue)
        else:
            enqueue(None)

    # Ways in.

    @step()
    def enqueue(self):
        release = self._release()
        self.driver.enqueue(self._call(release), release)

    @step()
    def enqueue_in_transaction(self):
        release = self._release()
        call = self._call(release)
        self._in_transaction(lambda caller: self.driver.enqueue(call, release, caller))

    @step()
    def enqueue_many(self):
        release = self._release()
        call = self._call(release)
        calls = [call._replace(arguments=self._arguments(call.task, release)) for _ in range(3)]
        self._maybe_in_transaction(lambda caller: self.driver.enqueue_many(calls, release, caller))

    @step()
    def enqueue_by_name(self):
        call = self._call()
        self._maybe_in_transaction(lambda caller: self.driver.enqueue_by_name(call, caller))

    @step()
    def enqueue_by_operation(self):
        release = self.pick([None, *program.RELEASES])
        self.driver.enqueue_by_operation(self._call(release, may_wait=False), release)

    @step()
    def enqueue_by_sql(self):
        call = self._call(may_wait=False)
        self._in_transaction(lambda caller: self.driver.enqueue_by_sql(call, caller))

    @step(lambda machine: "after" in machine.theme.options)
    def enqueue_workflow(self):
        release = self._release()
        sizes = self.pick([(1, 1), (2, 1), (1, 2), (2, 2), (1, 1, 1)])
        stages = [[self._call(release, in_workflow=True) for _ in range(size)] for size in sizes]
        self._maybe_in_transaction(
            lambda caller: self.driver.enqueue_workflow(stages, release, caller)
        )

    @step(_has_open_transaction)
    def end_transaction(self):
        self._end_transaction(self.pick(list(self.driver.uncommitted)))

    # Attempts.

    @step(_has_running)
    def succeed(self):
        self.driver.end_attempt(*self._running_job(), Outcome(kinds.DONE))

    @step(_has_running)
    def suffer_a_setback(self):
        node, job = self._running_job()
        outcome = self.pick(_SETBACKS)
        if self.driver.reference.jobs[job].stop and self._one_in(2):
            outcome = Outcome(kinds.CANCELLED, "it was told to end")
        self.driver.end_attempt(node, job, outcome)

    @step(_has_running)
    def wait_or_signal(self):
        waiting = [job for job in self.driver.reference.unfinished() if job.signal]
        if waiting and self._one_in(2):
            self.driver.signal(self.pick(waiting))
            return
        node, job = self._running_job()
        if not program.is_batch(self.driver.reference.jobs[job].task):  # a batch has no steps
            reason = self.pick([states.WaitReason.SLEEP, states.WaitReason.SIGNAL])
            self.driver.begin_wait(node, job, reason)

    @step(_has_running)
    def hand_back(self):
        self.driver.end_attempt(*self._running_job(), self.pick(_HAND_BACKS))

    @step(_has_running)
    def end_all_of_a_node(self):
        node, _ = self._running_job()
        for job in list(node.running):
            outcome = self.pick([Outcome(kinds.DONE)] * 8 + [*_SETBACKS, *_HAND_BACKS])
            self.driver.end_attempt(node, job, outcome)

    @step(lambda machine: _has_nodes(machine) and len(machine.driver.rows) < BULK)
    def run_a_long_streak(self):
        """The store records a long streak in another way than a short one."""
        release, node = self._release(), self.pick(self.driver.nodes)
        call = self._call(release, may_wait=False)
        if not program.is_schedule(call.task) and self._one_in(2):
            options = call.options | {"limit": None, "rate": None}
            name = next(iter(call.arguments))
            calls = [call._replace(arguments={name: n}, options=options) for n in range(BULK)]
            self.driver.enqueue_many(calls, release)
            self.driver.tick()
        node.room = PLENTY
        self.driver.turn(node)
        self.driver.end_in_streak(node)

    # Nodes.

    def _start_node(self):
        host = self.pick(list(program.HOSTS))
        self.driver.start_node(self._release(), self.pick(_NODE_QUEUES), host)

    @step(lambda machine: len(machine.driver.nodes) < _MOST_NODES)
    def start_node(self):
        self._start_node()

    @step(_has_nodes)
    def deploy_or_withdraw(self):
        node = self.pick(self.driver.nodes)
        if self._one_in(3) or node not in self.driver.serving:
            self.driver.stop_node(node)
        elif len(self.driver.nodes) <= _MOST_NODES and self._one_in(2):
            self.driver.restart(node, self._release())
        else:
            self.driver.deploy(node, self._release())

    @step(_has_running)
    def kill_node(self):
        """Sometimes its jobs take one node after another with them."""
        for _ in range(self.pick([1, 1, 1, 4])):
            if _has_running(self):
                node, _ = self._running_job()
                self.driver.kill_node(node)
                self.driver.start_node(node.load.release, node.queues, node.host)
                if len(self.driver.nodes) > _MOST_NODES:
                    self.driver.stop_node(self.driver.nodes[0])
                self.driver.tick()
                self.driver.rest(self.pick([PLENTY, PLENTY, 0]))

    # Time.

    @step()
    def wait_a_little(self):
        self.driver.advance(self.pick([3, 6]))

    @step()
    def wait_or_step_back(self):
        if self.driver.nodes and self._one_in(3):
            self.driver.step_back(self.pick([7, 60]))
        else:
            self.driver.advance(self.pick([10, 11, 25]))

    # What a person does.

    @step(_has_jobs)
    def cancel_or_reschedule(self):
        idle = [job for job in self._recent_jobs(*states.IDLE) if self.driver.rows[job].is_admitted]
        idle = [
            job for job in idle if self.driver.rows[job].wait_reason != states.WaitReason.SIGNAL
        ]
        if idle and self._one_in(4):
            self.driver.reschedule(self.pick(idle), self.pick([0, 5]))
        elif jobs := self._recent_jobs():
            self.driver.cancel(self.pick(jobs))

    @step(_has_jobs)
    def retry(self):
        wanted = self.pick([(states.FAILED, states.CANCELLED), ()])
        if jobs := self._recent_jobs(*wanted):
            self.driver.retry(self.pick(jobs))

    @step(_has_jobs)
    def pause_or_resume(self):
        if paused := sorted(self.driver.reference.paused):
            self.driver.set_paused(self.pick(paused), paused=False)
        else:
            self.driver.set_paused(self.pick(program.QUEUES), paused=True)

    @step()
    def begin_or_end_maintenance(self):
        reference = self.driver.reference
        if any(map(reference.is_in_maintenance, program.HOSTS)) and not self._one_in(3):
            self.driver.resume_all()
        elif "maintenance" in self.theme.options or self._one_in(4):
            host = self.pick([None, *sorted(reference.hosts)])
            self.driver.pause_all(host, self.pick([None, 5, 15]))

    @step(lambda machine: "set" in machine.theme.options)
    def set_resource(self):
        self.driver.set_resource(self.pick(["crm", "mail"]), self.pick(program.RESOURCE_EDITS))

    # A job that an open transaction has named in `after` is not yet known to be needed.
    @step(lambda machine: _has_history(machine) and not _has_open_transaction(machine))
    def prune(self):
        self.driver.prune(self.pick([0, 5]))

    @step(_has_schedules)
    def switch(self):
        self.driver.switch(self._schedule(), self.pick(["on", "on", "off", "stop"]))

    @step(_has_schedules)
    def edit(self):
        name, option = self._schedule(), self.pick([o for o in program.EDITS if o != "group"])
        changes = {option: self.pick(program.EDITS[option])}
        if name not in program.COPIES:
            self.driver.edit(name, changes)
        elif option != "hosts":
            self.driver.edit_template(changes)

    @step(_has_schedules)
    def regroup(self):
        """Schedules whose runs may overlap would disagree with the others on the group's limit."""
        reference, group = self.driver.reference, self.pick(program.EDITS["group"])
        for name in [name for name in reference.schedules if name not in program.COPIES]:
            if reference.task_options(name)["overlap"] != "allow" and not self._one_in(4):
                self.driver.edit(name, {"group": group})

    @step(_has_schedules)
    def trigger(self):
        name = self._schedule()
        if not self.driver.reference.schedules[name].is_retired:
            self.driver.trigger(name)


def search(address, *, histories, steps=80, themes=tuple(program.THEMES), start=0, shrink=False):
    """Raises `Broken` at the first history that breaks a promise. `start` seeds the choices."""
    chosen = settings(
        max_examples=histories,
        stateful_step_count=steps,
        phases=[Phase.generate, Phase.shrink] if shrink else [Phase.generate],
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    stage, failures = Stage(address), []
    try:
        machine = seed(start)(lambda: History(stage, themes, failures))
        run_state_machine_as_test(machine, settings=chosen)
    except Flaky:  # a promise was broken, although not again when its history was repeated
        if failures:
            raise failures[-1] from None
        raise
    finally:
        stage.close()
