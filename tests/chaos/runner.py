"""One run: rounds of faults, a rest after each in which all must recover, and the verdict."""

import importlib
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
from support.waiting import until

from chaos import checker, ledger, records
from chaos.checker import NO_REASON, STUCK, Breach
from chaos.faults import FAULTS, PATIENCE, PROCESSES, Draw
from fusee.model.states import DONE, FAILED, RUNNING


class Run:
    FAULTS = FAULTS
    ROUND = 50  # faults between rests; a later kill would free what an earlier fault left stuck
    GAP = 0.16  # mean seconds between two faults
    LEDGER = ledger.Ledger

    def __init__(self, stage, kinds, singly=False):
        self.stage, self.singly = stage, singly
        self.kinds = [kind for kind in kinds if stage.server or not self.FAULTS[kind].needs_server]
        self.made = Counter()
        self.breaches = []
        self.longest_rest = 0.0
        self._rng = random.Random(stage.seed)
        self._workload = importlib.import_module(stage.workload)  # it reads the environment
        self._under_way = {}  # each fault's future, with its kind and the parts that it uses

    def play(self, faults, stop_early=False):
        """Returns the figures of the run."""
        try:
            self._wait_for_nodes()
            with ThreadPoolExecutor(32) as pool:
                while self.made.total() < faults and not (stop_early and self._overlaps()):
                    self._round(pool, min(faults, self.made.total() + self.ROUND), stop_early)
                    if not (stop_early and self._overlaps()):
                        self._rest()
            if stop_early and (found := self._overlaps()):
                self.breaches += found
                return {}
            self._finish()
        except AssertionError as error:  # a wait has run out
            self.breaches.append(Breach(STUCK, str(error)))
            self.breaches += self._overlaps()
            return {}
        return self._judge()

    def ledger(self):
        return self.LEDGER((self.stage.folder / "ledger").read_text().rpartition("\n")[0])

    def _overlaps(self):
        return list(checker.overlaps(self.ledger()))

    def _round(self, pool, goal, stop_early):
        while self._under_way or self.made.total() < goal:
            self._collect()
            if stop_early and self._overlaps():
                goal = 0
            if self.made.total() + len(self._under_way) >= goal or self._strike(pool):
                time.sleep(random.uniform(0, 2 * self.GAP))
            else:
                time.sleep(0.01)

    def _strike(self, pool):
        """The seed fixes the draws. One whose target is taken by another fault is passed over."""
        rng = self._rng
        kind = rng.choices(self.kinds, [self.FAULTS[kind].weight for kind in self.kinds])[0]
        fault = self.FAULTS[kind]
        actor = rng.choice(getattr(self.stage, fault.target)) if fault.target else None
        # Short ones, and those that end about when the lease does, where the races are.
        leases = rng.uniform(*rng.choice([(0, 0.4), (0.6, 1.7)]))
        if self.singly:
            leases = 1.7
            if self._under_way or (actor and not (actor in self.stage.nodes and actor.commands())):
                return False
        draw = Draw(self.stage, actor, leases * self._workload.LEASE, rng.random())
        parts = {(actor, part) for part in fault.uses}
        if any(parts & used for _, used in self._under_way.values()):
            return False
        if actor in self.stage.nodes and not (actor.alive and actor.loads):
            return False
        name = actor.name if actor else "all"
        ledger.write("fault", self.made.total(), kind, name, f"{draw.seconds:.1f}s")
        self._under_way[pool.submit(fault.act, draw)] = kind, parts
        return True

    def _collect(self):
        for future in [future for future in self._under_way if future.done()]:
            kind, _ = self._under_way.pop(future)
            self.made[kind] += future.result() is not False
        used = {part for _, parts in self._under_way.values() for part in parts}
        for actor in self.stage.actors:
            # In a restart the old node may be gone before the fault has learnt of the new one.
            is_in_hand = (actor, PROCESSES) in used or (None, PROCESSES) in used
            if not actor.alive and not is_in_hand:
                self._revive(actor)
        if (None, "database") not in used:
            self.stage.revive_server()

    def _revive(self, actor):
        """A node that cannot start may say so and exit. Nothing else may end by itself."""
        if actor not in self.stage.nodes or actor.loads:
            self.breaches.append(Breach(STUCK, f"{actor.logs[-1].name} ended by itself"))
        actor.start()

    def _read(self, name):
        return records.read(self.stage.url, name)

    def _wait(self, what, waiting_for):
        """Until `waiting_for` returns nothing."""

        def over():
            self._collect()
            left[:] = waiting_for()
            time.sleep(0.1 * bool(left))
            return not left

        left = []
        try:
            until(over, PATIENCE)
        except AssertionError:
            raise AssertionError(f"{PATIENCE} s after the last fault, {what}: {left[:5]}") from None

    def _wait_for_nodes(self):
        self._wait("nodes are not ready", lambda: [n.name for n in self.stage.nodes if not n.loads])

    def _rest(self):
        began, nodes = time.monotonic(), self.stage.nodes
        self._wait_for_nodes()
        plain = self._workload.plain
        probes = {plain.using(queue=node.name).enqueue(None, 0).id for node in nodes}
        running = {job for job in self._read("unfinished") if job.state == RUNNING}
        self._wait(
            "jobs have not moved",
            lambda: [j for j in self._read("unfinished") if j in running or j.id in probes],
        )
        self._wait(
            "dead nodes are listed",
            lambda: [o for o in self._read("owners") if all(o.pid != n.process.pid for n in nodes)],
        )
        self.longest_rest = max(self.longest_rest, time.monotonic() - began)

    def _finish(self):
        stage, workload = self.stage, self._workload
        for producer in stage.producers:
            producer.kill()
        stage.producers = []
        self._wait(
            "jobs are unfinished",
            lambda: [j for j in self._read("unfinished") if j.task not in workload.SCHEDULES],
        )
        for lock in workload.app.lock("across", PATIENCE), workload.fusee.lock("local", PATIENCE):
            try:
                lock.acquire().release()
            except workload.fusee.LockHeld as held:
                self.breaches.append(Breach(STUCK, str(held)))
        self._stop_nodes()

    def _stop_nodes(self):
        stage = self.stage
        for node in stage.nodes:
            node.process.send_signal(signal.SIGTERM)
        until(lambda: not any(node.alive for node in stage.nodes), PATIENCE, "the nodes to stop")
        if left := _left_behind():
            self.breaches.append(Breach(STUCK, f"processes have outlived their nodes: {left}"))

    def _check_files(self):
        if not self.stage.server:
            found = records.query(self.stage.url, "PRAGMA integrity_check")
            self.breaches += [Breach(checker.LOST, row[0]) for row in found if row != ("ok",)]
        for log in sorted(self.stage.folder.glob("*.log")):
            if "Traceback" in log.read_text(errors="replace"):
                self.breaches.append(Breach(NO_REASON, f"{log.name} has a traceback"))

    def _judge(self):
        workload, book = self._workload, self.ledger()
        store = records.read_all(self.stage.url)
        self.breaches += checker.check(book, store, workload.SCHEDULES, workload.POISON_EXIT)
        self._check_files()
        states = Counter(job.state for job in store.history)
        strict, suspended, unkept = (
            len(list(checker.overlaps(book, edges)))
            for edges in ([], [ledger.SUSPENDED], [ledger.UNKEPT])
        )
        return {
            "jobs accepted": len(set(book.accepted.values())),
            "jobs done": states[DONE],
            "jobs failed": states[FAILED],
            "runs killed or failed": sum(not copy.ended for copy in book.copies.values()),
            "enqueues refused": len(book.refused),
            "enqueues in doubt": len(book.unsure),
            "overlaps after a suspend": suspended - strict,
            "overlaps of an escaped child with no keeper": unkept - strict,
            "longest rest, s": round(self.longest_rest, 1),
        }


def _left_behind():
    """Only this run's processes are visible here."""
    found = []
    for process in psutil.process_iter(["environ", "cmdline"]):
        if "CHAOS_NODE" in (process.info["environ"] or {}):
            found.append(" ".join(process.info["cmdline"] or ()))
    return found
