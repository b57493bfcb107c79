"""A year in the shop: rounds of acts, an inspection after each, and the verdict."""

import contextlib
import random
import threading
import time
from collections import Counter, defaultdict

from chaos import clock, records
from chaos.checker import Breach
from chaos.everyday import bodies, calendar, catalogue, checker, inspection, people
from chaos.everyday.book import Book
from chaos.everyday.customers import Customers
from chaos.runner import Run
from fusee.admin.explain import health, why
from fusee.errors import NotFound
from fusee.model.states import DONE, FAILED, EndReason

_LASTING = 15  # seconds for which a complaint must stand while nothing else moves
_BETWEEN_VISITS = 0.1


class Year(Run):
    FAULTS = people.ACTS
    ROUND = 40
    GAP = 0.15
    LEDGER = Book

    def play(self, faults, stop_early=False):
        stage = self.stage
        stage.customers = Customers(stage)
        stage.stops = calendar.stops(random.Random(stage.seed), clock.now(), faults // 5)
        self._inspected, self._reported = 0, set()
        with (
            (stage.folder / "people.txt").open("w") as said,
            contextlib.redirect_stdout(said),
            contextlib.redirect_stderr(said),
        ):
            stage.import_commands(0)
            return super().play(faults, stop_early)

    def _round(self, pool, goal, stop_early):
        def serve_customers():
            while not closing.wait(_BETWEEN_VISITS):
                self.stage.customers.visit()

        closing = threading.Event()
        customers = pool.submit(serve_customers)
        try:
            super()._round(pool, goal, stop_early)
        finally:
            closing.set()
        customers.result()

    def _rest(self):
        """Complaints may only go. While they do, the nodes are still working off the round."""
        standing = {
            key: text for key, text in self._complaints().items() if key not in self._reported
        }
        since = time.monotonic()
        while standing and time.monotonic() < since + _LASTING:
            time.sleep(0.3)
            self._collect()
            left = {key: text for key, text in self._complaints().items() if key in standing}
            if len(left) < len(standing):
                since = time.monotonic()
            standing = left
        line = len((self.stage.folder / "ledger").read_text().splitlines())
        self.breaches += [Breach(promise, text, line) for (promise, _), text in standing.items()]
        self._reported |= standing.keys()
        if standing:
            order = records.query(self.stage.url, "SELECT job, line FROM fusee_order ORDER BY job")
            rows = "".join(f"{row}\n" for row in [*self.stage.unfinished(), *order])
            (self.stage.folder / f"unfinished-at-{line}.txt").write_text(rows)

    def _complaints(self):
        stage, book = self.stage, self.ledger()
        needs = defaultdict(set)
        for ticket, earlier in book.after:
            needs[book.accepted.get(ticket)].add(book.accepted.get(earlier))
        failed = {job.task for job in stage.finished(f"state = {FAILED}")}
        scene = inspection.Scene(
            *(stage.entries, stage.releases, stage.paused, stage.in_maintenance, stage.closed),
            *(clock.now(), stage.unfinished(), failed, book.starts, needs),
        )
        self._inspected += len(scene.jobs)
        return inspection.complaints(scene, self._why, health.check(stage.app.store).problems)

    def _why(self, job):
        try:
            return why.explain(self.stage.app.store, job)
        except NotFound as error:  # It may have ended since, and been pruned.
            return [str(error)]

    def _finish(self):
        """All that was switched off is switched on, and time passes until no job is left."""
        stage = self.stage
        stage.deploy(catalogue.RELEASES - 1)
        for node in stage.nodes:
            people.reload(stage, node)
        if "node3" not in stage.releases:
            people.start(stage, "node3")
        for host in sorted(stage.in_maintenance):
            people.end_maintenance(stage, host)
        for queue in catalogue.QUEUES:
            stage.fusee("resume", queue)
        for name in catalogue.RESOURCES:
            stage.fusee("resources", "set", name, "--reset")
        stage.paused.clear()
        stage.closed.clear()
        for number in range(4):
            stage.app.schedules.remove(f"reminder-{number}")
        for entry in stage.of_role("schedule", "loop", "almanac"):
            stage.fusee("off", entry.name)
        for entry in stage.of_role("poll"):
            stage.fusee("on", entry.name)
        self._wait("jobs are unfinished", self._pass_time)
        self._stop_nodes()

    def _pass_time(self):
        stage = self.stage
        # By five hours more than a day, so that every window opens.
        seconds = stage.stops.pop() - clock.now() if stage.stops else 0
        stage.stops.clear()
        calendar.leap(stage, round(max(seconds, calendar.DAY + 5 * calendar.HOUR), 3))
        time.sleep(0.4)
        left = [job for job in stage.unfinished() if not checker.is_a_fetch(job)]
        waiting = {job.task for job in left}
        strict = {e.name for e in stage.entries.values() if "strict" in e.ever("ordered")}
        for job in stage.finished(f"state = {FAILED}"):
            if job.task in waiting and job.task.removesuffix(".item") in strict:
                stage.app.job(job.id).cancel()
        rows = [row for e in stage.of_role("poll") for row in bodies.inbox(e.name).iterdir()]
        return [(job.id, self._why(job.id)) for job in left[:3]] + rows

    def _judge(self):
        stage, book = self.stage, self.ledger()
        stage.update_archive()
        for job in stage.unfinished():
            stage.archive.pop(job.id, None)
        self.breaches += checker.check(book, stage.archive, stage.entries)
        self._check_files()
        states = Counter(job.state for job in stage.archive.values())
        return {
            "jobs accepted": len(set(book.accepted.values())),
            "jobs done": states[DONE],
            "jobs failed or cancelled": states.total() - states[DONE],
            "jobs pruned": len(stage.archive) - len(stage.finished()),
            "failures handled": sum(start.ticket.startswith("undo") for start in book.starts),
            "runs stopped": sum(j.end_reason == EndReason.STOPPED for j in stage.archive.values()),
            "waiting jobs inspected": self._inspected,
            "days": round((clock.now() - time.time()) / calendar.DAY),
        }
