"""Pipelines: steps in order on one host, `always`, and a retry that resumes."""

import sys
import textwrap
from contextlib import closing

import pytest
from support.operating import Shell
from support.waiting import until

import fusee

HELD = """
    @app.task
    def slow():
        note("slow")
        hold("slow")

    @app.task
    def later():
        note("later")

    @app.task
    def tidy():
        note("tidy")
        hold("tidy")
"""


def steps_of(app, *names, failing=()):
    ran = []

    def declare(name):
        def step():
            ran.append(name)
            if name in failing:
                raise ValueError(f"{name} broke")

        return app.task(name=name)(step)

    return [declare(name) for name in names], ran


def test_a_failed_step_fails_the_run_and_a_retry_resumes_there(app):
    failing = {"pack"}
    _, ran = steps_of(app, "dump", "pack", "checksum", "upload", "tidy", failing=failing)
    nightly = app.pipeline("nightly", ["dump", ["pack", "checksum"], "upload"], always="tidy")
    run = nightly.enqueue()
    app.drain()
    assert ran == ["dump", "pack", "checksum", "tidy"]
    assert run.state == "failed" and "(pack) failed" in run.error and "pack broke" in run.error
    failing.clear()
    run.retry()
    app.drain()
    assert (run.state, ran[4:]) == ("done", ["pack", "upload", "tidy"])


def test_a_deploy_that_regroups_the_steps_repeats_none_that_has_succeeded(tmp_path):
    exported, broken = [], {"users"}

    def deploy(*stages):
        app = fusee.App(tmp_path / "shop.db", durability="process")

        @app.task(name="export")
        def export(table: str) -> None:
            assert table not in broken
            exported.append(table)

        app.pipeline("nightly", [[export.step(table) for table in stage] for stage in stages])
        return closing(app)

    with deploy(["items"], ["orders", "users"]) as app:
        run = app.enqueue("nightly").id
        app.drain()
    broken.clear()
    with deploy(["stock"], ["users", "items"], ["orders"]) as app:
        app.job(run).retry()
        app.drain()
        assert (app.job(run).state, exported) == ("done", ["items", "orders", "stock", "users"])


def test_a_run_retries_by_its_own_policy_and_fails_with_its_always(app):
    _, ran = steps_of(app, "dump", "tidy", failing={"tidy"})
    run = app.pipeline(
        "nightly", ["dump", "dump"], always="tidy", retry=fusee.Fixed(0, retries=1)
    ).enqueue()
    app.drain()
    assert (run.state, ran) == ("failed", ["dump", "dump", "tidy", "tidy"])


def test_steps_get_the_arguments_of_their_run_or_their_own(app):
    seen = []

    @app.task(unique=True, key="day", limit=1)
    def export(day: str = "", table: str = "users") -> None:
        seen.append((day, table, fusee.current().queue))

    inner = app.pipeline("inner", [export, export.step(table="orders")])
    run = app.pipeline("outer", [[inner, export]], queue="night").enqueue(day="monday", other=1)
    app.drain()
    assert run.state == "done"
    assert sorted(seen) == [("", "orders", "night"), *[("monday", "users", "night")] * 2]


def test_a_limit_holds_for_whole_runs(app):
    _, ran = steps_of(app, "first", "second")
    app.pipeline("deploy", ["first", "second"], limit=1).enqueue_many([{}] * 3)
    app.drain()
    assert ran == ["first", "second"] * 3


@pytest.mark.parametrize(
    ("steps", "options", "message"),
    [
        ("dump", {}, "needs a list"),
        (["dump", []], {}, "is not a step"),
        (["dump", [["dump"]]], {}, "is not a step"),
        (["dump"], {"grace": 1}, "give it to the steps"),
        (["dump"], {"overlap": "allow"}, "but no time"),
        (["dumb"], {}, "Did you mean"),
        (["nightly"], {}, "among its own steps"),
        (["spin"], {}, "never ends"),
        (["backup"], {"cron": "@daily", "group": "disk"}, "keeps its own place"),
    ],
)
def test_a_pipeline_that_could_not_run_is_refused(local, steps, options, message):
    app = local.load().app
    steps_of(app, "dump")
    app.loop(name="spin")(lambda: None)
    app.command("backup", "true", cron="@daily", group="disk")
    with pytest.raises(fusee.UsageError, match=message):
        app.pipeline("nightly", steps, **options)
        app.drain()


def test_a_cancelled_run_ends_after_its_always_unless_it_is_cancelled_again(project):
    shop = project.load(HELD + '    nightly = app.pipeline("nightly", [slow, later], always=tidy)')
    project.start(workers=2)
    forced = shop.nightly.enqueue()
    project.wait("slow")
    forced.cancel()
    project.wait("tidy")
    assert forced.state != "cancelled"
    forced.cancel()
    assert forced.state == "cancelled"

    project.release("tidy")
    run = shop.nightly.enqueue()
    project.wait("slow", count=2)
    run.cancel()
    until(lambda: run.state == "cancelled")
    assert (len(project.notes("tidy")), project.notes("later")) == (2, [])
    project.release("slow")
    for one in run, forced:
        one.retry()
        until(lambda one=one: one.state == "done")


def waiting_for_always(app, **options):
    """A run whose `always` is in a paused queue, and so no more ends than one that hangs."""
    steps_of(app, "dump")
    app.task(name="tidy", queue="held")(lambda: None)
    app.pause("held")
    run = app.pipeline("nightly", ["dump"], always="tidy", **options).enqueue()
    app.drain()
    return run


def state_after(app, job, minutes):
    app.store.advance_clock(minutes * 60_000_000)
    app.drain()
    return job.state


def test_a_cancel_ends_a_run_whose_always_does_not_end(app):
    run = waiting_for_always(app)
    assert state_after(app, run, 60) == "blocked"
    run.cancel()
    states = [state_after(app, run, minutes) for minutes in (0, 4, 2)]
    assert states == ["blocked", "blocked", "cancelled"]
    app.resume("held")
    run.retry()
    assert state_after(app, run, 0) == "done"


def test_a_timeout_ends_such_a_run_too_although_the_clock_has_stepped_back(app):
    app.store.advance_clock(24 * 3600 * 1_000_000)
    run = waiting_for_always(app, timeout="10m")
    states = [state_after(app, run, minutes) for minutes in (-24 * 60, 11, 6)]
    assert states == ["blocked", "blocked", "failed"] and "had not ended 5m after" in run.error


def test_a_timeout_ends_the_step_and_a_killed_node_repeats_only_that(local):
    shop = local.load(HELD + '    nightly = app.pipeline("nightly", [later, slow], always=tidy)')
    local.release("tidy")
    node = local.start(workers=2)
    run = shop.nightly.using(timeout=1).enqueue()
    until(lambda: run.state == "failed")
    assert "timed out after 1s" in run.error and len(local.notes("tidy")) == 1
    run = shop.nightly.enqueue()
    local.wait("slow", count=2)
    node.kill(everything=True)
    local.release("slow")
    local.drain()
    assert (run.state, len(local.notes("later")), len(local.notes("tidy"))) == ("done", 2, 2)


def test_a_toml_pipeline_needs_no_python_app(tmp_path):
    cli = Shell(tmp_path)

    def command(code):
        return f"command = ['{sys.executable}', '-c', '{code}']"

    toml = f"""
        database = "site.db"

        [commands.dump]
        {command('print("dumped")')}

        [commands.upload]
        {command('open("network"); print("uploaded")')}

        [pipelines.nightly]
        cron = "0 2 1 1 *"
        steps = ["dump", "upload"]
    """
    file = cli.folder / "fusee.toml"
    file.write_text(textwrap.dedent(toml))
    cli("migrate")
    cli("trigger", "nightly")
    cli("run", "--drain")
    assert "ERROR" in cli("status", "nightly")
    (cli.folder / "network").touch()
    cli("retry", 1)
    cli("run", "--drain")
    logs = cli("logs", "nightly")
    assert logs.startswith("dumped") and logs.count("dumped") == 1 and "uploaded" in logs
    assert "step upload: job 3, attempt 2" in logs
    file.write_text(textwrap.dedent(toml).replace('"upload"]', '"uplod"]\nalwas = "dump"'))
    assert "Did you mean 'always'" in cli("check", code=1)
    file.write_text(textwrap.dedent(toml).replace('"upload"]', '"uplod"]'))
    assert "Did you mean 'upload'" in cli("check", code=1)


def test_a_step_whose_task_is_renamed_in_mid_run_is_not_run_again(lite):
    ran = []

    def declare(app, **names):
        dump = app.task(queue="dumps", **names)(lambda: ran.append("dump"))
        return app.pipeline("nightly", [dump, dump])

    run = declare(lite, name="dump").enqueue()
    lite.drain(queues=["default"])
    renamed = fusee.App(lite.store.address)
    declare(renamed, name="export", aliases=["dump"])
    renamed.drain()
    renamed.close()
    assert (run.state, ran) == ("done", ["dump", "dump"])


def test_a_retry_goes_on_past_a_step_that_was_retried_by_itself(app):
    failing = {"dump"}
    _, ran = steps_of(app, "dump", "pack", failing=failing)
    run = app.pipeline("nightly", ["dump", "pack"], timeout="1h").enqueue()
    app.drain()
    failing.clear()
    for job in *run.children, run:
        job.retry()
        app.drain()
    assert (run.state, ran) == ("done", ["dump", "dump", "pack"])


def test_a_run_keeps_its_place_between_steps_from_one_with_a_higher_priority(app):
    _, ran = steps_of(app, "second")

    @app.task
    def first() -> None:
        ran.append("first")
        if len(ran) == 1:
            deploy.using(priority=5).enqueue()

    deploy = app.pipeline("deploy", [first, "second"], limit=1)
    deploy.enqueue()
    app.drain()
    assert ran == ["first", "second"] * 2
