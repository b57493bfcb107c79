"""Old and new code run side by side, and neither undoes the other's work or an operator's."""

import re
import subprocess
import sys
from contextlib import closing

import pytest
from support.waiting import until

import fusee

pytestmark = pytest.mark.databases("sqlite", "postgres", "mysql")

RESIZE = """
    @app.task(name="resize")
    def resize({parameters}):
        return "{release}"
"""
SYNC = """
    @app.schedule({options})
    def sync(): ...
"""


def test_a_job_with_a_new_argument_waits_visibly_for_a_node_with_the_new_code(
    project, release_of, cli_of
):
    project.load(RESIZE.format(parameters="path", release="old"))
    newer = release_of(project, RESIZE.format(parameters="path, width=800", release="new"))
    cli = cli_of(project)
    project.start(workers=1)
    jobs = newer.module.resize.enqueue_many([{"path": "a.png", "width": 400}] * 6)
    assert project.module.resize.enqueue("b.png").result("20s") == "old"
    assert {(job.state, job.attempts) for job in jobs} == {("ready", 0)}
    assert "resize" in until(cli.trouble)
    assert re.search("argument|width", cli("why", jobs[0].id))

    newer.start(workers=1)
    assert {(job.result("20s"), job.attempts) for job in jobs} == {("new", 1)}
    until(lambda: cli.trouble() is None)


@pytest.mark.parametrize(
    ("node_has", "producer_has", "args", "kwargs"),
    [
        pytest.param("path", "path, width=800", ["a.png", 400], {}, id="one more by position"),
        pytest.param("file", "path", [], {"path": "a.png"}, id="renamed"),
        pytest.param("path, width", "path, width=800", ["a.png"], {}, id="no longer required"),
        pytest.param("width: int", "width: int | str", ["auto"], {}, id="wider type"),
    ],
)
def test_a_job_waits_for_code_that_fits_its_arguments(
    local, release_of, node_has, producer_has, args, kwargs
):
    local.load(RESIZE.format(parameters=node_has, release="old"))
    newer = release_of(local, RESIZE.format(parameters=producer_has, release="new"))
    job = newer.module.resize.enqueue(*args, **kwargs)
    local.app.drain()
    assert (job.state, job.attempts) == ("ready", 0)
    newer.app.drain()
    assert (job.result("20s"), job.attempts) == ("new", 1)


def test_an_inserted_row_waits_if_it_names_an_unknown_argument_and_fails_if_it_is_wrong(
    project, release_of, insert
):
    project.load(RESIZE.format(parameters="path: str", release="old"))
    unknown = insert(project, task="'resize'", args="""'{"path": "a.png", "width": 400}'""")
    wrong_type = insert(project, task="'resize'", args="""'{"path": 7}'""")
    missing = insert(project, task="'resize'", args="'{}'")
    project.app.drain()
    assert (wrong_type.state, missing.state) == ("failed", "failed")
    assert (unknown.state, unknown.attempts) == ("ready", 0)
    newer = release_of(project, RESIZE.format(parameters="path: str, width=800", release="new"))
    newer.app.drain()
    assert (unknown.result("20s"), unknown.attempts) == ("new", 1)


def test_off_stop_and_halt_outlast_a_change_of_the_declaration(project, release_of):
    source = """
        @app.schedule({options})
        def switched_off(): ...

        @app.schedule({options})
        def stopped(): ...

        @app.schedule({options}, on_error="halt")
        def halted():
            assert released("mended")
    """
    project.load(source.format(options="every='30m', description='old'"))
    project.app.drain(schedules=True)
    schedules = [project.app.schedules[name] for name in ("switched_off", "stopped", "halted")]
    schedules[0].off()
    schedules[1].stop()
    schedules[2].trigger()
    project.app.drain(schedules=True)
    switched = [("OFF", None), ("STOP", None), ("ERROR", None)]
    assert [(schedule.status, schedule.next_run) for schedule in schedules] == switched

    project.release("mended")
    for description, options in ("reworded", "every='30m'"), ("faster", "every='1m', timeout='5m'"):
        changed = source.format(options=f"{options}, description={description!r}")
        node = release_of(project, changed).start(workers=1)
        assert {schedule.description for schedule in schedules} == {description}
        assert [(schedule.status, schedule.next_run) for schedule in schedules] == switched
        assert node.stop() == 0
    for schedule in schedules:
        schedule.on()
        assert schedule.next_run is not None


def test_an_edit_lasts_until_a_deploy_changes_that_very_option(project, release_of, cli_of):
    cli = cli_of(project)

    def deploy(options):
        release_of(project, SYNC.format(options=options)).app.drain(schedules=True)

    def in_force():
        [status] = cli.json("status", "sync")
        return status["rule"], status["queue"], status["description"]

    deploy("every='30m', queue='a', description='first'")
    cli("edit", "sync", "--every", "15m", "--queue", "edited")
    edited_rule = in_force()[0]
    deploy("every='30m', queue='a', description='second'")
    assert in_force() == (edited_rule, "edited", "second")
    deploy("every='30m', queue='b', description='third'")
    assert in_force() == (edited_rule, "b", "third")


def test_retiring_a_schedule_cancels_none_of_its_runs(project, release_of):
    project.load(SYNC.format(options="cron='0 0 1 1 *'"))
    project.app.pause("default")
    node = project.start(workers=1)
    run = project.app.schedules["sync"].trigger()
    node.stop()
    release_of(project, "").start(workers=1)
    assert run.state == "ready"
    project.app.resume("default")
    project.app.drain(schedules=True)
    run.result("20s")


@pytest.mark.long
@pytest.mark.parametrize("leave", ["stop", "kill"])
def test_when_a_node_leaves_the_schedule_of_the_live_nodes_holds_again(
    project, release_of, cli_of, leave
):
    project.load(SYNC.format(options="cron='0 0 1 1 *'"))
    cli = cli_of(project)

    def in_force():
        [status] = cli.json("status", "sync")
        return status["rule"], status["next_run"]

    project.start(workers=1)
    yearly = in_force()
    withdrawn = release_of(project, SYNC.format(options="every='1s'")).start(workers=1)
    assert in_force() != yearly
    getattr(withdrawn, leave)()
    until(lambda: in_force() == yearly, what="the yearly rule to hold again")


def test_when_a_node_leaves_its_limit_on_a_task_goes_with_it(local, release_of, enqueue_by):
    source = """
        @app.task(name="export", {options})
        def export():
            note("start")
            hold("go")
    """
    local.load(source.format(options=""))
    local.start(workers=2)
    release_of(local, source.format(options="limit=1")).start(workers=1).stop()
    for _ in range(2):
        enqueue_by("name", local, "export")
    local.wait("start", count=2)


def test_a_newer_schema_that_only_adds_stops_neither_nodes_nor_older_producers(project):
    shop = project.load("""
        @app.task
        def long():
            note("start")
            hold("go")

        @app.task(name="quick")
        def quick(): ...
    """)
    long = shop.long.enqueue()
    node = project.start(workers=2)
    project.wait("start")
    newer_release = (
        f"import sys, {project.name} as shop\n"
        "from fusee.cli.main import main\n"
        "from fusee.store.db import migrations\n"
        "migrations.STEPS.append(lambda session: None)\n"
        "shop.app.jobs()\n"
        "sys.exit(main(['--db', sys.argv[1], 'migrate']))"
    )
    command = [sys.executable, "-c", newer_release, project.database]
    subprocess.run(command, cwd=project.folder, env=project.env(), check=True, timeout=60)

    with closing(fusee.App(project.database)) as started_afterwards:
        started_afterwards.enqueue("quick").result("20s")
    shop.quick.enqueue().result("20s")
    project.release("go")
    assert (long.result("20s"), long.attempts) == (None, 1)
    assert node.stop() == 0
