"""Pipelines, loops and polls keep their promises in random histories, and the search can tell."""

import secrets

import pytest

from fusee.store.jobs import further_jobs
from fusee.store.jobs.durable import pipeline_runs
from model_test.commands import Commands
from model_test.driver import play_each
from model_test.invariants import Broken
from model_test.pipelines import Pipelines
from model_test.test_model import LONG_PASS

SHORT_PASS = {"sqlite": 12, "postgres": 2, "mysql": 2, "pgbouncer": 1}  # histories


@pytest.mark.timeout(0 if LONG_PASS else 300)
@pytest.mark.parametrize("world", [Pipelines, Commands])
def test_random_commands_break_no_promise(database, database_kind, world):
    start = secrets.randbits(32) if LONG_PASS else 1000 * list(SHORT_PASS).index(database_kind)
    play_each(database, world.play, range(start, start + (LONG_PASS or SHORT_PASS[database_kind])))


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(
    ("world", "module", "name", "promise"),
    [
        (Pipelines, pipeline_runs, "has_step_under_way", "a run ends after its steps"),
        (Commands, further_jobs, "_taken", "a row gets one job"),
    ],
)
def test_a_fault_is_found(database, monkeypatch, world, module, name, promise):
    monkeypatch.setattr(module, name, lambda *_: [])
    with pytest.raises(Broken) as found:
        play_each(database, world.play, range(100))
    assert found.value.promise == promise, found.value
