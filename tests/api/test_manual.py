"""Runs the examples in the pages about the queue."""

import subprocess
import sys

import pytest
from support.pages import examples, write_files
from support.waiting import until

import fusee


def python(folder, *words):
    done = subprocess.run([sys.executable, *words], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    "page",
    [
        "queue",
        "workflows",
        "durable",
        "pipelines",
        "flow-control",
        "objects",
        "services",
        "from-celery",
    ],
)
def test_a_page_s_examples_run_from_top_to_bottom(tmp_path, page):
    code = examples(page)[""]
    assert "assert" in code
    (tmp_path / "shop.py").write_text(code, encoding="utf-8")
    python(tmp_path, "shop.py")


def test_the_daemons_run(local):
    write_files("objects", folder := local.folder)
    (folder / "inbox").mkdir()
    (folder / "inbox" / "a.csv").touch()
    python(folder, "invoices.py", "7")
    nodes = [local.spawn([sys.executable, name]) for name in ("importer.py", "invoices.py")]
    until((folder / "inbox" / "a.imported").exists)
    app = fusee.App(folder / "invoices.db")
    app.job(1).result("20s")
    assert app.job(1).history[0].output.strip() == b"invoice for order 7"
    assert [node.stop() for node in nodes] == [0, 0]
    assert "invoices.Order.send" in python(folder, "-m", "fusee", "-Ainvoices.py:Invoices", "jobs")
    app.close()


def test_the_testing_examples_pass_with_the_installed_plugin(tmp_path):
    write_files("testing", tmp_path)
    options = "--disable-plugin-autoload", "-p", "fusee"
    assert "4 passed" in python(tmp_path, "-m", "pytest", *options)
    assert "Ran 1 test" in python(tmp_path, "-m", "unittest", "test_plain")


_FASTAPI = """
import subprocess, sys, api
from fastapi.testclient import TestClient

client = TestClient(api.api)
[id] = {client.post("/reports/2030").json()["id"] for _ in range(2)}
assert client.get(f"/jobs/{id}").json() == {"state": "ready", "result": None}
subprocess.run([sys.executable, *"-m fusee -A api.py run --drain".split()], check=True)
assert client.get(f"/jobs/{id}").json() == {"state": "done", "result": "report for 2030"}
assert client.get("/jobs/99").status_code == 404
"""
_FLASK = """
import subprocess, sys, web

with web.engine.begin() as db:
    db.exec_driver_sql("CREATE TABLE users (name TEXT UNIQUE)")
client = web.web.test_client()
assert [client.post("/users/ada").status_code for _ in range(2)] == [202, 500]
subprocess.run([sys.executable, *"-m fusee -A web.py run --drain".split()], check=True)
assert [job.result(0) for job in web.jobs.jobs()] == ["shop@example.com greets ada"]
"""


@pytest.mark.parametrize("code", [_FASTAPI, _FLASK], ids=["fastapi", "flask"])
def test_the_web_recipes_work(tmp_path, code):
    write_files("frameworks", tmp_path)
    python(tmp_path, "-c", code)
