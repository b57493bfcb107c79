"""examples/service passes its own tests, and its node runs what its routes enqueue."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support.manual import ROOT

REQUEST = """
from api import api
from fastapi.testclient import TestClient

with TestClient(api) as client:
    form = {"email": "ada@example.com", "crm_pin": "pin-7731"}
    assert [client.post("/customers", json=form).status_code for _ in range(2)] == [201, 409]
"""


@pytest.fixture
def python(tmp_path):
    def run(*words, **env):
        done = subprocess.run(
            [sys.executable, *words],
            cwd=folder,
            env=os.environ | env,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    leftovers = shutil.ignore_patterns("service.db*", "spans.jsonl")
    folder = shutil.copytree(ROOT / "examples" / "service", tmp_path / "service", ignore=leftovers)
    return run


@pytest.mark.databases("sqlite", "postgres")
def test_its_own_tests_pass(python, database):
    _, is_url, rest = database.partition("://")
    env = {"TEST_DATABASE_URL": f"postgresql+asyncpg://{rest}"} if is_url else {}
    assert "3 passed" in python("-m", "pytest", "--disable-plugin-autoload", "-p", "anyio", **env)


@pytest.mark.long
def test_a_node_continues_the_request_s_trace(python, tmp_path):
    python("-c", REQUEST)
    assert "sent to the CRM" in python("-m", "fusee", "-A", "jobs.py", "run", "--drain")
    listed = python("-m", "fusee", "--db", "service.db", "jobs", "--json")
    assert [job["state"] for job in json.loads(listed)] == ["done"] * 2 and "pin-7731" not in listed
    spans = list(map(json.loads, (tmp_path / "service" / "spans.jsonl").read_text().splitlines()))
    [last] = [span for span in spans if span["name"] == "process jobs.welcome"]
    of_trace = [
        span for span in spans if span["context"]["trace_id"] == last["context"]["trace_id"]
    ]
    assert "POST /customers" in [span["name"] for span in of_trace]
