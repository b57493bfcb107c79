"""On a server's database, a command belongs to the host that stored it."""

import json

import pytest
from support.format_1 import run_sql

from fusee.store import catalog
from fusee.store.schedules.stored_commands import IMPORTED

SHARED_LINE = "0 * * * * echo both\n"
ALPHA, BETA = f"{SHARED_LINE}15 * * * * echo alpha\n", f"{SHARED_LINE}45 * * * * echo beta\n"


def imported(site, host, text, *words):
    """The names that the lines are stored under."""
    return [row["name"] for row in site.json("import", "-", *words, on=host, stdin=text)]


def actions(site, host, text, *words):
    return [row["action"] for row in site.json("import", "-", *words, on=host, stdin=text)]


def triggered(site, node):
    for name in site.status():
        site("trigger", name)
    return node.work()


def test_each_host_runs_and_prunes_only_its_own_lines(server_site):
    site = server_site
    alpha, beta = site.start("alpha"), site.start("beta")
    both, of_alpha = imported(site, "alpha", ALPHA, "--on")
    assert imported(site, "beta", BETA, "--on", "--prune")[0] == f"{both}@beta"
    of_beta = imported(site, "beta", BETA)
    assert actions(site, "alpha", ALPHA) + actions(site, "beta", BETA) == ["unchanged"] * 4
    site.advance("1h")
    assert [claim.task for claim in alpha.claim()] == [both]
    assert beta.work() == [f"{both}@beta"]  # The same line on alpha does not hold it up.
    assert triggered(site, beta) == sorted(of_beta)

    said = site("import", "-", "--prune", on="beta", stdin="45 * * * * echo beta\n")
    assert f"- {both}@beta" in said and of_alpha not in said
    assert set(site.status()) == {both, of_alpha, of_beta[1]}

    site("import", "-", stdin=site("export"))
    assert actions(site, "alpha", ALPHA) == ["unchanged"] * 2
    assert site.status("hosts") == {both: ["alpha"], of_alpha: ["alpha"], of_beta[1]: ["beta"]}


@pytest.mark.databases("postgres")
def test_flags_and_files_say_otherwise(server_site):
    site = server_site
    [name] = imported(site, "desk", SHARED_LINE, "--hosts", "alpha")
    assert actions(site, "alpha", SHARED_LINE) == ["unchanged"]
    said = site("import", "-", "--any-host", on="beta", stdin=SHARED_LINE, code=2)
    assert "belongs to the host alpha" in said
    assert actions(site, "alpha", SHARED_LINE, "--any-host") == ["changed"]
    assert actions(site, "beta", SHARED_LINE) == ["unchanged"]
    assert site.status("hosts") == {name: None}

    toml = """
        commands.own = {command = "true", every = "1h"}
        commands.placed = {command = "true", every = "1h", hosts = "db*"}
        commands.each = {command = "true", every = "1h", each_host = true}
    """
    assert imported(site, "alpha", toml) == ["own", "placed", "each"]
    assert imported(site, "beta", toml) == ["own@beta", "placed", "each"]
    assert site.status("hosts") == {
        name: None,
        "own": ["alpha"],
        "own@beta": ["beta"],
        "placed": ["db*"],
        "each": None,
    }
    assert "Both --hosts and" in site("import", "-", "--hosts=a", "--any-host", stdin=toml, code=2)


@pytest.mark.databases("postgres")
def test_add_stores_for_its_own_host(server_site):
    site, words = server_site, ("add", "dump", "--every", "1h")
    assert "It runs only on alpha." in site(*words, "--", "true", on="alpha")
    assert "already stored like this" in site(*words, "--", "true", on="alpha")
    assert "dump@beta" in site(*words, "--replace", "--", "false", on="beta", code=2)
    site(*words, "--replace", "--any-host", "--", "true", on="beta")
    site(*words, "--replace", "--", "false", on="gamma")
    site("add", "mine", "--manual", "--", "true", on="beta")
    assert site.status("hosts") == {"dump": None, "mine": ["beta"]}


def test_on_sqlite_a_command_outlasts_a_new_name_for_the_machine(one_site):
    both, _ = imported(one_site, "laptop", ALPHA)
    one_site("add", "dump", "--manual", "--", "true", on="laptop")
    imported(one_site, "laptop-2", SHARED_LINE, "--prune")
    assert one_site.status("hosts") == {both: None, "dump": None}


@pytest.mark.databases("postgres")
def test_what_0_1_stored_runs_where_it_did_until_a_person_says_otherwise(server_site):
    site, store = server_site, server_site.app.store
    names = imported(site, "alpha", ALPHA + "45 * * * * echo beta\n", "--any-host", "--on")
    for task in store.read(lambda db: catalog.stored(db, store.app)):
        source, *_, digest = task.options[IMPORTED]
        spec = json.dumps(task._replace(options=task.options | {IMPORTED: [source, digest]}))
        run_sql(store.address, "UPDATE fusee_task SET spec = ? WHERE name = ?", spec, task.name)
    said = site("import", "-", "--prune", on="beta", stdin=BETA)
    assert "2 unchanged" in said and "These go on running on any host" in said
    assert f"another host (`fusee remove` removes one):\n- {names[1]}" in said
    assert triggered(site, site.start("gamma")) == sorted(names)
    imported(site, "alpha", ALPHA, "--hosts", "alpha")
    imported(site, "beta", BETA, "--hosts", "beta")
    assert sorted(site.status("hosts").values()) == [["alpha"], ["alpha"], ["beta"], ["beta"]]


def test_a_renamed_host_keeps_all_its_work(site):
    app = site.app
    app.command("declared", "true", every="1h", hosts="web1")
    app.command("rotate", "true", every="1h", each_host=True)
    app.command("of_webs", "true", every="1h", hosts="web*")
    old = site.start("web1")
    [line] = imported(site, "web1", SHARED_LINE, "--hosts", "web1", "--on")
    site("off", "rotate@web1")
    rotated = app.schedules["rotate"].trigger()
    old.work()
    site("trigger", line)
    assert "is alive, and answers to web1" in site("hosts", "rename", "web1", "shop1", code=2)
    site("pause", "--all", "--host", "web1")
    old.stop()
    assert "Did you mean 'web1'?" in site("hosts", "rename", "wbe1", "shop1", code=1)
    site("hosts", "rename", "web1", "temp")
    site("hosts", "rename", "temp", "shop1")
    new = site.start("shop1")
    assert new.work() == []
    site("resume", "--all", "--host", "shop1")
    assert new.work() == [line]
    site.advance("1h")
    assert new.work() == ["declared", line]
    assert site.status()["rotate@shop1"] == "OFF" and "rotate@web1" not in site.status()
    assert app.jobs(task="rotate@shop1") == [rotated] and rotated.host == "web1"
    assert actions(site, "shop1", SHARED_LINE, "--hosts", "shop1") == ["unchanged"]
    [host] = site.json("hosts")
    assert (host["name"], host["former_names"]) == ("shop1", ["temp", "web1"])

    again = site.start("web1")  # A new machine takes the name back.
    site.advance("1h")
    assert (new.work(), again.work()) == ([line], ["declared", "of_webs", "rotate@web1"])


def test_a_retired_host_leaves_nothing_waiting(site):
    work = site.app.task(name="work")(lambda: None)
    alpha, beta = site.start("alpha"), site.start("beta")
    [own] = imported(site, "beta", SHARED_LINE, "--hosts", "beta", "--on")
    site("add", "either", "--every", "1h", "--hosts", "alpha,beta", "--", "true")
    jobs = [work.using(hosts="beta", delay=delay).enqueue() for delay in (0, 60)]
    beta.stop()
    assert site.problems() == [("no host", "beta")]
    assert "2 jobs" in site("hosts", "retire", "beta")
    assert {job.state for job in jobs} == {"cancelled"} and site.problems() == []
    assert site.status() == {own: "OFF", "either": "ON"}
    assert [host["name"] for host in site.json("hosts")] == ["alpha"]
    site("hosts", "retire", "beta", "--remove")
    site.advance("1h")
    assert (list(site.status()), alpha.work()) == (["either"], ["either"])
