"""Recovery depends on no worker, no user code and no one process."""

import sys

import pytest
from support.waiting import until

APP = """
    @app.task(limit=1)
    def limited(name):
        note("start", name)
        hold("go")

    @app.task(queue="other")
    def busy():
        note("busy")
        hold("never")
"""
DIES_IN_RECOVERY = """
import os, sys, fusee
from fusee.node.cluster.membership import Membership

member = Membership(fusee.App(sys.argv[1]).store, 15, {})
member.join()
member.observers.append(lambda change: os._exit(9))  # just before the commit
member.recover()
"""


def test_a_node_with_no_free_worker_recovers_a_job_and_its_place_in_a_limit(local):
    shop = local.load(APP)
    first, second = shop.limited.enqueue("first"), shop.limited.enqueue("second")
    shop.busy.enqueue()
    victim = local.start(queues=["default"])
    local.start(queues=["other"], workers=1)
    local.wait("start", "first")
    local.wait("busy")
    assert second.state == "blocked"
    victim.kill(everything=True)
    until(lambda: first.state != "running")
    local.release("go")
    local.start(queues=["default"])
    until(lambda: first.state == second.state == "done")


def test_recovery_goes_on_after_the_recovering_process_dies(local):
    job = local.load(APP).limited.enqueue("only")
    victim = local.start()
    local.wait("start")
    victim.kill(everything=True)

    def dies():  # not until the last of the victim's processes is gone
        return local.spawn([sys.executable, "-c", DIES_IN_RECOVERY, local.database]).wait() == 9

    until(dies)
    assert job.state == "running"
    local.release("go")
    local.drain()
    assert (job.state, job.attempts) == ("done", 2)


@pytest.mark.long
@pytest.mark.databases("postgres")
def test_a_job_delayed_for_ten_leases_starts_once(cluster):
    shop = cluster.load(APP)
    cluster.release("go")
    for _ in range(2):
        cluster.start(lease=1, workers=1)
    job = shop.limited.using(delay=10).enqueue("late")
    due = job.due.timestamp()
    job.result(60)
    [start] = cluster.notes("start")
    assert start.time >= due
