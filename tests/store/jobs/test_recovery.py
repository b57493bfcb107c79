"""Jobs that a dead node leaves behind start again, unless they are what killed it."""

import sys

import pytest
from support.waiting import until

pytestmark = pytest.mark.databases("sqlite", "postgres", "mysql")

TRANSCODE = """
    import psutil

    @app.task
    def transcode():
        note("start")
        hold("go")

    @app.task
    def poison():
        hold("together")
        time.sleep(0.05)
        for process in psutil.Process().parents():
            if process.pid == int(os.environ["TEST_SUPERVISOR"]):
                process.kill()
        hold("never")
"""
PAYROLL = """
    @app.schedule(cron="0 0 1 1 *")
    def payroll():
        note("start")
        hold("go")
"""


def test_after_two_node_deaths_all_the_jobs_start_again_together(project):
    jobs = project.load(TRANSCODE).transcode.enqueue_many([{}] * 4)
    for deaths in range(2):
        node = project.start(workers=4)
        project.wait("start", count=4 * (deaths + 1))
        node.kill(everything=True)
    project.start(workers=4)
    project.wait("start", count=12)
    project.release("go")
    for job in jobs:
        job.result("20s")


@pytest.mark.long
def test_a_job_that_kills_its_node_fails_and_the_long_jobs_beside_it_do_not(project):
    shop = project.load(TRANSCODE)
    innocent = [shop.transcode.enqueue()]
    poison = shop.poison.enqueue()
    innocent += shop.transcode.enqueue_many([{}] * 2)
    code = (
        "import os; os.environ['TEST_SUPERVISOR'] = str(os.getpid()); "
        f"import {project.name} as shop; shop.app.run(workers=4)"
    )
    node = project.spawn([sys.executable, "-c", code])
    project.wait("start", count=3)
    project.release("together")

    def node_died_or_poison_failed():
        return node.process.poll() is not None or poison.state == "failed"

    restarts = 0
    while until(node_died_or_poison_failed, timeout=30) and poison.state != "failed":
        restarts += 1
        assert restarts <= 12
        node = project.spawn([sys.executable, "-c", code])
    until(lambda: all(job.state == "running" for job in innocent), what="the other jobs to run")
    project.release("go")
    for job in innocent:
        job.result("20s")


@pytest.mark.long
@pytest.mark.parametrize("rescuer", ["node", "drain"])
def test_a_crashed_run_survives_recovery_by_code_that_lacks_its_schedule(
    project, release_of, rescuer
):
    project.load(PAYROLL)
    without_payroll = release_of(project, "")
    node = project.start(workers=1)
    if rescuer == "node":
        without_payroll.start(workers=1)
    run = project.app.schedules["payroll"].trigger()
    project.wait("start")
    node.kill(everything=True)

    def taken_back():
        if rescuer == "drain":
            without_payroll.app.drain()
        return run.state != "running"

    until(taken_back)
    project.release("go")
    project.start(workers=1)
    run.result("20s")
    assert len(project.notes("start")) == 2
