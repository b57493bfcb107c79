"""Enqueues the shop's jobs, in every way that there is."""

import itertools
import json
import random
import time

from chaos import clock, ledger, records
from chaos.everyday import bodies, catalogue

_ACTS = {"ok": 12, "slow": 3, "flaky": 2, "fails": 1, "snoozes": 1}


class Customers:
    def __init__(self, stage):
        self._stage = stage
        self._rng = random.Random(f"customers {stage.seed}")
        self._numbers = itertools.count()

    def visit(self):
        """One call after another, so that those made here have an order."""
        ways = {
            self._in_order: 10,
            self._with_options: 3,
            self._workflow: 2,
            self._row: 1,
            self._signal: 1,
        }
        self._rng.choices(list(ways), list(ways.values()))[0]()

    def _draw(self):
        """A task of the release that is deployed, which the nodes may not have loaded yet."""
        app, tasks = self._stage.apps[self._stage.release]
        entry = self._rng.choice([e for e in self._stage.of_role("task") if e.name in tasks])
        return app, entry, tasks[entry.name]

    def _call(self, entry):
        """Its ticket and its arguments. Some share a ticket, for `unique` to merge."""
        rng = self._rng
        act = rng.choices(list(_ACTS), list(_ACTS.values()))[0]
        if entry.body != "batch" and rng.random() < 0.08:
            act = rng.choice([e for e in self._stage.of_role("task") if e.body != "batch"]).name
        ticket = f"t-{next(self._numbers)}"
        call = {"ticket": ticket, "key": rng.randrange(catalogue.KEYS), "act": act}
        if entry.ever("unique") and rng.random() < 0.6:
            call |= {"ticket": "same", "act": "slow"}
        ledger.write("calls", ticket, entry.name, call["ticket"], call["key"])
        return ticket, {"item": call} if entry.body == "batch" else call

    def _in_order(self):
        app, entry, task = self._draw()
        tickets, calls = zip(
            *(self._call(entry) for _ in range(self._rng.choice([1, 2, 6]))), strict=True
        )
        way = self._rng.choice(["one", "many", "name"])
        with ledger.submitting(tickets) as jobs:
            if way == "many" and entry.body == "batch":
                jobs += task.enqueue_many(call["item"] for call in calls)
            elif way == "many":
                jobs += task.enqueue_many(calls)
            elif way == "name":
                stranger = self._stage.stranger
                jobs += (stranger.enqueue(entry.name, kwargs=call) for call in calls)
            else:
                jobs += (app.enqueue(entry.name, kwargs=call) for call in calls)
        ledger.write("in-order", *tickets)

    def _with_options(self):
        app, entry, _ = self._draw()
        ticket, call = self._call(entry)
        options = [{"delay": 0.5}, {"delay": "2h"}, {"priority": 9}, {"expires": "10m"}]
        options += [{"queue": queue} for queue in catalogue.QUEUES]
        if "hosts" not in entry.steady:
            options += [{"hosts": "gpu"}, {"hosts": "node3"}]
        options = self._rng.choice(options)
        merges = entry.ever("unique") or entry.ever("debounce")  # It would lose its timeout.
        if entry.body in catalogue.LEAVES and not merges and self._rng.random() < 0.3:
            call["act"], options = "hangs", {"timeout": 1}
        if "delay" in options and not merges:
            ledger.write("not-before", ticket, clock.now() + 0.5)
        with ledger.submitting([ticket]) as jobs:
            jobs.append(app.enqueue(entry.name, kwargs=call, **options))

    def _workflow(self):
        app, tasks = self._stage.apps[self._stage.release]
        entries = self._rng.choices(
            [e for e in self._stage.of_role("task") if e.name in tasks], k=4
        )
        tickets, steps = [], []
        for entry in entries:
            ticket, call = self._call(entry)
            task = tasks[entry.name].using(unique=False)
            tickets.append(ticket)
            steps.append(task.step(call["item"]) if entry.body == "batch" else task.step(**call))
        with ledger.submitting(tickets) as jobs:
            jobs += app.chain(steps[0], steps[1:3], steps[3]).jobs
        for earlier, later in (0, 1), (0, 2), (1, 3), (2, 3):
            ledger.write("after", tickets[later], tickets[earlier])

    def _row(self):
        entry = self._rng.choice(self._stage.of_role("poll"))
        (bodies.inbox(entry.name) / f"row-{next(self._numbers)}").touch()

    def _signal(self):
        self._stage.app.signal("go", f"signal-{next(self._numbers)}")

    def crowd(self):
        """One new tenant's many jobs, and behind them another's one."""
        _, tasks = self._stage.apps[self._stage.release]
        big, small = next(self._numbers), next(self._numbers)
        calls = [
            {"ticket": f"t-{next(self._numbers)}", "key": key, "act": "ok"}
            for key in [big] * 16 + [small]
        ]
        tickets = [call["ticket"] for call in calls]
        for call in calls:
            ledger.write("calls", call["ticket"], "crowd", call["ticket"], call["key"])
        with ledger.submitting(tickets) as jobs:
            jobs += tasks["crowd"].enqueue_many(calls)
        ledger.write("crowd", *tickets)

    def in_transaction(self, seconds, *, commits):
        """Two jobs, a signal and a change of a schedule, with a pause before the end."""
        app, entry, _ = self._draw()
        (first, call), (second, row) = self._call(entry), self._call(entry)
        with records.transaction(self._stage.url) as connection:
            job = app.enqueue(entry.name, kwargs=call, connection=connection)
            # The column's default would not follow the run's clock.
            values = f"'{entry.name}', '{json.dumps(row)}', {int(clock.now() * 1e6)}"
            cursor = connection.cursor()
            cursor.execute(f"INSERT INTO fusee_job (task, args, created) VALUES ({values})")
            cursor.execute(f"SELECT id FROM fusee_job WHERE args = '{json.dumps(row)}' ORDER BY id")
            inserted = cursor.fetchall()[-1][0]
            app.signal("go", f"signal-{first}", connection=connection)
            app.schedules.remove("reminder-0", connection=connection)
            time.sleep(seconds)
            if not commits:
                connection.rollback()
        for ticket, number in (first, job.id), (second, inserted):
            ledger.write(*(("accepted", ticket, number) if commits else ("refused", ticket)))
