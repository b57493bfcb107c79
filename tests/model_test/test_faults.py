"""The model test can fail: its random search finds each of these faults."""

import pytest

from fusee.model.declarations.tasks import TaskSpec
from fusee.model.jobs import gates
from fusee.model.jobs.outcome import Claim
from fusee.model.jobs.resources import Usage
from fusee.store import nodes
from fusee.store.catalog import StartRules
from fusee.store.jobs import barriers, control, rates
from fusee.store.jobs.rules.debounce import Debounce
from fusee.store.jobs.rules.fairness import Fairness
from fusee.store.jobs.rules.ordering import Ordering
from fusee.store.jobs.rules.uniqueness import Uniqueness
from fusee.store.jobs.rules.windows import Windows
from fusee.store.jobs.unique_keys import Holder
from fusee.store.schedules import declarations, firing, schedule_rows
from model_test.invariants import Broken
from model_test.machine import search

pytestmark = [pytest.mark.databases("sqlite"), pytest.mark.timeout(300)]


@pytest.fixture
def broken_promise(database):
    """The search ends at its first find, which is far short of this many histories."""

    def find(theme):
        with pytest.raises(Broken) as found:
            search(database, histories=500, themes=[theme])
        return found.value.promise

    return find


def test_a_hand_back_gets_no_refund(monkeypatch, broken_promise):
    monkeypatch.setattr(rates, "refund", lambda change, claims: None)
    assert broken_promise("rates") == "true wait reason"


def test_a_rated_job_may_start_long_after_its_claim(monkeypatch, broken_promise):
    monkeypatch.setattr(Claim, "must_start_by", lambda claim, moment: None)
    assert broken_promise("rates") in ("rate", "expiry")


@pytest.mark.long
def test_an_alias_is_counted_apart(monkeypatch, broken_promise):
    def gate_for(task, merged):
        return task.gate or gates.of_task(task.name, task.options, merged)

    monkeypatch.setattr(TaskSpec, "gate_for", gate_for)
    assert broken_promise("limits") == "limit"


def test_an_edited_group_is_ignored(monkeypatch, broken_promise):
    of_schedule = StartRules.of_schedule

    def without_group(name, plan):
        return of_schedule(name, plan._replace(options=plan.options | {"group": None}))

    monkeypatch.setattr(StartRules, "of_schedule", without_group)
    assert broken_promise("groups") in ("limit", "resource")  # a group is both


def test_a_duplicate_keeps_its_expiry(monkeypatch, broken_promise):
    monkeypatch.setattr(Holder, "outlasts", lambda holder, expires: True)
    # Which of these shows first depends on whether a further call comes before the expiry.
    assert broken_promise("duplicates") in ("true end reason", "a duplicate is merged")


def test_windows_are_not_checked_at_the_claim(monkeypatch, broken_promise):
    monkeypatch.setattr(Windows, "may_start", lambda rule, lane, claims: claims)
    assert broken_promise("windows") in ("window", "max_late")


def test_pruning_deletes_inputs(monkeypatch, broken_promise):
    monkeypatch.setattr(barriers, "needed", lambda db, jobs: set())
    assert broken_promise("workflows") == "inputs are kept"


@pytest.mark.long
def test_a_deploy_resets_a_switch(monkeypatch, broken_promise):
    replace = declarations._replace_declaration

    def replace_and_reset(change, row, *rest):
        row.wish, row.halted = None, 0
        replace(change, row, *rest)

    monkeypatch.setattr(declarations, "_replace_declaration", replace_and_reset)
    assert broken_promise("groups") == "a switch stands"


@pytest.mark.long
def test_retiring_cancels_runs(monkeypatch, broken_promise):
    retire = declarations._retire

    def retire_and_cancel(change):
        retire(change)
        for row in schedule_rows.select(change.db, "WHERE retired = 1"):
            control.withdraw(change, firing.unfinished(change, row, waiting_only=True), "retired")

    monkeypatch.setattr(declarations, "_retire", retire_and_cancel)
    assert broken_promise("windows") == "true end reason"


def test_a_resource_is_shared_out_without_counting_its_holders(monkeypatch, broken_promise):
    monkeypatch.setattr(Usage, "room", lambda usage, resource: 1)
    assert broken_promise("resources") == "resource"


@pytest.mark.long
def test_a_job_overtakes_one_that_has_no_key_yet(monkeypatch, broken_promise):
    monkeypatch.setattr(Ordering, "_unsorted", lambda rule, terms: 0)
    assert broken_promise("order") == "order"


def test_fair_jobs_keep_the_order_of_their_ids(monkeypatch, broken_promise):
    monkeypatch.setattr(Fairness, "_next_rounds", lambda rule, terms, scope, jobs: [0] * len(jobs))
    assert broken_promise("turns") == "keys take turns"


def test_a_debounced_job_keeps_the_first_arguments(monkeypatch, broken_promise):
    monkeypatch.setattr(Debounce, "_take_arguments", lambda rule, heirs: None)
    assert broken_promise("debounce") == "the last arguments win"


@pytest.mark.long
@pytest.mark.databases("postgres")
def test_a_call_joins_a_duplicate_that_started_before_its_commit(monkeypatch, broken_promise):
    stands_for = Uniqueness._stands_for

    def whenever_it_started(rule, holder, job):
        return stands_for(rule, holder._replace(started=0), job)

    monkeypatch.setattr(Uniqueness, "_stands_for", whenever_it_started)
    assert broken_promise("duplicates") == "a merge loses no work"


@pytest.mark.long
def test_a_replaced_node_s_declarations_still_count(monkeypatch, broken_promise):
    monkeypatch.setattr(nodes, "withdraw", lambda change, owner, info: None)
    assert broken_promise("deploys")
