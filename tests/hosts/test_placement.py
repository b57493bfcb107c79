"""`hosts`: where work runs, where it ran, and what is said when its host is away."""

import os
import subprocess
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import manual

import fusee
from fusee.model import limits
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.lanes import Lane, LaneKind, keys_to_serve
from fusee.model.nodes import hosts
from fusee.node.chores import Chores
from fusee.node.settings import Settings
from fusee.store.jobs import pruning
from fusee.testing import Sandbox


def task(app, name, **options):
    return app.task(name=name, **options)(lambda: None)


def test_a_job_runs_only_where_its_hosts_match_whatever_way_it_came_in(site):
    app = site.app
    plain, train = task(app, "plain"), task(app, "train", hosts="GPU", retry=0)
    web, gpu = site.start("web1"), site.start("big.example.com", "gpu")
    job = train.enqueue()
    plain.using(hosts=["web?", "db1"]).enqueue()
    with closing(fusee.App(app.store.address)) as without_code:
        without_code.enqueue("train")
    site("enqueue", "train", "--hosts", "web1")
    insert = """INSERT INTO fusee_job (task, options) VALUES ('plain', '{"hosts": "big.*"}')"""
    app.store.add(lambda db: db.execute(insert))
    assert web.work() == ["plain", "train"]
    assert gpu.work(kinds.ABORTED) == ["plain", "train", "train"]
    job.retry()
    assert (web.work(), gpu.work()) == ([], ["train"])


def test_a_failure_handler_and_a_polls_rows_keep_to_the_same_hosts(one_site):
    app = one_site.app
    train = task(app, "train", hosts="gpu", retry=0)
    train.on_failure(name="tidy")(lambda job: None)
    app.poll(list, name="rows", hosts="gpu", enabled=False)(lambda row: None).enqueue(1)
    other, gpu = one_site.start("web1"), one_site.start("gpu")
    train.enqueue()
    assert other.work() == []
    gpu.end(gpu.claim(), kinds.FAILED)
    gpu.turns.claims = False
    gpu.claim()
    assert other.work() == [] and len(app.jobs(task="tidy", host="gpu")) == 1


def test_every_run_shows_its_host_after_its_node_has_gone(site):
    work = task(site.app, "work", retry=fusee.Fixed("1h"))
    alpha, beta = site.start("alpha"), site.start("beta")
    twice = work.enqueue()
    alpha.work(kinds.FAILED)
    assert site.json("show", twice.id)["host"] == "alpha"  # while it waits for its retry
    twice.retry()
    beta.work()
    once = work.enqueue()
    alpha.work()
    waiting = work.using(hosts="beta").enqueue()
    alpha.stop(), beta.stop()
    assert [one["host"] for one in site.json("show", twice.id)["history"]] == ["alpha", "beta"]
    assert [job["id"] for job in site.json("jobs", "--host", "BETA")] == [waiting.id, twice.id]
    assert site.app.jobs(host="alpha") == [once]
    printed = site("logs", "work", "--host", "beta")
    assert f"job {twice.id}, attempt 2" in printed and "on beta" in printed
    assert "alpha" not in printed
    assert "has no run in the history on gamma" in site("logs", "work", "--host", "gamma")


def test_old_nodes_and_hosts_are_forgotten_but_for_a_schedules_last_run(site):
    site.app.command("yearly", "true", cron="0 0 1 6 *")
    pod, other = site.start("pod-1"), site.start("pod-2")
    job = site.app.schedules["yearly"].trigger()
    assert pod.work() == ["yearly"]
    pod.stop(), other.stop()
    site.advance("100d")
    site.app.store.change(pruning.Pruner(pruning.Retention()).prune)
    assert site.json("show", job.id)["host"] == "pod-1"
    assert site.app.store.read(lambda db: db.column("SELECT name FROM fusee_host")) == ["pod-1"]


def test_work_for_a_lost_host_says_so_and_counts_as_downtime(site):
    app = site.app
    for missed in "skip", "once":
        app.command(missed, "true", cron="30 * * * *", hosts="beta", missed=missed)
    job = task(app, "work").using(hosts="gamma").enqueue()
    alpha, beta = site.start("alpha"), site.start("beta")
    assert site.problems() == [("no host", "gamma")]
    assert "It runs only on gamma, and no live node has such a host" in site("why", job.id)
    job.cancel()
    beta.stop()
    site.advance("3h")
    assert alpha.work() == [] and len(app.jobs()) == 1
    assert site.problems() == [("no host", "beta")]
    assert site.status("reason")["skip"] == "no node is alive on beta"
    assert "where no node has been alive for 3h" in site("why", "skip")
    listed = {host["name"]: (host["state"], host["schedules"]) for host in site.json("hosts")}
    assert listed == {"alpha": ("alive", []), "beta": ("down", ["once", "skip"])}
    assert "waits, since no node is alive on beta" in site("trigger", "once")
    assert site.start("beta").work() == ["once"]
    assert site.problems() == []


def test_a_schedule_that_only_its_own_host_declares_does_not_retire_with_it(one_site):
    site = one_site
    with closing(fusee.App(site.app.store.address)) as own:
        own.store.advance_clock(site.app.store.dialect.skew)
        own.command("backup", "true", every="1h", hosts="beta")
        alpha, beta = site.start("alpha"), site.start("beta", app=own)
        alpha.work()
        beta.stop()
    alpha.work()
    assert site.problems() == [("no host", "beta")]
    site.start("beta")  # Its file no longer has the schedule.
    assert site.status() == {} and site.problems() == []


def test_a_waiting_run_follows_its_schedule_to_other_hosts(site):
    app = site.app
    app.command("declared", "true", every="1h", hosts="beta")
    app.schedules.add("data", task(app, "work").step(), every="1h", hosts="beta")
    alpha = site.start("alpha")
    for name in "declared", "data":
        app.schedules[name].trigger()
    assert alpha.work() == []
    site("edit", "declared", "--any-host")
    site("edit", "data", "--hosts", "al*")
    assert alpha.work() == ["declared", "work"]
    site.advance("1h")
    assert alpha.work() == ["declared", "work"]


def test_only_its_own_hosts_boot_sets_off_a_schedule(one_site):
    one_site.app.command("mount", "true", reboot=True, hosts="beta", missed="skip")
    alpha, beta = one_site.start("alpha"), one_site.start("beta")
    Chores(alpha.member, Settings()).fire_boot_schedules()
    assert (alpha.work(), beta.work()) == ([], [])
    one_site("pause", "--all", "--host", "beta")
    Chores(beta.member, Settings()).fire_boot_schedules()
    one_site.advance("20m")
    assert beta.work() == []
    one_site("resume", "--all")
    assert beta.work() == ["mount"]  # The boot was part of the maintenance.


def test_a_sandbox_plays_every_host(tmp_path):
    app, ran = fusee.App(tmp_path / "real.db"), []
    app.schedule(name="rotate", every="1h", hosts="web*", each_host=True)(lambda: ran.append(1))
    app.schedule(name="dump", every="1h", hosts="db1")(lambda: ran.append(2))
    with Sandbox(app) as box:
        job = task(app, "train", hosts="gpu").enqueue()
        box.run_for("2h")
        assert (job.state, sorted(ran)) == ("done", [1, 1, 2, 2])


@pytest.mark.parametrize(
    "value", ["", [], "web 1", "web[12]", "é", "a" * 65, 7, [None], ["a"] * (limits.HOSTS + 1)]
)
def test_a_bad_name_is_refused_where_it_is_declared(value):
    with pytest.raises(fusee.UsageError, match="hosts has"):
        task(fusee.App(), "work", hosts=value)


def test_a_node_refuses_a_bad_name_and_cleans_its_machines(monkeypatch):
    assert hosts.of_machine("Ada's Mac.local") == "ada-s-mac.local"
    monkeypatch.setenv("FUSEE_HOST", "web*")
    with pytest.raises(fusee.UsageError, match="FUSEE_HOST has 'web\\*'"):
        hosts.this_host()


@settings(derandomize=True, max_examples=100, database=None)
@given(st.lists(st.text("abAB1.*?", min_size=1, max_size=3), min_size=1, max_size=3), st.data())
def test_a_node_finds_every_lane_that_matches_it(patterns, data):
    placement = hosts.parse_hosts(",".join(patterns), "hosts")
    assert hosts.parse_hosts(placement, "hosts") == placement
    name = data.draw(st.sampled_from(placement)).replace("*", "xy").replace("?", "z")
    assert hosts.Host(name).matches(tuple(placement))
    key = Lane(LaneKind.COMMANDS, "default", hosts=tuple(placement)).key
    assert any(key in part for part in keys_to_serve([name], ["default"]))


@pytest.mark.skipif(os.name != "posix", reason="runs sh")
def test_the_manuals_examples_run(tmp_path):
    (tmp_path / "fusee.toml").write_text("".join(manual.examples("hosts.md", "toml")))
    script = "trap 'fusee daemon stop' EXIT\n" + "".join(manual.examples("hosts.md", "sh"))
    env = os.environ | {"PATH": manual.path_with_fusee()}
    done = subprocess.run(
        ["sh", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    for text in "rotate@web1", "no node is alive on db1", "Nothing is running", "maintenance":
        assert text in done.stdout
