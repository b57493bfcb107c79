"""Durable functions keep their promises in random histories, and the search can tell if not."""

import secrets

import pytest

from fusee.store.jobs.durable import children, signals, steps, waits
from model_test.driver import play_each
from model_test.durable import play
from model_test.invariants import Broken
from model_test.test_model import LONG_PASS

SHORT_PASS = {"sqlite": 15, "postgres": 3, "mysql": 2, "pgbouncer": 1}  # histories


@pytest.mark.timeout(0 if LONG_PASS else 300)
def test_random_durable_functions_break_no_promise(database, database_kind):
    start = secrets.randbits(32) if LONG_PASS else 1000 * list(SHORT_PASS).index(database_kind)
    play_each(database, play, range(start, start + (LONG_PASS or SHORT_PASS[database_kind])))


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(
    ("module", "name", "fault", "promise"),
    [
        (steps, "save_calls", lambda *_: None, "a step that has returned never runs again"),
        (signals, "listen", lambda *_: None, "a wait ends when it can"),
        (waits, "time_out", lambda change: None, "nodes come to rest"),
        (children, "cancel", lambda *_: False, "a cancel reaches the children"),
    ],
)
def test_a_fault_is_found(database, monkeypatch, module, name, fault, promise):
    monkeypatch.setattr(module, name, fault)
    with pytest.raises(Broken) as found:
        play_each(database, play, range(200))
    assert found.value.promise == promise, found.value
