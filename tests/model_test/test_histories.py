"""Histories that the search has found, and that need control over each of a node's turns."""

from contextlib import closing

import pytest

from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Outcome
from fusee.store.jobs.outcomes import BULK
from model_test.driver import PLENTY, Driver, Stage
from model_test.reference import MINUTE, Call

pytestmark = pytest.mark.databases("sqlite", "postgres", "mysql")


@pytest.fixture
def tasks():
    return "plain", "single", "latest", "paced", "keyed", "events", "search"


@pytest.fixture
def driver(database, tasks):
    """It raises as soon as a promise is broken."""
    with closing(Stage(database)) as stage, closing(Driver(stage, tasks)) as driver:
        driver.start_node("old", None)
        yield driver


def states_of(driver):
    return [driver.operator.job(job).state for job in driver.rows]


def test_a_refused_job_is_set_aside_although_the_clock_has_stepped_back(driver):
    driver.step_back(60)
    driver.enqueue(Call("plain", {"n": 0, "width": 800}, {}), "new")
    driver.rest(PLENTY)
    assert states_of(driver) == ["ready"]


def test_a_call_is_not_merged_into_a_job_that_expires_in_the_same_turn(driver):
    [node] = driver.nodes
    driver.enqueue(Call("single", {"n": 0}, {"expires": 120}), "old")
    driver.rest(PLENTY)
    [first] = node.running
    driver.tick()
    driver.enqueue_by_name(Call("single", {"n": 0}, {}))
    driver.turn(node)  # a worker computes its key
    driver.end_attempt(node, first, Outcome(kinds.FAILED, "it raised"))
    driver.rest(PLENTY)
    assert states_of(driver) == ["cancelled", "running"]


def test_a_successor_lasts_as_long_as_the_job_that_it_replaces(driver):
    [node] = driver.nodes
    driver.enqueue(Call("latest", {"n": 0}, {}), "old")
    driver.rest(PLENTY)
    driver.enqueue(Call("latest", {"n": 0}, {"expires": 120}), "old")
    driver.end_attempt(node, *node.running, Outcome(kinds.FAILED, "it raised"))
    driver.rest(PLENTY)
    driver.end_attempt(node, *node.running, Outcome(kinds.RETURNED))
    driver.advance(3)
    driver.rest(PLENTY)
    assert states_of(driver) == ["cancelled", "running"]


def test_a_paused_job_gives_up_its_place_although_nobody_waits_for_it_yet(driver):
    driver.enqueue(Call("paced", {"n": 0}, {"queue": "slow"}), "old")
    driver.rest(room=0)
    driver.set_paused("slow", paused=True)
    driver.rest(room=0)
    driver.enqueue_many([Call("paced", {"n": n}, {}) for n in (1, 2)], "old")
    driver.rest(PLENTY)
    assert states_of(driver) == ["ready", "running", "running"]


@pytest.mark.databases("sqlite")
def test_a_streak_during_which_the_clock_stepped_back_is_recorded(driver):
    [node] = driver.nodes
    driver.enqueue_many([Call("plain", {"n": n}, {}) for n in range(BULK)], "old")
    driver.rest(PLENTY)
    driver.end_in_streak(node)
    node.results.batch.streaks[0].times[-1] -= MINUTE
    driver.rest(PLENTY)
    assert states_of(driver) == ["done"] * BULK


@pytest.mark.parametrize("task", ["keyed", "events"])
def test_a_job_whose_time_is_long_past_starts_although_the_clock_has_stepped_back(driver, task):
    driver.advance(120)
    driver.enqueue_by_name(Call(task, {"n": 0}, {"at": "2027-03-01T09:10:00+00:00"}))
    driver.tick()
    driver.step_back(60)
    driver.rest(PLENTY)
    assert states_of(driver) == ["running"]


@pytest.mark.databases("sqlite")
def test_a_debounced_job_keeps_its_delay_if_the_node_that_computed_its_key_dies(driver):
    [node] = driver.nodes
    driver.enqueue_by_name(Call("search", {"n": 0, "version": 1}, {}))
    node.room = PLENTY
    while not node.reported:
        assert driver.turn(node)
    driver.kill_node(node)
    driver.rest(PLENTY)
    assert states_of(driver) == ["scheduled"]


@pytest.mark.parametrize("tasks", [("backup", "refresh")], ids=["schedules"])
def test_a_run_holds_its_group_although_a_deploy_has_removed_its_schedule(driver):
    [node] = driver.nodes
    for name in "refresh", "backup":
        driver.edit(name, {"group": "disk"})
        driver.trigger(name)
        driver.rest(PLENTY)
    driver.deploy(node, "new")
    driver.enqueue(Call("backup", {}, {}), "new")
    driver.rest(PLENTY)
    assert "running" not in states_of(driver)[1:]
    driver.finish_everything()


@pytest.mark.parametrize("tasks", [("refresh",)], ids=["schedules"])
def test_an_interval_goes_on_although_the_clock_stepped_back_while_it_was_retired(driver):
    [node] = driver.nodes
    driver.deploy(node, "new")
    driver.step_back(60)
    driver.deploy(node, "old")
    driver.advance(11)
    driver.rest(PLENTY)
    assert states_of(driver) == ["running"]
