"""Each check of the everyday mode can fail, and passes once one fact is different."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from chaos.checker import LOST, MISPLACED, NO_REASON, NOT_RERUN, OVERLAP, STUCK
from chaos.everyday import catalogue, checker, inspection
from chaos.everyday.book import Book
from chaos.everyday.calendar import DAY
from chaos.everyday.checker import FAIR, MISSED, ONCE, ORDER, RATE, WINDOW
from chaos.everyday.inspection import UNTRUE
from chaos.everyday.stage import Finished, Unfinished
from chaos.ledger import ON_PURPOSE
from fusee.admin.explain.health import Finding
from fusee.model.states import (
    BLOCKED,
    CANCELLED,
    DONE,
    FAILED,
    READY,
    RUNNING,
    SCHEDULED,
    EndReason,
    WaitReason,
)

NOON = datetime(2035, 1, 1, 12, tzinfo=ZoneInfo(catalogue.ZONE)).timestamp()
NO_CHANGES = [{}] * catalogue.RELEASES


def begin(job, attempt=1, at=0):
    return f"begin {job}.{attempt}.7 node1; does {job}.{attempt}.7 a t-{job} 0 {NOON + at}"


def run(job, attempt=1, at=0):
    return f"{begin(job, attempt, at)}; end {job}.{attempt}.7"


def done(job, **changes):
    created, args = NOON * 1e6 + job, f'["t-{job}"]'
    row = Finished(job, "a", DONE, 1, None, 1, created, None, None, None, args, created)
    return row._replace(**changes)


CALLS = "calls t-1 a t-1 0; calls t-2 a t-2 0; accepted t-1 1; accepted t-2 2; in-order t-1 t-2"
IN_TURN = f"{run(1)}; {run(2)}"
AT_ONCE = f"{begin(1)}; {run(2)}; end 1.1.7"
REVERSED = f"{run(2)}; {run(1)}"


def on_days(*days):
    return [done(job, created=(NOON + day * DAY) * 1e6) for job, day in enumerate(days, 1)]


FAILS = [done(1), done(2, state=FAILED, error=ON_PURPOSE)]
CANCELS = [done(1), done(2, state=CANCELLED, error="by hand")]
UNDOES = done(3, task="undo", args="[2]", state=CANCELLED, error="by hand")
STOPPED = done(2, state=CANCELLED, end_reason=EndReason.STOPPED, error="stopped")
WEEK = f"leap {7 * DAY} {NOON}; newest 0; {run(1, at=5)}; {run(2, at=5)}"


def broken(lines=IN_TURN, jobs=None, role="task", calls=(), handler=None, **steady):
    entries = {
        "a": catalogue.Entry("a", role, "plain", steady, NO_CHANGES, 0, list(calls), handler),
        "undo": catalogue.Entry("undo", "handler", "plain", {}, NO_CHANGES),
    }
    archive = {job.id: job for job in jobs or [done(1), done(2)]}
    book = Book(f"{CALLS}; {lines}".replace("; ", "\n"))
    return {breach.promise for breach in checker.check(book, archive, entries)}


@pytest.mark.parametrize(
    ("promise", "wrong", "mended"),
    [
        (LOST, {"jobs": [done(1)]}, {"jobs": None}),
        (LOST, {"lines": f"{IN_TURN}; refused t-1"}, {"lines": IN_TURN}),
        (LOST, {"jobs": [done(1), done(2, args='["t-1"]')]}, {"jobs": None}),
        (OVERLAP, {"lines": AT_ONCE, "limit": 1}, {"limit": 2}),
        (OVERLAP, {"lines": AT_ONCE, "uses": ["printer"]}, {"uses": ["bank"]}),
        (OVERLAP, {"lines": AT_ONCE, "ordered": True}, {"lines": IN_TURN}),
        (OVERLAP, {"lines": AT_ONCE, "role": "schedule"}, {"overlap": "allow"}),
        (OVERLAP, {"lines": AT_ONCE, "group": "nightly"}, {"lines": IN_TURN}),
        (OVERLAP, {"lines": f"{IN_TURN}; gave 1 first x; works 1 first"}, {"lines": IN_TURN}),
        (MISPLACED, {"hosts": "gpu"}, {"hosts": "web"}),
        (MISPLACED, {"lines": f"quiet node1; {IN_TURN}"}, {"lines": f"quiet node2; {IN_TURN}"}),
        (RATE, {"rate": "1/m"}, {"lines": f"{run(1)}; leap 60 {NOON}; {run(2)}"}),
        (RATE, {"rate": "1/m", "lines": f"{run(1)}; {run(2, at=50)}"}, {"rate": "2/m"}),
        (WINDOW, {"between": "22:00-2:30"}, {"lines": f"leap 43200 {NOON}; {IN_TURN}"}),
        (WINDOW, {"unless_between": "7:00-19:00"}, {"lines": f"by-hand a 2; {IN_TURN}"}),
        (WINDOW, {"lines": f"not-before t-1 {NOON + 1}; {IN_TURN}"}, {"lines": IN_TURN}),
        (ORDER, {"lines": REVERSED, "ordered": True}, {"lines": f"retried 1; {REVERSED}"}),
        (ORDER, {"lines": f"after t-2 t-1; {AT_ONCE}"}, {"lines": f"after t-2 t-1; {IN_TURN}"}),
        (
            ONCE,
            {"lines": f"{IN_TURN}; {run(1, 2)}"},
            {"lines": f"{begin(1)}; {run(2)}; {run(1, 2)}"},
        ),
        (ONCE, {"cron": "30 2 * * *"}, {"cron": "*/15 * * * *"}),
        (ONCE, {"calls": ["a"]}, {"calls": []}),
        (NOT_RERUN, {"lines": f"{run(1)}; {begin(2)}"}, {"lines": IN_TURN}),
        (NOT_RERUN, {"jobs": [done(1), done(2, state=FAILED, error="odd")]}, {"jobs": None}),
        (LOST, {"jobs": FAILS, "handler": "undo"}, {"jobs": [*FAILS, UNDOES]}),
        (
            LOST,
            {"jobs": CANCELS, "handler": "undo", "lines": f"{IN_TURN}; gave 2 first x"},
            {"lines": IN_TURN},
        ),
        (ONCE, {"jobs": [*CANCELS, UNDOES], "handler": "undo"}, {"jobs": [*FAILS, UNDOES]}),
        (WINDOW, {"role": "schedule", "stop_at": "19:00", "lines": WEEK}, {"lines": IN_TURN}),
        (
            WINDOW,
            {"role": "schedule", "stop_at": "19:00", "jobs": [done(1), STOPPED]},
            {"jobs": [done(1), STOPPED._replace(finished=(NOON + DAY) * 1e6)]},
        ),
        (FAIR, {"lines": f"crowd t-1 t-2; {IN_TURN}"}, {"lines": f"crowd t-1 t-2; {REVERSED}"}),
        (MISSED, {"role": "schedule", "lines": WEEK, "jobs": on_days(5, 6)}, {"missed": "all"}),
        (
            MISSED,
            {"role": "schedule", "lines": WEEK, "jobs": on_days(6, 7), "missed": "skip"},
            {"missed": "once"},
        ),
        (
            MISSED,
            {"role": "almanac", "jobs": on_days(1, 3), "missed": "all"},
            {"jobs": on_days(1, 2)},
        ),
        (NO_REASON, {"jobs": [done(1), done(2, state=FAILED)]}, {"jobs": None}),
    ],
)
def test_each_kind_of_breach_is_named(promise, wrong, mended):
    assert broken(**wrong) == {promise}
    assert broken(**wrong | mended) == set()


def waiting(state, reason=None, job=2, **changes):
    row = Unfinished(job, "a", state, reason, 0, None, "mail", None, None, None, None, "{}")
    return row._replace(**changes)


def complaints(jobs, why="", health=(), since=0, steady=None, **changes):
    entries = {"a": catalogue.Entry("a", "task", "plain", steady or {}, NO_CHANGES, since)}
    facts = dict.fromkeys(("paused", "in_maintenance", "closed", "failed"), frozenset())
    facts |= {"releases": {"node1": 0}, "now": NOON, "starts": [], "needs": {}} | changes
    scene = inspection.Scene(entries=entries, jobs=jobs, **facts)
    findings = [Finding(kind, "", "") for kind in health]
    return {promise for promise, _ in inspection.complaints(scene, lambda job: [why], findings)}


LATER = waiting(SCHEDULED, WaitReason.DELAY, job=1, due=NOON * 1e6 + 1)
PAUSED = {"paused": {"mail"}, "why": "The queue mail has been paused"}
AWAY = {"jobs": [waiting(READY, hosts='["node3"]')], "why": "It runs only on node3"}


@pytest.mark.parametrize(
    ("promise", "wrong", "mended"),
    [
        (STUCK, {"jobs": [waiting(READY)]}, PAUSED),
        (STUCK, {"jobs": [waiting(RUNNING)]}, {"jobs": []}),
        (STUCK, {"jobs": [LATER], "now": NOON + 1}, {"now": NOON}),
        (STUCK, {"jobs": [waiting(BLOCKED, WaitReason.GATE)]}, PAUSED),
        (
            STUCK,
            {"jobs": [waiting(BLOCKED, WaitReason.ORDER)]},
            {"jobs": [LATER, waiting(BLOCKED, WaitReason.ORDER)]},
        ),
        (
            STUCK,
            {"jobs": [waiting(BLOCKED, WaitReason.RESOURCE)], "steady": {"uses": ["bank"]}},
            {"closed": {"bank"}},
        ),
        (STUCK, {"jobs": [LATER, waiting(BLOCKED, WaitReason.DEPENDENCIES)]}, {"needs": {2: {1}}}),
        (STUCK, {"jobs": [waiting(BLOCKED, WaitReason.CHILDREN)]}, {"jobs": []}),
        (UNTRUE, {"jobs": [waiting(READY)], "paused": {"mail"}}, PAUSED),
        (UNTRUE, {"jobs": [LATER], "why": PAUSED["why"]}, PAUSED),
        (UNTRUE, {"jobs": [LATER], "why": "a node has yet to let it through"}, {"why": ""}),
        (UNTRUE, AWAY, {"health": ["no host"]}),
        (UNTRUE, {"jobs": [], "health": ["late"]}, {"health": ["halted"]}),
        (
            UNTRUE,
            {"jobs": [], "health": ["unknown task"], "releases": {"node1": 2}},
            {"health": []},
        ),
    ],
)
def test_each_kind_of_complaint_is_made(promise, wrong, mended):
    assert complaints(**wrong) == {promise}
    assert complaints(**wrong | mended) == set()
