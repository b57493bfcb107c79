"""Short runs of the fault runner: with every guard in place, and with one taken out."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.disks import need_isolation
from support.tools import need

pytestmark = pytest.mark.timeout(400)


def chaos(tmp_path, database, *options):
    need_isolation()
    if database != "sqlite":
        need({"postgres": "initdb", "mysql": os.getenv("FUSEE_TEST_MYSQLD", "mariadbd")}[database])
    command = [sys.executable, "-m", "chaos", "--database", database, "--seed", "1", *options]
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    command += ["--folder", str(tmp_path / "run")]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    return done


@pytest.mark.databases("sqlite", "postgres", "mysql")
def test_the_promises_hold_under_faults(tmp_path, database_kind):
    done = chaos(tmp_path, database_kind, "--faults", "24")
    assert "24 faults, 0 breaches" in done.stdout
    assert done.returncode == 0


def test_the_promises_hold_through_a_year_of_everyday_use(tmp_path):
    done = chaos(tmp_path, "sqlite", "--mode", "everyday", "--faults", "30")
    assert "30 faults, 0 breaches" in done.stdout
    assert int(re.search(r"days: (\d+)", done.stdout)[1]) >= 365


@pytest.mark.long
@pytest.mark.parametrize(
    ("guard", "database_kind", "fault"),
    [
        ("token", "postgres", "cut"),
        ("freeze", "postgres", "cut"),
        ("sweep", "sqlite", "kill_keeper"),
    ],
)
def test_a_missing_guard_is_caught_and_the_seed_named(tmp_path, guard, database_kind, fault):
    done = chaos(tmp_path, database_kind, "--without", guard, "--only", fault, "--singly")
    assert "BREACH of 'Never two at once' with seed 1" in done.stdout
    assert done.returncode == 1
