"""Each of the checker's rules can fail, and a frozen or dead copy is no overlap."""

import pytest

from chaos import checker
from chaos.checker import LOST, MISPLACED, NO_REASON, NOT_RERUN, OVERLAP, STUCK
from chaos.ledger import ON_PURPOSE, Ledger
from chaos.records import ROWS, Records
from fusee.model.states import DONE, FAILED, RUNNING

RERUN = "accepted t 1; begin 1.1.7 a; step 1.1.7; begin 1.2.8 b; end 1.2.8"
JOB = ROWS["history"](1, "plain", DONE, 2, None, '"1.2.8"', '{"ticket": "t"}')
ATTEMPT = ROWS["attempts"](1, 1, "crashed", "its worker was killed")
TICKS = ROWS["schedules"]("tick", 500_000, 3_000_000)  # its times were at 1 s and 2 s


def read(lines):
    return Ledger(lines.replace("; ", "\n"))


def broken(lines=RERUN, **rows):
    store = {name: [] for name in ROWS} | {"history": [JOB], "attempts": [ATTEMPT]} | rows
    return {one.promise for one in checker.check(read(lines), Records(**store), {"tick": 1}, 77)}


def test_a_job_that_was_cut_off_and_ran_again_breaks_nothing():
    skips = ROWS["events"]("tick", "missed", 2, "skipped: no node fired it")
    assert broken(schedules=[TICKS], events=[skips]) == set()


@pytest.mark.parametrize("args", ['["t", 1]', '{"*": ["t", 1]}', '{"*": ["t"], "seconds": 1}'])
def test_a_ticket_is_found_in_each_form_of_arguments(args):
    assert broken(history=[JOB._replace(args=args)]) == set()


@pytest.mark.parametrize(
    ("promise", "change"),
    [
        (LOST, {"history": []}),
        (LOST, {"history": [JOB._replace(args='{"ticket": "another"}')]}),
        (LOST, {"lines": f"{RERUN}; refused t"}),
        (OVERLAP, {"lines": f"{RERUN}; begin 1.3.9 c"}),
        (OVERLAP, {"lines": f"{RERUN}; begin 1.2.9 c"}),
        (OVERLAP, {"lines": f"{RERUN}; step 1.1.7"}),
        (OVERLAP, {"history": [JOB._replace(result='"1.1.7"')]}),
        (OVERLAP, {"lines": f"{RERUN}; works 5 a; gave 5 a x; works 5 a"}),
        (OVERLAP, {"lines": f"{RERUN}; gave 5 signal-1 x; gave 5 signal-1 timeout"}),
        (OVERLAP, {"lines": f"{RERUN}; gave 5 signal-1 x; gave 5 signal-2 x"}),
        (LOST, {"history": [JOB._replace(task="durable", state=FAILED, error=ON_PURPOSE)]}),
        (STUCK, {"unfinished": [ROWS["unfinished"](2, "plain", RUNNING, 1, 4)]}),
        (MISPLACED, {"lines": f"{RERUN}; placed 1.2.8 a"}),
        (MISPLACED, {"lines": f"quiet b; {RERUN}; resuming b"}),
        (STUCK, {"owners": [ROWS["owners"](4, 99)]}),
        (NOT_RERUN, {"lines": RERUN.removesuffix("; end 1.2.8")}),
        (NOT_RERUN, {"history": [JOB._replace(task="once")]}),
        (NOT_RERUN, {"history": [JOB._replace(state=FAILED, error="one crash")]}),
        (NOT_RERUN, {"attempts": [ATTEMPT._replace(error="its worker exited with code 77")]}),
        (NO_REASON, {"attempts": []}),
        (NO_REASON, {"lines": f"{RERUN}; killed 99"}),
        (NO_REASON, {"schedules": [TICKS]}),
    ],
)
def test_each_kind_of_breach_is_named(promise, change):
    assert broken(**change) == {promise}


@pytest.mark.parametrize(
    ("key", "between", "after", "overlaps"),
    [
        ("limit 1", "", "", 0),
        ("limit 1", "", "step 1.1.7", 1),
        ("limit 2", "", "step 1.1.7", 0),
        ("limit 1", "edge suspended a; ", "step 1.1.7", 0),
        ("limit 1", "edge suspended a; ", "edge-over suspended a; step 1.1.7", 1),
        ("limit 1", "edge suspended c; ", "step 1.1.7", 1),
        ("limit 1", "edge unkept a; ", "stray 1.1.7", 0),
        ("limit 1", "edge unkept a; ", "step 1.1.7", 1),
        ("limit 1", "clock 60; ", "step 1.1.7", 1),
        ("app.lock 1", "clock 60; ", "step 1.1.7", 1),
        ("app.lock 1", "clock -60; ", "step 1.1.7", 1),
    ],
)
def test_an_edge_excuses_only_its_own_kind_of_overlap(key, between, after, overlaps):
    first, second = f"begin 1.1.7 a; take 1.1.7 {key} 1", f"begin 2.1.8 b; take 2.1.8 {key} 2"
    assert len(list(checker.overlaps(read(f"{first}; {between}{second}; {after}")))) == overlaps
