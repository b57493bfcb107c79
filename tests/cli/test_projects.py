"""A project's fusee.toml over time, beside other projects and behind a symlink."""

import os

import pytest
from support.waiting import until

posix = pytest.mark.skipif(os.name != "posix", reason="needs symlinks or sh")


def write(folder, text):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "fusee.toml").write_text(text)
    return folder


def test_a_declared_command_can_lose_its_time_and_then_retire(any_cli):
    cli, table = any_cli, '[commands.tidy]\ncommand = "echo tidy"\ndescription = "Sweeps"\n'
    write(cli.folder, table + 'every = "1h"')
    cli.real("run", "--drain")
    write(cli.folder, table)
    cli.real("run", "--drain")
    cli("trigger", "tidy")
    cli.real("run", "--drain")
    found = cli.schedule("tidy")
    assert (found["origin"], found["description"], found["last_job"]) == ("declared", "Sweeps", 1)
    assert "Sweeps" in (exported := cli("export").out) and "every" not in exported
    assert "is declared" in cli("remove", "tidy", code=2).err

    write(cli.folder, "")
    cli.real("run", "--drain")
    assert (cli.json("status"), cli("export").out) == ([], "")
    assert "is retired" in cli("trigger", "tidy", code=2).err
    cli("add", "tidy", "--manual", "--description", "By hand", "--", "true")
    assert cli.schedule("tidy")["description"] == "By hand"


def test_an_option_that_was_unset_is_no_longer_shown(cli):
    write(cli.folder, '[commands.a]\ncommand = "true"\nevery = "1h"\ntimeout = "2s"\nretry = 3')
    cli("migrate")
    cli("edit", "a", "--unset", "timeout")
    options = cli.schedule("a")["options"]
    assert "timeout" not in options and options["retry"]["retries"] == 3


def test_a_command_that_is_given_a_time_still_counts_its_running_job(any_cli):
    cli = any_cli
    cli("add", "dump", "--manual", *cli.holding())
    cli("trigger", "dump")
    cli.start("--allow-stored-commands")
    until(lambda: cli.state(1) == "running")
    cli("edit", "dump", "--cron", "0 0 1 1 *")
    cli("trigger", "dump")
    cli("stop", "dump")
    until(lambda: cli.state(1) == "cancelled")
    assert len(cli.json("jobs")) == 1


def test_two_files_with_no_database_do_not_run_each_other_s_jobs(cli, monkeypatch):
    monkeypatch.delenv("FUSEE_DB")
    table = '[commands.backup]\ncommand = "true"\ncron = "0 0 1 1 *"\n'
    shop, blog = (write(cli.folder / name, table) / "fusee.toml" for name in ("shop", "blög"))
    (node := cli.spawn("-A", blog, "run")).logged("is ready", timeout=60)
    assert str(blog) in cli("-A", shop, "trigger", "backup", code=2).err
    assert "each other's jobs" in cli.real("-A", shop, "tick", code=2).err
    assert [one["pid"] for one in cli.json("-A", blog, "nodes")] == [node.pid]
    cli("-A", shop, "daemon", "stop")
    cli("-A", shop, "--app-name", "shop", "trigger", "backup")
    node.kill()
    cli.real("-A", shop, "run", "--drain")


@posix
def test_commands_follow_a_deploy_that_switches_a_symlink(cli, monkeypatch):
    text = 'database = "../../store.db"\n[commands.declared]\ncommand = "cat version"\n'
    for release in "12":
        (write(cli.folder / "releases" / release, text) / "version").write_text(release)
    (current := cli.folder / "current").symlink_to("releases/1")
    monkeypatch.chdir(current)
    monkeypatch.setenv("PWD", str(current))
    monkeypatch.setattr(cli.project, "folder", current)
    cli("add", "stored", "--manual", "--", "cat version")
    node = cli.start()
    node._log = node._log.resolve()
    current.unlink()
    current.symlink_to("releases/2")
    monkeypatch.chdir(current)
    (cli.folder / "releases/1/version").unlink()
    node.signal("SIGHUP")
    node.logged("reloading")
    for job, name in enumerate(("declared", "stored"), 1):
        cli("trigger", name)
        until(lambda job=job: cli.state(job) == "done")
        assert cli("logs", job).out.split()[-1] == "2"
    assert (cli.folder / "store.db").exists()


@posix
@pytest.mark.parametrize("in_a_node", [True, False])
def test_what_a_command_leaves_running_can_print_after_the_node_has_gone(cli, in_a_node):
    script = "(until [ -e go ]; do sleep 0.01; done; echo late && echo later && touch over) &"
    shop = cli.project.load(f"leave = app.command('leave', {script!r}, cwd=HERE)")
    job = shop.leave.enqueue()
    try:
        cli.project.drain() if in_a_node else shop.app.drain()
        assert job.state == "done"
    finally:
        (cli.folder / "go").touch()
    until((cli.folder / "over").exists)
