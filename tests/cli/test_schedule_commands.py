"""add, edit, remove, the switches, status, next and tick."""

import os
from datetime import UTC, datetime, timedelta

import pytest
from support.waiting import until


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-- true", "has no time"),
        ("--every 1m", "no command"),
        ("--every 1m --manual -- true", "Both --every and --manual"),
        ("--every often -- true", "not a duration"),
        ("--cron 61 -- true", "61"),
        ("--every 1m --timezone Berlin -- true", "Europe/Berlin"),
        ("--every 1m --overlap skp -- true", "Did you mean 'skip'?"),
        ("--manual --between 8:00-9:00 -- true", "no time"),
        ("--manual --off -- true", "cannot be switched off"),
        ("--every 1m --env NO_SUCH_VARIABLE -- true", "NAME=VALUE"),
        ("--every 1m ls -l", "needs --"),
        ("--every 1m php job.php --queue mail", "after --"),
        ("stray --every 1m -- true", "after --"),
    ],
)
def test_a_bad_add_stores_nothing(cli, words, message):
    assert message in cli("add", "x", *words.split(), code=2).err
    assert not list(cli.folder.glob("store.db*"))


def test_replacing_a_command_that_is_off_says_that_it_stays_off(cli):
    cli("add", "x", "--every", "1h", "--off", "--", "true")
    assert "`fusee on x`" in cli("add", "x", "--every", "2h", "--replace", "--", "true").out
    assert cli.schedule("x")["status"] == "OFF"


def test_add_keeps_every_option_and_shows_no_secret(cli):
    words = (
        "add x --every 15m --between 8:00-12:00 --between 13:00-17:00 --days mon-fri "
        "--timezone asia/tokyo --overlap wait --timeout 90s --retry 3 --retry-policy fixed "
        "--retry-delay 1m --env KEY=hush --ping https://example.com/hush --halt-exit 9 --off "
        "-- php job.php --db mine"
    )
    assert "No node is alive" in cli(*words.split()).err
    found = cli.schedule("x")
    options = found["options"]
    assert (found["status"], found["next_run"]) == ("OFF", None)
    assert found["command"] == ["php", "job.php", "--db", "mine"]
    assert all(part in found["rule"] for part in ("15 minutes", "13:00", "Asia/Tokyo"))
    assert (options["overlap"], options["timeout"], options["halt_exit"]) == ("wait", 90, 9)
    assert [options["retry"][key] for key in ("policy", "retries", "delay")] == ["fixed", 3, 60]
    assert "hush" not in str(found) + cli("status", "x").out


def test_add_never_overwrites_silently(cli):
    cli("add", "x", "--every", "1h", "--", "echo one")
    assert "already stored" in cli("add", "x", "--every", "1h", "--", "echo one").out
    assert "--replace" in cli("add", "x", "--every", "1h", "--", "echo two", code=2).err
    assert cli.schedule("x")["command"] == "echo one"
    cli("add", "x", "--every", "1h", "--replace", "--", "echo two")
    assert cli.schedule("x")["command"] == "echo two"


def test_add_warns_of_a_command_that_cannot_work(cli):
    assert "no program" in cli("add", "a", "--manual", "--", "no-such-program", "x").err
    assert "no folder" in cli("add", "b", "--manual", "--cwd", "gone", "--", "true").err
    assert "plain argument" in cli("add", "c", "--manual", *cli.python("1"), ">", "log").err


def test_a_command_runs_in_the_folder_and_with_the_path_where_it_was_added(cli, monkeypatch):
    (folder := cli.folder / "sub").mkdir()
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir(folder)
        elsewhere.setenv("PATH", "special")
        code = "import os; print(os.getcwd(), os.environ['PATH'], os.environ['A'], input())"
        cli("add", "x", "--manual", "--env", "A=b=c", *cli.python(code))
    cli("enqueue", "x", "[7]")
    cli.real("run", "--drain")
    out = cli("logs", "x").out
    assert out.startswith(f"{folder} special")
    assert out.rstrip().endswith(" b=c [7]")


def test_edit_changes_only_what_it_is_given(cli):
    cli("add", "x", "--every", "1h", "--timeout", "1m", "--env", "A=1", "--env", "B=2", "--", "old")
    cli("edit", "x", "--cron", "0 9 * * *", "--timezone", "Asia/Tokyo", "--env", "C=3")
    cli("edit", "x", "--unset", "timeout", "--unset-env", "A", "--", "new", "one")
    found = cli.schedule("x")
    assert (found["command"], found["options"]["env"]) == (["new", "one"], ["B", "C", "PATH"])
    assert found["options"].keys().isdisjoint({"timeout", "every"})
    assert found["next_run"][11:16] == "00:00"
    cli("edit", "x", "--next-run", "2090-03-01 09:30")
    assert datetime.fromisoformat(cli.schedule("x")["next_run"]) == datetime(
        2090, 3, 1, 0, 30, tzinfo=UTC
    )
    cli("edit", "x", "--manual")
    assert cli.schedule("x")["next_run"] is None
    cli("edit", "x", "--every", "2h")
    assert "2 hours" in cli.schedule("x")["rule"]
    for words, message in [
        ([], "Nothing to change"),
        (["--unset", "timeuot"], "Did you mean 'timeout'?"),
        (["--unset", "timeout", "--timeout", "1s"], "both set and unset"),
        (["--next-run", "soon"], "a duration from now"),
    ]:
        assert message in cli("edit", "x", *words, code=2).err
    cli("remove", "x")
    assert cli.json("status") == []


@pytest.mark.parametrize(
    "command", ["on", "off", "stop", "trigger", "remove", "status", "why", "logs"]
)
def test_a_mistyped_name_gets_a_suggestion(cli, command):
    cli("add", "report", "--every", "1h", "--", "true")
    assert "Did you mean 'report'?" in cli(command, "reprot", code=1).err


def test_several_schedules_are_switched_together_or_not_at_all(cli):
    for name in "ab":
        cli("add", name, "--every", "1h", "--", "true")
    cli("off", "a", "zzz", code=1)
    assert cli.schedule("a")["status"] == "ON"
    cli("off", "a", "b")
    assert [one["status"] for one in cli.json("status")] == ["OFF", "OFF"]


def test_the_switches_act_on_a_running_node(any_cli):
    cli = any_cli
    cli("add", "x", "--cron", "0 0 29 2 *", *cli.holding())
    cli.start("--allow-stored-commands")
    job = cli.json("trigger", "x")["job"]
    assert cli.json("trigger", "x") == {"job": job, "created": False}
    until(lambda: cli.schedule("x")["status"] == "RUNNING")
    assert f"Job {job} (x) has been running" in cli("why", "x").out
    assert [(node["alive"], node["running"]) for node in cli.json("nodes")] == [(True, 1)]
    ran = cli("off", "x")
    assert (f"Job {job} is still running" in ran.out, ran.err) == (True, "")
    cli("stop", "x")
    until(lambda: cli.state(job) == "cancelled")
    assert cli.schedule("x")["status"] == "STOP"
    cli("on", "x")
    cli.project.release("go")
    cli("edit", "x", "--next-run", "now")
    until(lambda: cli.schedule("x")["last_success"])
    assert cli("logs", "x").out.split() == ["holding", "free"]


def test_status_shows_the_last_run_of_a_command_with_no_schedule(any_cli):
    cli = any_cli
    cli("add", "bad", "--manual", "--retry", 0, *cli.python("exit('no luck')"))
    cli("add", "idle", "--manual", "--", "true")
    cli("add", "long", "--manual", *cli.holding())
    jobs = [cli.json("trigger", name)["job"] for name in ("bad", "long", "long")]
    assert jobs[1] == jobs[2]
    cli.start("--allow-stored-commands")
    until(lambda: [one["status"] for one in cli.json("status")] == ["ERROR", "ON", "RUNNING"])
    assert "no luck" in cli.schedule("bad")["reason"]
    assert "no schedule to switch" in cli("off", "long", code=2).err


def test_what_an_app_declares_is_switched_before_any_node_has_loaded_it(cli):
    cli.project.write("""
        @app.schedule(every="1s")
        def often(): ...
        app.command("by-hand", [sys.executable, "-c", "print('ran')"])
    """)
    app = ("-A", cli.project.file)
    cli("migrate")
    cli.real(*app, "off", "often")
    cli.real(*app, "trigger", "by-hand")
    assert "already declares" in cli.real(*app, "add", "often", "--manual", "--", "x", code=2).err
    cli.real(*app, "run", "--drain")
    assert cli.schedule("often")["status"] == "OFF"
    assert cli("logs", "by-hand").out.strip() == "ran"
    assert "declared in code" in cli("remove", "often", code=2).err


def test_status_shows_a_commands_heartbeat(cli):
    cli(
        "add",
        "x",
        "--every",
        "1h",
        "--description",
        "Pages",
        "--",
        "fusee heartbeat page 3 --progress 3/10",
    )
    cli("trigger", "x")
    cli.real("run", "--drain")
    found = cli.schedule("x")
    assert (found["note"], found["progress"]) == ("page 3", {"done": 3, "total": 10})
    assert all(part in cli("status").out for part in ("Pages", "Every hour", "3/10: page 3"))


def test_tick_fires_schedules_and_prints_nothing_for_cron_to_mail(cli):
    soon = (datetime.now(UTC) - timedelta(seconds=1)).isoformat()
    cli("add", "x", "--cron", "0 0 29 2 *", "--", "echo ticked")
    cli("edit", "x", "--next-run", soon)
    assert cli.real("tick", "--for", "2s")[1:] == ("", "")
    assert cli("logs", "x").out.strip() == "ticked"


@pytest.mark.skipif(os.name != "posix", reason="a crontab's lines run in sh")
def test_run_takes_a_crontab(cli):
    (cli.folder / "tab").write_text("@reboot echo booted\n")
    cli.start("--crontab", "tab")
    [job] = until(lambda: cli.json("jobs", "--state", "done"))
    assert cli("logs", job["id"]).out == "booted\n"


@pytest.mark.skipif(os.name != "posix", reason="a crontab's lines run in sh")
def test_identical_lines_in_two_crontabs_are_numbered_as_in_one(cli):
    for file in "ab":
        (cli.folder / file).write_text("0 0 29 2 * echo leap\n")
    cli.real("run", "--drain", "--crontab", "a", "--crontab", "b", "--crontab", "./a")
    first, second = sorted(schedule["name"] for schedule in cli.json("status"))
    assert second == f"{first}-2"


@pytest.mark.skipif(os.name != "posix", reason="only POSIX reads a #! line")
def test_a_script_with_no_interpreter_line_is_told_to_add_one(cli):
    (script := cli.folder / "plain").write_text("echo hello\n")
    script.chmod(0o755)
    cli("add", "plain", "--cron", "0 0 29 2 *", "--", "./plain", "now")
    cli("trigger", "plain")
    cli.real("run", "--drain")
    [job] = cli.json("jobs", "--state", "failed")
    assert "./plain" in job["error"] and "#!/bin/sh" in job["error"]


def test_next_gives_offsets_and_words(cli):
    words = (
        "next",
        "0 9 * * mon-fri",
        "--timezone",
        "America/Chicago",
        "--after",
        "2027-03-12",
        "-n",
        2,
    )
    assert cli.json(*words) == ["2027-03-12T09:00:00-06:00", "2027-03-15T09:00:00-05:00"]
    assert cli(*words).out.startswith("At 09:00 on Monday through Friday (America/Chicago)\n2027")
    window = ("--between", "8:00-9:00", "--timezone", "UTC", "--after", "2027-03-12 08:40", "-n", 2)
    for rule in (["30m"], ["every 30m"], ["--every", "30m"], ["*/30", "*", "*", "*", "*"]):
        assert cli.json("next", *rule, *window) == [
            "2027-03-12T09:00:00+00:00",
            "2027-03-13T08:00:00+00:00",
        ]
    assert "never" in cli("next", "0 0 30 2 *", code=2).err
    assert "no schedule's name" in cli("next", "report", code=2).err
    cli("add", "report", "--cron", "0 7 * * *", "--timezone", "UTC", "--", "true")
    assert cli.json("next", "report", "--after", "2030-01-01", "-n", 1) == [
        "2030-01-01T07:00:00+00:00"
    ]
