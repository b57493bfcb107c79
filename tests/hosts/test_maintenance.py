"""Maintenance mode, and `pause` with no queue."""

import sys

import pytest
from support.waiting import until

import fusee
from fusee.admin.explain import health
from fusee.node.cluster import quiet
from fusee.timing.moments import SECOND


def test_nothing_starts_until_its_end_and_then_missed_applies(site):
    app = site.app
    for missed in "skip", "once", "all":
        app.command(missed, "true", every="10m", missed=missed, overlap="allow")
    work = app.task(name="work")(lambda: None)
    node = site.start("alpha")
    assert "Nothing starts on any host until" in site("pause", "--all", "--for", "35m")
    job = work.enqueue()
    site.advance("34m")
    assert node.work() == [] and site.problems() == []
    assert "has been in maintenance for 34m" in site("why", job.id)
    assert site.status("reason")["once"] == "its host is in maintenance"
    assert "Every host is in maintenance until" in health.check(app.store).notes[0]
    site.advance("70s")
    assert site.problems() == []  # Neither the job nor the schedules are late yet.
    assert node.work() == ["all"] * 3 + ["once", "work"]


def test_one_host_rests_while_the_others_work(site):
    app = site.app
    work = app.task(name="work", limit=1)(lambda: None)
    app.command("backup", "true", every="1h", hosts="beta")
    alpha, beta = site.start("alpha"), site.start("beta")
    app.pause_all(host="Beta")
    work.using(hosts="beta").enqueue(), work.enqueue()
    assert (beta.work(), alpha.work()) == ([], ["work"])  # The first holds no place at the limit.
    beta.stop()
    site.advance("2h")
    assert alpha.work() == [] and site.problems() == []
    assert {host["name"]: host["state"] for host in site.json("hosts")} == {
        "alpha": "alive",
        "beta": "maintenance",
    }
    beta = site.start("beta")
    assert beta.work() == []
    site("pause", "--all")
    assert "cannot end by itself" in site("resume", "--all", "--host", "beta", code=2)
    site("resume", "--all")
    assert beta.work() == ["backup", "work"]


def test_a_schedule_that_only_a_resting_host_has_is_not_saved_up_against_its_missed(one_site):
    site = one_site
    own = fusee.App(site.app.store.address)
    own.command("backup", "true", every="1h", missed="skip")
    own._store = site.app.store
    alpha, beta = site.start("alpha"), site.start("beta", app=own)
    site("pause", "--all", "--host", "beta")
    site.advance("1h")
    assert alpha.work() == []
    site.advance("30m")
    site("resume", "--all")
    assert beta.work() == []
    site.advance("30m")
    assert beta.work() == ["backup"]


def test_the_time_in_maintenance_does_not_count_as_overdue(one_site):
    site = one_site
    site.app.command("sync", "true", cron="0 0 1 6 *", overdue="30m")
    site.start("alpha")
    site.advance("20m")
    site("pause", "--all")
    site.advance("5h")
    assert site.problems() == []
    site("resume", "--all")
    site.advance("9m")
    assert site.problems() == []
    site.advance("2m")
    assert site.problems() == [("overdue", "sync")]


@pytest.mark.parametrize("ending", ["by hand", "by time"])
def test_a_step_back_of_the_clock_does_not_bring_it_back(site, ending):
    work, node = site.app.task(name="work")(lambda: None), site.start("alpha")
    site.app.pause_all(until="10m" if ending == "by time" else None)
    site.advance("11m")
    site.app.resume_all()
    node.work()
    site.app.store.advance_clock(-300 * SECOND)
    work.enqueue()
    assert node.work() == ["work"]


def test_waiting_is_not_over_until_each_node_has_seen_the_pause(site, monkeypatch):
    """Its turn may have begun before the pause, and claim after it."""
    job = site.app.task(name="work")(lambda: None).enqueue()
    node, claims = site.start("alpha"), []
    before_the_pause = node.turns.look()
    site.app.pause_all()
    steps = [
        lambda: claims.extend(node.claim_after(before_the_pause)),
        node.claim,
        lambda: (node.end(claims), node.claim()),
    ]
    monkeypatch.setattr(quiet.time, "sleep", lambda seconds: steps.pop(0)())
    quiet.wait(site.app.store, None)
    assert (steps, job.state) == ([], "done")


def test_waiting_fails_if_the_maintenance_ends_first(one_site, monkeypatch):
    one_site.start("alpha")
    monkeypatch.setattr(quiet.time, "sleep", lambda seconds: one_site.advance("1m"))
    assert "ended before" in one_site("pause", "--all", "--for", "3m", "--wait", code=1)


@pytest.mark.parametrize(
    ("words", "code", "cause"),
    [
        ("pause mail --all", 2, "Both --all and the queue mail"),
        ("pause --for 5m", 2, "--for is for maintenance"),
        ("pause mail --host alpha", 2, "--host is for maintenance"),
        ("pause --all --for 0s", 2, "would be over at once"),
        ("pause --all --for soon", 2, "--for is 'soon'"),
        ("pause --all --host alpah", 1, "Did you mean 'alpha'?"),
        ("resume --all", 0, "No host is in maintenance"),
    ],
)
def test_a_mistake_pauses_nothing(one_site, words, code, cause):
    job = one_site.app.task(name="work")(lambda: None).enqueue()
    node = one_site.start("alpha")
    assert cause in one_site(*words.split(), code=code)
    assert [claim.id for claim in node.claim()] == [job.id]


def test_pause_with_no_queue_says_which_queues_go_on(one_site):
    one_site("add", "mirror", "--every", "1h", "--queue", "ops", "--", "true")
    said = one_site("pause")
    assert "Paused the queue default" in said and "These queues go on: ops." in said
    assert "pause --all` pauses everything" in said
    assert "it pauses only the queue `default`" in one_site("pause", "--help")
    assert "still paused: default" in one_site("resume", "--all")


@pytest.mark.databases("sqlite")
def test_a_real_node_finishes_its_job_and_a_job_may_pause_its_own_host(project):
    shop = project.load(
        """
        @app.task
        def slow():
            note("start")
            hold("go")

        @app.task
        def deploy():
            app.pause_all(wait=True)
            note("quiet")
        """
    )
    node = project.start(workers=2)
    running = shop.slow.enqueue()
    project.wait("start")
    deploy = shop.deploy.enqueue()
    node.logged("in maintenance")
    waiting = shop.slow.enqueue()
    command = [sys.executable, "-m", "fusee", "--db", project.database, "pause", "--all", "--wait"]
    (waiter := project.spawn(command)).logged("Waiting for 2 jobs", timeout=60)
    assert not project.notes("quiet")
    project.release("go")
    assert waiter.wait() == 0
    assert (running.state, deploy.state, waiting.state) == ("done", "done", "ready")
    project.app.resume_all()
    until(lambda: waiting.state == "done")


def test_one_host_s_maintenance_does_not_hide_a_task_that_no_host_knows(one_site):
    site = one_site
    one, _ = site.start("web1"), site.start("web2")
    site("pause", "--all", "--host", "web2")
    site.app.command("report", "true", hosts="web*")
    job = site.app.enqueue("report")
    one.work()
    assert "in maintenance" not in site("why", job.id)
    assert site.problems() == [("unknown task", "report")]
