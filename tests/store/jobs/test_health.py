"""Work that keeps failing, or that no node can start, is reported while it matters."""

import pytest
from support.waiting import until

import fusee

pytestmark = pytest.mark.databases("sqlite", "postgres", "mysql")

SHOP = """
    @app.task(name="page")
    def page(alert):
        note("alert", alert["kind"], alert["subject"])

    @app.task(name="upload")
    def upload(ok=False):
        assert ok or released("mended"), "no route"
"""


def start(project):
    shop = project.load(SHOP, notify=["task:page"])
    project.start(workers=2, queues="default")
    return shop


def alerts(project):
    """Every alert so far, once those that are on their way have arrived."""
    until(lambda: all(job.state == "done" for job in project.app.jobs(queue="fusee-alerts")))
    return [tuple(note.words[1:]) for note in project.notes("alert")]


def fail_once_each(shop, count):
    for _ in range(count):
        job = shop.upload.using(retry=fusee.Fixed("1h")).enqueue()
        until(lambda job=job: job.attempts == 1 and job.state == "scheduled")


def test_a_job_that_keeps_failing_is_unhealthy_and_alerts_once_and_then_recovers(project, cli_of):
    job = start(project).upload.enqueue()
    cli = cli_of(project)

    def wait_for_failure(number):
        until(lambda: job.attempts == number and job.state == "scheduled")

    def fail_again(*numbers):
        for number in numbers:
            job.retry()
            wait_for_failure(number)

    wait_for_failure(2)  # the default policy makes its first retry at once
    fail_again(3, 4)
    assert (cli.trouble(), alerts(project)) == (None, [])
    fail_again(5)
    assert "upload" in until(cli.trouble)
    project.wait("alert")
    fail_again(6, 7)
    project.release("mended")
    job.retry()
    project.wait("alert", "recovered")
    assert [subject for _, subject in alerts(project)] == ["upload", "upload"]
    assert cli.trouble() is None


def test_failures_in_a_row_count_over_all_jobs_of_a_task_until_one_succeeds(project, cli_of):
    shop = start(project)
    cli = cli_of(project)
    fail_once_each(shop, 4)
    shop.upload.enqueue(ok=True).result("20s")
    fail_once_each(shop, 4)
    assert (cli.trouble(), alerts(project)) == (None, [])
    fail_once_each(shop, 1)
    assert "upload" in until(cli.trouble)
    project.wait("alert")


def test_a_task_whose_jobs_have_all_failed_for_good_is_unhealthy(local, cli_of):
    jobs = start(local).upload.using(retry=0).enqueue_many([{}] * 6)
    until(lambda: all(job.state == "failed" for job in jobs))
    assert "upload" in until(cli_of(local).trouble)


def test_a_job_in_a_queue_that_no_node_serves_is_unhealthy(project, cli_of):
    job = start(project).upload.using(queue="videos").enqueue(ok=True)
    cli = cli_of(project)
    assert "videos" in until(cli.trouble)
    assert "videos" in cli("why", job.id)
    project.app.drain()
    assert job.state == "done"
    until(lambda: cli.trouble() is None)


def test_a_job_of_a_task_that_no_node_has_is_unhealthy(project, release_of, cli_of):
    start(project)
    newer = release_of(project, "resize = app.task(name='resize')(lambda: None)")
    job = newer.module.resize.enqueue()
    cli = cli_of(project)
    assert "resize" in until(cli.trouble)
    assert (job.state, job.attempts) == ("ready", 0)
    assert "no node" in cli("why", job.id).lower().replace("live ", "")
    newer.app.drain()
    assert (job.state, job.attempts) == ("done", 1)
    until(lambda: cli.trouble() is None)


def test_jobs_that_wait_as_they_were_told_to_are_healthy(local, cli_of):
    shop = start(local)
    local.app.pause("videos")
    shop.upload.using(queue="videos").enqueue(ok=True)
    delayed = shop.upload.using(delay="1h").enqueue(ok=True)
    shop.upload.using(after=delayed).enqueue(ok=True)
    first, second = shop.upload.using(rate="1/h").enqueue_many([{"ok": True}] * 2)
    first.result("20s")
    until(lambda: second.state == "blocked")
    assert cli_of(local).trouble() is None
