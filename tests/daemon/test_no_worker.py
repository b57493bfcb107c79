"""Code on which no worker can start makes a node unhealthy, and replaces no code that works."""

import json

import pytest
from support.waiting import until

APP = """
@app.on_worker_start
def connect():
    note("starting", {version})
    hold("slow" if {version} == "slow" else "always")
    if {version} == "broken":
        raise KeyError("CACHE_URL")

@app.task(name="version")
def version():
    return {version}
"""


def deploy(project, version):
    project.release("always")
    return project.load(APP.format(version=repr(version)))


@pytest.mark.parametrize("workers", [[], ["--spawn"]], ids=["forked", "spawned"])
def test_health_why_reload_and_restart(local, cli, workers):
    shop, database = deploy(local, "broken"), ("--db", local.database)
    cli("-A", local.file, "run", "--detach", "--workers=1", *workers)
    job = shop.version.enqueue()
    local.wait("starting", "broken", count=2)
    cause = "can start no worker: its start hook raised KeyError: 'CACHE_URL'"
    assert cause in cli(*database, "health", "--local", code=1)
    assert cause in cli(*database, "why", job.id)

    deploy(local, "good")
    cli(*database, "daemon", "reload")
    assert job.result(20) == "good"
    assert "healthy" in cli(*database, "health")

    deploy(local, "broken")
    said = cli(*database, "daemon", "reload", code=1)
    assert "The old code keeps running" in said and "KeyError: 'CACHE_URL'" in said
    assert "CACHE_URL" in json.loads(cli(*database, "daemon", "status", "--json"))["reload_error"]
    if not workers:
        said = cli(*database, "daemon", "restart", code=1)
        assert "stays in charge" in said and "KeyError: 'CACHE_URL'" in said
    assert shop.version.enqueue().result(20) == "good"

    deploy(local, "slow")
    assert "not finished" in cli(*database, "daemon", "reload", "--timeout=10ms", code=1)
    local.wait("starting", "slow")
    assert shop.version.enqueue().result(20) == "good"
    local.release("slow")
    until(lambda: shop.version.enqueue().result(20) == "slow")
    assert len(local.notes("starting", "slow")) == len(local.notes("starting", "good")) == 1
    cli(*database, "daemon", "stop")
