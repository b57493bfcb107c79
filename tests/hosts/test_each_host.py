"""`each_host`: one run on each matching host, each with its own status and history."""

import sys
import tomllib
from contextlib import closing

import pytest

import fusee
from fusee.admin.operations import host_changes
from fusee.model.jobs import outcome as kinds

ADD = ("add", "rotate", "--every", "1h", "--each-host")


def test_each_host_has_its_own_run_status_and_overlap(site):
    site.app.command("rotate", "true", every="1h", hosts="web*", each_host=True, group="disk")
    one, two, other = site.start("web1"), site.start("web2"), site.start("db1")
    site.advance("1h")
    slow = one.claim()
    assert (two.work(kinds.FAILED), other.work()) == (["rotate@web2"], [])
    assert site.status() == {"rotate": "ON", "rotate@web1": "RUNNING", "rotate@web2": "ERROR"}
    site.advance("1h")
    assert (one.claim(), two.work()) == ([], ["rotate@web2"])
    one.end(slow)
    one.work()
    assert len(site.app.jobs(task="rotate@web1")) == 1
    assert {job.task for job in site.app.jobs(task="rotate")} == {"rotate@web1", "rotate@web2"}
    assert "on web2" in site("logs", "rotate", "--host", "web2")
    assert "give --host" in site("logs", "rotate", code=2)
    assert "a copy of its own: rotate@web1, rotate@web2" in site("why", "rotate")

    two.stop()
    one.work()
    assert site.problems() == [("no host", "web2")]
    site("hosts", "retire", "web2")
    assert site.problems() == [] and list(site.status()) == ["rotate", "rotate@web1"]


@pytest.mark.parametrize("has_own_copy", [False, True])
def test_a_run_that_is_under_way_follows_its_host_s_new_name(site, has_own_copy):
    site.app.command("dump", "true")
    site.app.pipeline("nightly", ["dump"], every="1h", each_host=True)
    old = site.start("old")
    site.advance("1h")
    old.end(old.claim(), kinds.GO_ON)
    old.end(old.claim())
    site.app.pause()
    old.claim()
    old.stop()
    [run] = site.app.jobs(task="nightly@old")
    if has_own_copy:
        site.start("new").stop()
    site("hosts", "rename", "old", "new")
    site.app.resume()
    assert site.start("new").work(kinds.GO_ON) == ["nightly@new"], site("why", run.id)
    assert run.state == "done"


def _failed_run(site, host):
    site.app.command("rotate", "true", every="1h", each_host=True, retry=0)
    node = site.start(host)
    site.advance("1h")
    node.work(kinds.FAILED)
    node.stop()
    [run] = site.app.jobs(task=f"rotate@{host}")
    return run


@pytest.mark.parametrize("case", ["history has moved", "history is moving", "has own copy"])
def test_a_retried_run_follows_its_host_s_new_name(site, monkeypatch, case):
    run = _failed_run(site, "old")
    if case == "has own copy":
        site.start("new").stop()
    if case == "history is moving":
        monkeypatch.setattr(host_changes, "move_history", lambda database, names: None)
    site("hosts", "rename", "old", "new")
    run.retry()
    assert site.start("new").work() == ["rotate@new"], site("why", run.id)
    assert site.status("last_job")["rotate@new"] == run.id


def test_a_run_of_a_copy_that_is_gone_is_not_retried(site):
    run = _failed_run(site, "old")
    site("hosts", "retire", "old")
    assert "rotate@old, which no longer exists" in site("retry", run.id, code=1)
    site("retry", "--state", "failed")
    assert run.state == "failed"


def test_what_is_done_to_the_schedule_is_done_on_each_host(site):
    one, two = site.start("web1"), site.start("web2")
    site(*ADD, "--off", "--", "true")
    assert set(site.status().values()) == {"OFF"}
    site("on", "rotate")
    site("off", "rotate@web2")
    site("edit", "rotate", "--every", "30m", "--timeout", "7s")
    late = site.start("web3")
    site.advance("30m")
    assert (one.work(), two.work(), late.work()) == (["rotate@web1"], [], ["rotate@web3"])
    assert one.member.catalog.known["rotate@web1"].options["timeout"] == 7

    jobs = site.json("trigger", "rotate")["jobs"]
    assert [claim.id for claim in two.claim()] == [jobs[1]]
    site("stop", "rotate")
    assert [site.app.job(job).state for job in jobs] == ["cancelled", "running", "cancelled"]
    two.claim()
    assert list(two.turns.knowledge.stops) == [jobs[1]]

    for words in ("edit", "rotate@web1", "--every", "1m"), ("remove", "rotate@web1"):
        assert "is one host's copy of 'rotate'" in site(*words, code=2)
    assert list(tomllib.loads(site("export"))["commands"]) == ["rotate"]
    site("remove", "rotate")
    assert site.status() == {}


def test_an_edit_of_a_declared_one_reaches_each_host_and_a_switch_outlasts_a_deploy(one_site):
    site = one_site
    site.app.command("rotate", "true", every="1h", hosts="big", each_host=True)
    one, two = site.start("web1", "big"), site.start("web2", "big")
    site("edit", "rotate", "--every", "10m", "--timeout", "7s")
    site("off", "rotate@web2")
    assert "cannot be edited here" in site("edit", "rotate", "--unset", "each-host", code=2)
    two.stop()
    site.start("web2").stop()  # It has lost its label.
    assert list(site.status()) == ["rotate", "rotate@web1"]
    two = site.start("web2", "big")
    site.advance("10m")
    [claim] = one.claim()
    assert (claim.options, two.work()) == ('{"timeout":7.0}', [])

    one.end([claim])
    one.work()
    one.stop(), two.stop()
    with closing(fusee.App(site.app.store.address)) as without_it:
        site.start("web1", "big", app=without_it).stop()
    assert site.status() == {}
    site.start("web1", "big")
    assert site.status() == {"rotate": "ON", "rotate@web1": "ON", "rotate@web2": "OFF"}


def test_a_host_that_a_deploy_has_not_reached_runs_its_copy_too(one_site):
    site = one_site
    with closing(fusee.App(site.app.store.address)) as before:
        before.command("rotate", "true", every="1h")
        behind = site.start("web1", app=before)
        site.app.command("rotate", "true", every="1h", each_host=True)
        ahead = site.start("web2")
        site("trigger", "rotate")
        assert (behind.work(), ahead.work()) == (["rotate@web1"], ["rotate@web2"])


def test_it_can_be_added_to_a_stored_command_and_taken_away(one_site):
    site, nodes = one_site, [one_site.start("web1"), one_site.start("web2")]
    site("add", "rotate", "--every", "1h", "--", "true")
    site("edit", "rotate", "--each-host")
    site.advance("1h")
    assert [node.work() for node in nodes] == [["rotate@web1"], ["rotate@web2"]]
    site("edit", "rotate", "--unset", "each-host")
    site.advance("1h")
    assert [node.work() for node in nodes] == [["rotate"], []]


def test_one_that_matches_no_host_says_so(one_site):
    one_site.start("db1")
    one_site.start("web-long-gone").stop()
    one_site(*ADD, "--hosts", "web*", "--", "true")
    assert one_site.problems() == [("no host", "web*")]
    assert "none has a node" in one_site("trigger", "rotate", code=2)


def test_what_cannot_run_on_each_host_is_refused(one_site):
    app = one_site.app
    work = app.task(name="work")(lambda: None)
    for refused, cause in (
        (lambda: app.command("manual", "true", each_host=True), "has each_host but no time"),
        (lambda: app.command("a" * 150, "true", every="1h", each_host=True), "the limit is 135"),
        (lambda: app.command("rows", "true", poll="true", each_host=True), "A poll has no"),
        (lambda: app.poll(list, each_host=True, name="rows")(print), "A poll has no"),
        (lambda: app.schedules.add("s", work.step(), every="1h", each_host=True), "is data has no"),
    ):
        with pytest.raises(fusee.UsageError, match=cause):
            refused()


@pytest.mark.databases("sqlite")
def test_real_nodes_run_functions_and_commands_on_each_host_and_tell_them_its_name(project):
    (project.folder / "env").write_text("")
    project.load(
        """
        @app.schedule(cron="0 0 1 1 *", hosts="blue", each_host=True)
        def greet():
            note("greet", os.environ["FUSEE_HOST"], fusee.current().schedule.name)

        show = [sys.executable, "-c", "import os; print(os.environ['FUSEE_HOST'])"]
        app.command("show", show, hosts="two", inherit_env=os.name == "nt")
        """,
        env_file="env",
    )
    project.start(env={"FUSEE_HOST": "One"}, labels="blue")
    (project.folder / "env").write_text("FUSEE_HOST=two\n")
    fusee_run = [sys.executable, "-m", "fusee", "-A", project.file.name, "run", "--label", "blue"]
    project.spawn(fusee_run).logged("is ready", timeout=60)
    project.app.schedules["greet"].trigger()
    greetings = sorted(note.words[1:] for note in project.wait("greet", count=2))
    assert greetings == [["one", "greet@one"], ["two", "greet@two"]]
    job = project.app.enqueue("show")
    job.result("20s")
    assert (job.host, job.history[0].output.strip()) == ("two", b"two")


def test_a_run_that_is_under_way_ends_after_each_host_is_taken_away(site):
    site.app.command("dump", "true")
    site.app.pipeline("nightly", ["dump"], every="1h", each_host=True)
    old = site.start("web1")
    site.advance("1h")
    old.end(old.claim(), kinds.GO_ON)
    old.end(old.claim())
    site.app.pause()
    old.claim()
    old.stop()
    [run] = site.app.jobs(task="nightly@web1")
    with closing(fusee.App(site.app.store.address)) as later:
        later.command("dump", "true")
        later.pipeline("nightly", ["dump"], every="1h")
        new = site.start("web1", app=later)
        site.app.resume()
        assert "No live node knows" not in site("why", run.id)
        assert new.work(kinds.GO_ON) == ["nightly@web1"]
        assert run.state == "done"
        new.stop()
        site.start("web1", app=later)
        assert "nightly@web1" not in site.status()
