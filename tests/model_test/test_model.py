"""The store keeps its promises in random histories. `make model` runs many more of them."""

import os
import secrets

import pytest

from fusee.model import options
from model_test import program
from model_test.machine import search

SHORT_PASS = {"sqlite": 20, "postgres": 4, "mysql": 3, "pgbouncer": 1}  # histories
LONG_PASS = int(os.environ.get("FUSEE_MODEL_HISTORIES", 0))


@pytest.mark.timeout(0 if LONG_PASS else 300)
def test_random_histories_break_no_promise(database, database_kind):
    if LONG_PASS:
        seed = int(os.environ.get("FUSEE_MODEL_SEED") or secrets.randbits(32))
        print(f"FUSEE_MODEL_SEED={seed}")
        search(database, histories=LONG_PASS, start=seed, shrink=True)
    else:
        # Each database gets histories of its own.
        search(database, histories=SHORT_PASS[database_kind], start=database_kind)


def test_every_job_and_call_option_is_played_or_has_a_reason_not_to_be():
    played, excused = program.CALL_OPTIONS, program.OUT_OF_SCOPE
    assert sorted([*played, *excused]) == sorted([*options.JOB, *options.CALL])
    assert all(played.values()) and all(excused.values())
