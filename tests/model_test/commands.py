"""A loop and a poll of commands. What they print and reply is read by the keeper's own code.

The poll watches a table that exists only here. Its program reads that at some moment of its run,
and a row's job marks the row as done some time before its node stores that.
"""

import json
from collections import Counter

from fusee.model import states
from fusee.model.commands.scanner import ReplyLine
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Outcome
from fusee.model.schedules import loops
from fusee.node.keeper.attempts import CommandAttempt
from fusee.store import catalog
from model_test.cluster import Cluster
from model_test.driver import START
from model_test.invariants import require
from model_test.reference import MINUTE, SECOND

_CLOSES = START + 30 * MINUTE - 30 * SECOND  # No history lasts until the next day.
_WINDOW = {"between": "9:00-9:30", "stop_at": "9:30"}


class Commands(Cluster):
    def __init__(self, stage, random):
        super().__init__(stage, random)
        self.window = self.pick([{}, _WINDOW])
        self.item_options = self.pick([{}, {"limit": 1}, {"ordered": True, "key": "id"}])
        self.copies = self.most_copies = 0  # The latter is since the loop last had no more.
        self.is_on = {"crawl": True, "mail": True}
        self.pending, self.rows_made = set(), 0
        self.read = {}  # by the job of a poll that is running, the rows that it has seen
        self.asked_for = {}  # by number, the outcome that has each further job

    def declare(self, app):
        self.copies = self.pick([1, 2, 3])
        self.most_copies = max(self.most_copies, self.copies)
        print("the loop has", self.copies, "copies;", self.window, self.item_options)
        calm = {"on_error": "continue"}
        app.command("crawl", "never started", loop=self.copies, idle=60, **calm, **self.window)
        poll = {"poll": "never started", "poll_key": "id", "every": 60, "retry": 0}
        app.command("mail", "never started", resident=True, **poll, **calm, **self.item_options)
        app.command("further", "never started")

    # What happens.

    def happen(self):
        self.pick(
            [
                *[self.any_turn, self._work, self._work, self._work, self.rest] * 2,
                *[lambda: self.pass_time(self.pick([1, 1, 2, 9]) * MINUTE), self._add_row] * 2,
                self.pick([self.deploy, self.kill_node, self._switch, self._retry]),
                self._check_strength,
            ]
        )()

    def _add_row(self):
        self.rows_made += 1
        self.pending.add(self.rows_made)

    def _switch(self):
        name, position = self.pick(list(self.is_on)), self.pick(["on", "on", "off", "stop"])
        print(name, "is switched to", position)
        getattr(self.app.schedules[name], position)()
        self.is_on[name] = position == "on"

    def _failed_items(self):
        rows = self.rows.values()
        return [row for row in rows if row.task == "mail.item" and row.state == states.FAILED]

    def _retry(self):
        if failed := self._failed_items():
            self.app.job(self.pick(failed).id).retry()

    def _work(self):
        if running := self.running():
            self._run(*self.pick(running), fails=self.pick([False, False, False, True]))

    def _run(self, node, claim, *, fails):
        self.pass_time(SECOND)
        if claim.task == "mail" and claim.id not in self.read:
            self.read[claim.id] = sorted(self.pending)
            return
        if self.is_told_to_end(claim.id):
            node.report(claim.id, Outcome(kinds.CANCELLED, "ended"), self.now)
            return
        task = self.store.read(lambda db: catalog.find(db, self.store.app, claim.task))
        attempt = CommandAttempt(claim, task.options)
        number = len(self.asked_for)
        replies = [{"enqueue": {"task": "further", "args": [number]}}]
        if claim.task == "mail":
            attempt.take(b"".join(b'{"id": %d}\n' % row for row in self.read.pop(claim.id)))
        elif claim.task == "crawl":
            replies.append({"idle": self.pick([True, False])})
        elif claim.task == "mail.item" and not fails:
            self.pending.discard(json.loads(claim.args)["id"])
            replies.append({"result": None})
        for reply in replies if claim.task != "further" else ():
            attempt.take(ReplyLine(json.dumps(reply).encode()))
        outcome = attempt.outcome_of_exit(int(fails and claim.task != "further"))
        if not fails and claim.task != "further":
            self.asked_for[number] = node, outcome
        print("job", claim.id, "ends as", outcome.kind)
        node.report(claim.id, outcome, self.now)

    def kill_node(self):
        before = list(self.nodes)
        super().kill_node()
        [dead] = [node for node in before if node not in self.nodes]
        for number, (_, outcome) in self.asked_for.items():
            if any(outcome is lost for lost in dead.reported.values()):
                self.asked_for[number] = None, outcome

    def finish(self):
        self.is_on["mail"] = True
        self.app.schedules["mail"].on()
        self.app.schedules["crawl"].stop()
        for _ in range(50):
            self.rest()
            failed = {json.loads(row.args)["id"] for row in self._failed_items()}
            if self.pending <= failed:
                break
            for node, claim in self.running():
                self._run(node, claim, fails=False)
            self.pass_time(MINUTE)
        require(self.pending <= failed, "each row gets a job", self.pending)
        rows = self.rows.values()
        stored = Counter(json.loads(row.args)[0] for row in rows if row.task == "further")
        expected = Counter(number for number, (node, _) in self.asked_for.items() if node)
        require(stored == expected, "a further job is stored with its success", stored, expected)

    # Judging.

    def _is_open(self):
        return not self.window or self.now < _CLOSES

    def _check_strength(self):
        self.rest()
        self.pass_time(61 * SECOND)  # Each pause is over then.
        self.rest()
        tasks = Counter(claim.task for _, claim in self.running())
        if self.is_on["crawl"] and self._is_open():
            require(tasks["crawl"] >= self.copies, "a loop keeps its copies going", tasks)
        require(tasks["mail"] or not self.is_on["mail"], "a poll goes on", tasks)
        if not self._is_open():
            going = [job for job in self.unfinished("crawl") if not self.is_told_to_end(job.id)]
            require(all(job.state != states.RUNNING for job in going), "stop_at", going)

    def claimed(self, node, claim):
        if claim.schedule and loops.is_outside_window(claim, self.now):  # as the runner does
            node.report(claim.id, Outcome(kinds.AGAIN), self.now)
            return
        self.read.pop(claim.id, None)
        tasks = Counter(other.task for _, other in self.running())
        require(tasks["mail"] <= 1, "one poll runs at a time", claim.id)
        require(tasks["crawl"] <= self.most_copies, "a loop has no more than its copies", claim.id)
        require(claim.task != "crawl" or self._is_open(), "window", claim.id)
        if len(self.unfinished("crawl")) <= self.copies:
            self.most_copies = self.copies

    def changed(self, before, row):
        require(before or self.is_on.get(row.task, True), "a switch stands", row)
        if before is None and row.task == "mail.item":
            others = [one for one in self.rows.values() if one.args == row.args and one != row]
            is_first = all(one.state == states.CANCELLED for one in others)
            require(is_first, "a row gets one job", row, *others)
