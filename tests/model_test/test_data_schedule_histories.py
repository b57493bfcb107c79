"""Data schedules keep their promises in random histories, and the search can tell if not."""

import secrets

import pytest

from fusee.store.schedules import firing
from fusee.store.schedules.schedule_rows import ScheduleRow
from model_test.data_schedules import play
from model_test.driver import play_each
from model_test.invariants import Broken
from model_test.test_model import LONG_PASS

SHORT_PASS = {"sqlite": 10, "postgres": 3, "mysql": 3, "pgbouncer": 1}  # histories


@pytest.mark.timeout(0 if LONG_PASS else 300)
def test_random_data_schedules_break_no_promise(database, database_kind):
    start = secrets.randbits(32) if LONG_PASS else 1000 * list(SHORT_PASS).index(database_kind)
    play_each(database, play, range(start, start + (LONG_PASS or SHORT_PASS[database_kind])))


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(
    ("holder", "name", "promise"),
    [
        (firing, "withdraw_waiting", "a removal cancels waiting runs"),
        (ScheduleRow, "aim", "the last committed change stands"),
    ],
)
def test_a_fault_is_found(database, monkeypatch, holder, name, promise):
    monkeypatch.setattr(holder, name, lambda *_, **__: None)
    with pytest.raises(Broken) as found:
        play_each(database, play, range(50))
    assert found.value.promise == promise, found.value
