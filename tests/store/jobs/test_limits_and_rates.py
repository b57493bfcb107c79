"""A limit or a rate counts every real start of a task, and nothing else."""

import pytest

pytestmark = pytest.mark.databases("sqlite", "postgres", "mysql")

EXPORT = """
    @app.task(name="empty")
    def empty(): ...

    @app.task(name="export", {options})
    def export():
        note("start")
        hold("go")
"""


def test_jobs_that_a_worker_hands_back_unstarted_do_not_use_up_the_rate(project, assert_blocked):
    shop = project.load("""
        @app.task
        def empty(): ...

        @app.task(rate="20/h")
        def geocode():
            note("start")
            time.sleep(0.06)
    """)
    project.start(workers=2)
    # After quick jobs a node expects more of them, and gives a worker many at a time.
    for _ in range(5):
        shop.empty.enqueue().result("20s")
    *allowed, extra = shop.geocode.enqueue_many([{}] * 21)
    project.wait("start", count=20)
    for job in allowed:
        job.result("20s")
    assert {job.attempts for job in allowed} == {1}
    assert_blocked(project, extra)


def test_a_task_that_turns_slow_still_gets_its_whole_rate(local):
    shop = local.load("""
        @app.task(rate="60/h")
        def geocode(seconds):
            note("start")
            time.sleep(seconds)
    """)
    local.start(workers=2)
    for job in shop.geocode.enqueue_many([{"seconds": 0}] * 50):
        job.result("20s")
    shop.geocode.enqueue_many([{"seconds": 0.06}] * 10)
    local.wait("start", count=60)


def test_a_rate_holds_after_the_event_loop_was_blocked(project):
    shop = project.load("""
        @app.task
        async def block():
            await asyncio.sleep(0.3)
            note("blocking")
            time.sleep(1.8)

        @app.task(rate="2/1s")
        async def fetch():
            note("fetch")
    """)
    project.start(workers=1)
    shop.block.enqueue()
    project.wait("blocking")
    shop.fetch.enqueue_many([{}] * 4)
    starts = sorted(note.time for note in project.wait("fetch", count=4))
    # A busy machine can put some time between a start and its note.
    assert starts[2] - starts[0] > 0.6
    assert starts[3] - starts[1] > 0.6


def test_an_alias_counts_against_the_limit_of_its_task(project, enqueue_by, assert_blocked):
    shop = project.load(EXPORT.format(options="aliases=['dump'], limit=1"))
    project.start(workers=3)
    shop.export.enqueue()
    project.wait("start")
    under_alias = enqueue_by("name", project, "dump")
    assert_blocked(project, under_alias)
    assert len(project.notes("start")) == 1
    project.release("go")
    under_alias.result("20s")


def test_an_alias_counts_against_the_rate_of_its_task(local, enqueue_by):
    shop = local.load(EXPORT.format(options="aliases=['dump'], rate='1/h'"))
    local.release("go")
    jobs = [shop.export.enqueue(), enqueue_by("name", local, "dump")]
    local.app.drain()
    assert sorted(job.state for job in jobs) == ["blocked", "done"]


def test_an_operators_group_holds_for_every_way_of_enqueueing(
    project, cli_of, enqueue_by, assert_blocked
):
    project.load("""
        @app.task
        def empty(): ...

        @app.schedule(cron="0 0 1 1 *")
        def backup():
            note("backup")
            hold("go")

        @app.schedule(cron="0 0 1 1 *")
        def vacuum():
            note("vacuum")
    """)
    cli = cli_of(project)
    project.start(workers=2)
    cli("edit", "backup", "--group", "disk")
    cli("edit", "vacuum", "--group", "disk")
    cli("trigger", "backup")
    project.wait("backup")
    jobs = [enqueue_by(way, project, "vacuum") for way in ("code", "transaction", "name", "sql")]
    assert_blocked(project, *jobs)
    assert project.notes("vacuum") == []
    project.release("go")
    for job in jobs:
        job.result("20s")


@pytest.mark.parametrize("obstacle", ["paused", "unserved"])
def test_jobs_in_a_queue_that_stands_still_take_no_place_under_a_limit_or_rate(project, obstacle):
    shop = project.load("""
        @app.task(limit=1)
        def limited(): ...

        @app.task(rate="2/h")
        def rated(): ...
    """)
    tasks = [shop.limited, shop.rated]
    standing = [task.using(queue="other").enqueue_many([{}] * 2) for task in tasks]
    if obstacle == "paused":
        project.app.drain(queues=["default"])  # a node sees the jobs before the pause
        project.app.pause("other")
    served = [task.enqueue() for task in tasks]
    project.app.drain(queues=["default"] if obstacle == "unserved" else None)
    assert [job.state for job in served] == ["done", "done"]

    project.app.resume("other")
    project.app.drain()
    states = [[job.state for job in jobs] for jobs in standing]
    assert states == [["done", "done"], ["done", "blocked"]]


def test_a_newly_deployed_limit_counts_the_jobs_that_were_already_running(
    project, release_of, assert_blocked
):
    project.load(EXPORT.format(options="")).export.enqueue()
    project.start(workers=1)
    project.wait("start")
    newer = release_of(project, EXPORT.format(options="limit=1"))
    newer.start(workers=2)
    second = newer.module.export.enqueue()
    assert_blocked(newer, second)
    assert len(project.notes("start")) == 1
    project.release("go")
    second.result("20s")


def test_a_waiting_run_is_still_its_schedules_after_an_edit_of_the_group(project, clock_of):
    project.load("""
        @app.schedule(every="10m")
        def backup(): ...
    """)
    clock = clock_of(project)
    clock.set("12:01")
    run = project.app.schedules["backup"].trigger()
    project.app.schedules["backup"].edit(group="disk")
    clock.set("12:11")
    project.app.drain(schedules=True)
    assert project.app.jobs(task="backup") == [run]
