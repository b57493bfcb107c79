"""What all commands share: the target, errors, exit codes and safe output."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from dataclasses import fields

import pytest
from support.waiting import until

import fusee
from fusee.cli.main import COMMANDS
from fusee.node.settings import Hosting, Settings

posix = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX terminal or signal")
NASTY = "a\x1b[2Jb\x9b[31m[bold]c\u202e"


def test_the_help_lists_every_command_and_each_has_its_own(cli):
    listed = cli("--help").out
    for name in COMMANDS:
        assert f"\n  {name} " in listed
        if name != "lock":  # it takes over the standard streams
            assert f"fusee {name}" in cli("help", name).out
    assert cli.real("--version").out.strip() == f"fusee {fusee.__version__}"


def test_run_has_a_flag_for_every_setting(cli):
    text = cli("run", "--help").out
    names = {field.name for field in (*fields(Settings), *fields(Hosting))}
    flags = [f"--{name.replace('_', '-')}" for name in names - {"duration", "companions", "labels"}]
    flags.append("--label")
    assert [flag for flag in flags if flag not in text] == []


@pytest.mark.parametrize(
    "words",
    [
        "status",
        "jobs",
        "queues",
        "nodes",
        "pause",
        "show 1",
        "why x",
        "logs 1",
        "enqueue x",
        "on x",
    ],
)
def test_a_missing_database_is_an_error_and_is_not_created(cli, words):
    assert "There is no database at" in cli(*words.split(), code=1).err
    assert not list(cli.folder.glob("store.db*"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("staus", "Did you mean 'status'?"),
        ("-A missing.py status", "no such file"),
        ("-A shop.db status", "use --db"),
        ("--db redis://localhost status", "no database that Fusee knows"),
        ("run --workers 0", "1 to 500"),
        ("run --web 99999", "99999"),
        ("run --system", "--crontab FILE"),
        ("tick --for soon", "not a duration"),
        ("heartbeat --progress 3/x", "DONE/TOTAL"),
        ("status --watch --json", "--watch"),
    ],
)
def test_wrong_usage_exits_2_and_says_what_to_do(cli, words, message):
    assert message in cli(*words.split(), code=2).err


def test_json_may_stand_before_the_command(cli):
    cli("add", "greet", "--manual", "--", "true")
    assert [row["name"] for row in json.loads(cli("--json", "status").out)] == ["greet"]
    assert json.loads(cli("--json", "enqueue", "--", "greet").out)["task"] == "greet"


def test_the_database_may_be_named_after_lock(cli):
    cli("--db", "shared.db", "migrate")
    token = cli.python("import os; print(os.environ['FUSEE_LOCK_TOKEN'])")
    before = cli.real("--db", "shared.db", "lock", "--cluster", "import", *token)
    after = cli.real("lock", "--cluster", "--db", "shared.db", "import", *token)
    assert int(after.out) > int(before.out)
    assert "Add --cluster" in cli.real("lock", "--db", "shared.db", "import", *token, code=2).err


def test_a_file_that_is_no_database_is_left_alone(cli):
    (file := cli.folder / "notes.txt").write_text("my notes " * 100)
    ran = cli("add", "x", "--db", file, "--manual", "--", "true", code=1)
    assert "not a SQLite database" in ran.err
    assert file.read_text() == "my notes " * 100


def test_the_database_is_the_option_then_the_apps_then_the_variable_then_ones_own(cli, monkeypatch):
    def named(*words):
        return cli(*words, "add", "x", "--manual", "--", "true").out

    assert "store.db" in named()
    monkeypatch.delenv("FUSEE_DB")
    if sys.platform == "linux":  # elsewhere XDG_DATA_HOME does not move the user's own database
        assert os.path.join(os.environ["XDG_DATA_HOME"], "fusee", "fusee.db") in named()
    monkeypatch.setenv("FUSEE_DB", "variable.db")
    (cli.folder / "fusee.toml").write_text('database = "file.db"\n')
    assert "file.db" in named()
    assert "option.db" in named("--db", "option.db")


def test_apps_in_one_database_stay_apart(cli):
    assert "app blue in" in cli("add", "x", "--app-name", "blue", "--manual", "--", "true").out
    assert cli.json("status") == []
    assert [one["name"] for one in cli.json("--app-name", "blue", "status")] == ["x"]


def test_an_app_is_found_by_file_or_module_and_its_printing_spoils_no_json(cli):
    cli.project.write("print('hello')\n@app.schedule(every='1h')\ndef report(): ...")
    for app in (cli.project.file, f"{cli.project.name}:app"):
        [found] = json.loads(cli.real("-A", app, "status", "--json").out)
        assert (found["name"], found["status"]) == ("report", "ON")
        assert "no node has loaded it" in found["reason"]
    assert not list(cli.folder.glob("store.db*"))


def test_an_app_that_fails_to_import_gets_one_message_with_its_line(cli):
    cli.project.write("1 / 0")
    for command in ("export", "run"):
        error = cli.real("-A", cli.project.file, command, code=2).err
        assert "ZeroDivisionError" in error
        assert "1 / 0" in error


def test_the_supervisor_imports_no_user_code_and_db_overrides_the_apps_own(cli):
    cli.project.write("note('import')\n@app.task\ndef work(): note('work')")
    node = cli.start("-A", cli.project.file, "--db", "other.db")
    assert node.pid not in [note.pid for note in cli.project.wait("import")]
    assert (
        "No node is alive" not in cli("--db", "other.db", "enqueue", f"{cli.project.name}.work").err
    )
    cli.project.wait("work")
    assert node.stop() == 0
    assert not list(cli.folder.glob("store.db*"))


def test_heartbeat_imports_neither_the_parser_nor_the_store(cli):
    ran = cli.real("heartbeat", "by hand", env=cli.project.env(PYTHONPROFILEIMPORTTIME="1"))
    imported = {line.rpartition("|")[2].strip() for line in ran.err.splitlines()}
    assert "fusee.node.keeper.heartbeats" in imported
    assert imported.isdisjoint({"click", "rich", "msgspec", "sqlite3", "psutil"})


def test_a_closed_pipe_is_quiet(cli):
    command = [sys.executable, "-m", "fusee", "next", "1s", "-n", "20000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


@posix
def test_a_closed_standard_output_is_no_error(cli):
    cli("add", "x", "--every", "1h", "--", "true")
    cli.real("status", preexec_fn=lambda: os.close(1))


@posix
@pytest.mark.parametrize(("words", "code"), [("import -", 0), ("check -", 0), ("enqueue x -", 2)])
def test_a_closed_standard_input_reads_as_empty(cli, words, code):
    cli("add", "x", "--manual", "--", "true")
    cli.real(*words.split(), code=code, preexec_fn=lambda: os.close(0))


@posix
def test_watch_shows_changes_and_ends_quietly_at_ctrl_c(cli):
    cli("add", "x", "--every", "1h", "--", "true")
    watch = cli.spawn("status", "--watch")
    watch.logged(" ON ")
    cli("off", "x")
    watch.logged(" OFF ")
    watch.process.send_signal(signal.SIGINT)
    assert watch.wait() == 130
    assert "Traceback" not in watch.log()


def on_terminal(cli, *words):
    master, slave = os.openpty()
    env = cli.project.env(NO_COLOR="1", TERM="xterm", COLUMNS="200")
    command = [sys.executable, "-m", "fusee", *words]
    with (
        subprocess.Popen(command, stdout=slave, stderr=slave, env=env),
        open(master, "rb", 0) as screen,
    ):
        os.close(slave)
        seen = b""
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while data := screen.read(4096):
                seen += data
    return seen.decode()


@posix
def test_users_text_never_acts_on_a_terminal(cli):
    code = f"import sys; print({NASTY!a}); sys.exit(1)"
    cli("add", "x", "--every", "1h", "--description", NASTY, *cli.python(code))
    job = cli.json("trigger", "x")["job"]
    cli.start()
    until(lambda: cli.state(job) == "failed")
    for words in (
        ["status"],
        ["status", "x"],
        ["jobs"],
        ["show", "1"],
        ["logs", "x"],
        ["why", "x"],
    ):
        seen = on_terminal(cli, *words)
        assert r"a\x1b[2Jb\x9b[31m[bold]c\u202e" in seen, words
        assert not any(text in seen for text in ("\x1b[2J", "\x9b", "\u202e")), words
    assert "\x1b" not in cli("why", NASTY, code=1).err + cli("show", "1", NASTY, code=2).err
