"""`fusee import`, `export` and `check`."""

import csv
import json
import os
import sqlite3
import subprocess
import sys
import textwrap
import tomllib
from contextlib import closing
from pathlib import Path

import pytest

from fusee import App
from fusee.config.crontab import specs
from fusee.config.crontab.variables import default_path
from fusee.model.text.addresses import own_database
from fusee.system.processes.accounts import own_name

SHARED = Path(__file__).parents[3] / "shared/cron/crontabs"
CRONTAB = "# Nightly\n30 2 * * * echo one\n0 * * * * echo two\n15 8 * * sat echo two\n"
posix = pytest.mark.skipif(os.name == "nt", reason="cron's commands need /bin/sh")
root = pytest.mark.skipif(own_name() != "root", reason="only root can switch users")


def statuses(fusee):
    return {row["name"]: row["status"] for row in fusee("status", "--json").data}


def names(fusee, text, *words):
    return [row["name"] for row in fusee("import", "-", "--json", *words, stdin=text).data]


def output_of(name):
    app = App(own_database())
    try:
        job = app.schedules[name].trigger()
        app.drain()
        return job.history[0].output.decode() or job.error
    finally:
        app.close()


def test_a_dry_run_describes_each_line_and_makes_no_database(fusee):
    ran = fusee("import", "-", "--dry-run", "--json", stdin=CRONTAB)
    assert [(row["line"], row["cron"], row["command"]) for row in ran.data] == [
        (2, "30 2 * * *", "echo one"),
        (3, "0 * * * *", "echo two"),
        (4, "15 8 * * sat", "echo two"),
    ]
    assert "Lines 3, 4: the command is the same" in ran.err
    assert not os.path.exists(own_database())


def test_an_import_is_off_and_says_how_to_cut_over(fusee):
    ran = fusee("import", "-", stdin=CRONTAB)
    assert ran.code == 0 and set(statuses(fusee).values()) == {"OFF"}
    assert "crontab -l | fusee import - --on" in ran.out and "What differs from cron" in ran.out
    first, second, third = tomllib.loads(fusee("export").out)["commands"].values()
    kept = [first[key] for key in ("at_most_once", "on_error", "missed", "description")]
    assert kept == [True, "continue", "skip", "Nightly"]
    assert first["group"] != second["group"] == third["group"]


def test_a_second_import_keeps_what_operators_did(fusee, database, monkeypatch):
    monkeypatch.setenv("FUSEE_DB", database)
    one, two, three = names(fusee, CRONTAB)
    assert fusee("edit", one, "--timeout", "5m").code == fusee("off", two).code == 0
    before = fusee("export").out
    assert "3 unchanged" in fusee("import", "-", stdin=CRONTAB).out
    assert fusee("export").out == before and 'timeout = "5m"' in before
    names(fusee, CRONTAB, "--on")
    assert statuses(fusee) == {one: "ON", two: "OFF", three: "ON"}
    assert "3 changed" in fusee("import", "-", stdin=f"LANG=C\n{CRONTAB}").out
    assert statuses(fusee) == {one: "ON", two: "OFF", three: "ON"}


def exported(fusee, name):
    return tomllib.loads(fusee("export").out)["commands"][name]


def test_an_edit_stands_until_the_file_changes_that_same_option(fusee):
    crontab = "MAILTO={}\nLANG={}\n{} 2 * * * echo one\n".format
    [name] = names(fusee, crontab("ada", "C", 30))
    edits = ("--timeout", "5m", "--env", "A=1", "--mailto", "bob", "--unset", "at_most_once")
    assert fusee("edit", name, *edits, "--every", "1h").code == 0
    edited = exported(fusee, name)
    ran = fusee("import", "-", stdin=crontab("ada", "POSIX", 30))
    assert "1 changed" in ran.out and "fusee edit" not in ran.out
    edited["env"]["LANG"] = "POSIX"
    assert exported(fusee, name) == edited
    assert f"- {name}: mailto\n" in fusee("import", "-", stdin=crontab("eve", "POSIX", 30)).out
    edited["mailto"] = edited["env"]["MAILTO"] = "eve"
    assert exported(fusee, name) == edited
    [retimed] = names(fusee, crontab("eve", "POSIX", 45), "--prune")
    del edited["every"]
    assert exported(fusee, retimed) == edited | {"cron": "45 2 * * *"}


def test_a_line_with_new_times_neither_runs_at_both_nor_comes_back_on(fusee):
    _, stopped = names(fusee, "@daily echo one\n@daily echo two", "--on")
    assert fusee("off", stopped).code == 0
    one, two = names(fusee, "@hourly echo one\n@hourly echo two", "--on")
    names(fusee, "@hourly echo one\n@hourly echo two", "--on")
    assert statuses(fusee) == {one: "ON", two: "OFF", stopped: "OFF"}


def test_lines_with_one_command_each_keep_their_own_switch_and_edits_at_new_times(fusee):
    early, _ = names(fusee, "0 9 * * * echo one\n0 17 * * * echo one", "--on")
    assert fusee("edit", early, "--timeout", "5m").code == fusee("off", early).code == 0
    late, early = names(fusee, "0 18 * * * echo one\n30 8 * * * echo one", "--on", "--prune")
    assert statuses(fusee) == {early: "OFF", late: "ON"}
    assert [exported(fusee, name).get("timeout") for name in (early, late)] == ["5m", None]


def test_edits_that_no_longer_fit_their_command_are_named_and_dropped(fusee):
    table = "[commands.a]\ncommand = 'echo a'\n"
    names(fusee, f"{table}every = '1h'")
    assert fusee("edit", "a", "--timeout", "5m", "--overlap", "wait").code == 0
    assert "- a: overlap\n" in fusee("import", "-", stdin=table).out
    assert exported(fusee, "a").keys() == {"command", "cwd", "timeout"}


def test_the_edits_of_a_line_that_the_first_release_imported_stand_too(fusee):
    [name] = names(fusee, "MAILTO=ada\n@daily echo one")
    assert fusee("edit", name, "--timeout", "5m", "--env", "A=1", "--on-error", "halt").code == 0
    edited = exported(fusee, name)
    with closing(sqlite3.connect(own_database())) as db, db:
        [spec] = map(json.loads, db.execute("SELECT spec FROM fusee_task").fetchone())
        spec[2]["imported"] = [spec[2]["imported"][0], "an old digest"]
        db.execute("UPDATE fusee_task SET spec = ?", [json.dumps(spec)])
    names(fusee, "@daily echo one")
    del edited["mailto"]
    assert exported(fusee, name) == edited


def test_a_line_that_has_left_the_file_is_named_and_can_be_pruned(fusee):
    [other] = names(fusee, "@daily echo other", "--user", "somebody")
    old, *_ = names(fusee, CRONTAB, "--on")
    moved = CRONTAB.replace("30 2", "45 2")
    assert f"no longer in it:\n- {old}\n" in fusee("import", "-", stdin=moved).out
    names(fusee, moved, "--prune", "--dry-run")
    assert "would remove them all" in fusee("import", "-", "--prune", stdin="").err
    assert old in statuses(fusee)
    assert set(names(fusee, moved, "--prune")) | {other} == set(statuses(fusee))


def test_each_kind_of_piped_file_is_pruned_by_itself(fusee):
    own = names(fusee, CRONTAB)
    system = names(fusee, "@daily root echo system", "--system", "--prune")
    toml = names(fusee, '[commands.a]\ncommand = "true"\nevery = 5', "--prune")
    assert set(statuses(fusee)) == {*own, *system, *toml}


def test_a_system_crontab_is_not_said_to_come_from_crontab_l(fusee):
    out = fusee("import", "-", "--system", stdin="@daily root echo system").out
    assert "`fusee import - --system --on`" in out


def test_a_line_that_moves_to_another_file_is_pruned_only_with_that_one(fusee):
    stays, moves = "@daily echo stays\n", "@daily echo moves\n"
    Path("old").write_text(stays + moves)
    first, moved = (row["name"] for row in fusee("import", "old", "--on", "--json").data)
    fusee("edit", moved, "--timeout", "5m")
    Path("old").write_text(stays)
    Path("new").write_text(moves)
    assert "1 unchanged" in fusee("import", "new").out
    fusee("import", "old", "--prune")
    assert statuses(fusee) == {first: "ON", moved: "ON"}
    assert 'timeout = "5m"' in fusee("export").out
    Path("new").write_text("@daily echo other\n")
    fusee("import", "new", "--prune")
    assert moved not in statuses(fusee)


def test_toml_with_an_inline_table_is_not_read_as_a_crontab_of_variables(fusee):
    assert names(fusee, 'commands = { a = { command = "true", every = "1h" } }') == ["a"]


def test_a_bad_line_is_named_and_nothing_is_imported(fusee):
    ran = fusee("import", "-", stdin=f"{CRONTAB}61 * * * * echo late\n* * * echo short\n")
    assert ran.code == 2 and "line 5" in ran.err and "line 6" in ran.err
    assert "Nothing was imported" in ran.err and not os.path.exists(own_database())


def test_a_declaration_says_that_it_replaces_an_imported_line(fusee, tmp_path):
    (file := tmp_path / "crontab").write_text("0 3 1 1 * echo yearly\n")
    fusee("import", str(file), "--on")
    [name] = statuses(fusee)
    node = [sys.executable, "-m", "fusee", "run", "--drain"]
    log = subprocess.check_output([*node, "--crontab", file], stderr=subprocess.STDOUT)
    assert b"replaced the stored command" in log
    subprocess.run(node, check=True)
    assert not statuses(fusee)
    fusee("import", str(file), "--on")
    assert statuses(fusee) == {name: "ON"}


def test_a_declared_name_is_not_taken_over(fusee):
    app = App(own_database())
    app.command("b", "true", every="1h")
    app.drain()
    app.close()
    text = '[commands.a]\ncommand = "x"\nevery = 5\n[commands.b]\ncommand = "x"'
    assert "line 4: 'b' is already declared" in fusee("import", "-", stdin=text).err
    assert list(statuses(fusee)) == ["b"]


@posix
def test_a_line_runs_in_crons_surroundings(fusee, tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "of the node")
    text = f'HOME={tmp_path}\nA = "b c"\n'
    text += '@daily echo "$PWD|$PATH|$A|$SECRET|$LOGNAME|5\\%"; cat%x%y\n@daily cat; echo end'
    first, second = names(fusee, text)
    assert output_of(first) == f"{tmp_path}|{default_path()}|b c||{own_name()}|5%\nx\ny\n"
    assert output_of(second) == "end\n"


@root
def test_a_node_of_root_runs_each_line_as_its_user_or_not_at_all(fusee, monkeypatch):
    import pwd

    named, unknown = names(fusee, "@daily nobody id -un\n@daily no-such-user id -un", "--system")
    [given] = names(fusee, "@hourly id -un", "--user", "nobody")
    with monkeypatch.context() as patch:  # as if that user had imported their own crontab
        patch.setattr(os, "geteuid", lambda: pwd.getpwnam("nobody").pw_uid)
        patch.setenv("LOGNAME", "root")
        [own] = specs.parse(b"@weekly id -un", "-").commands
    assert own.options["user"] == "nobody"
    assert output_of(named) == output_of(given) == "nobody\n"
    assert "there is no user 'no-such-user'" in output_of(unknown)


@posix
def test_where_cron_keeps_a_file_says_whose_it_is():
    def users(text, path):
        return [one.options["user"] for one in specs.parse(text, path).commands]

    assert users(b"@daily id", "/var/spool/cron/crontabs/alice") == ["alice"]
    assert users(b"@daily bob id", "/etc/cron.d/job") == ["bob"]


@posix
def test_a_user_column_without_system_is_refused(fusee):
    assert "--system" in fusee("import", "-", stdin="PATH=/none\n@daily daemon /bin/true").err


def test_other_peoples_crontabs_import_with_their_job_counts(fusee):
    if not SHARED.is_dir():
        pytest.skip("the collection of crontabs is not here")
    with (SHARED / "SOURCES.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    for row in rows:  # they stay OFF in databases that no node serves
        words = ["--db", f"{row['file']}.db", *["--system"] * (row["format"] == "system")]
        ran = fusee("import", SHARED / row["file"], "--json", *words)
        if row["debian_parser"] == "accepts":
            assert len(ran.data) == int(row["job_lines"]), row
        else:
            assert ran.code == 2 and ", line " in ran.err, row


EVERYTHING = """
    notify = ["task:manual"]
    [commands.manual]
    command = ["printf", "a\\"b\\n\\u001b"]
    rate = "20/m"
    [commands."é.1"]
    command = "true"
    every = "1h30m7s"
    start = 2035-01-01
    days = "mon-fri"
    between = "8:00-12:00, 22:00-1:00"
    unless_between = "9:00-9:30:15"
    retry = { policy = "exponential", retries = 3 }
    timeout = "250ms"
    grace = 0
    overlap = "allow"
    limit = 2
    priority = -1
    env = { "A B" = "c" }
    [commands.off]
    command = "true"
    reboot = true
    enabled = false
"""


PIPELINES = """
[commands.dump]
command = "echo dumped"

[commands.tidy]
command = "echo tidied"

[pipelines.backup]
steps = [["dump", "tidy"], "dump"]

[pipelines.nightly]
cron = "0 2 * * *"
steps = ["backup"]
always = "tidy"
notify = "mailto:root"
"""


@posix
def test_a_pipeline_is_imported_run_edited_exported_and_pruned_with_its_steps(fusee):
    assert names(fusee, PIPELINES, "--on") == ["dump", "tidy", "backup", "nightly"]
    assert fusee("edit", "nightly", "--timeout", "2h").code == 0
    assert fusee("rename", "tidy", "sweep").code == 0
    assert "step of the pipeline" in fusee("remove", "dump").err
    assert fusee("import", "-", stdin=PIPELINES).code == 0
    with closing(App(own_database())) as app:
        run = app.schedules["nightly"].trigger()
        app.drain()
        assert run.state == "done"
    text = fusee("export").out
    nightly = tomllib.loads(text)["pipelines"]["nightly"]
    assert (nightly["steps"], nightly["always"], nightly["timeout"]) == (["backup"], "sweep", "2h")
    assert fusee("--db", "copy.db", "import", "-", "--on", stdin=text).code == 0
    assert fusee("--db", "copy.db", "export").out == text
    assert names(fusee, "[commands.other]\ncommand = 'true'", "--prune") == ["other"]
    assert tomllib.loads(fusee("export").out).keys() == {"commands"}


def test_the_record_of_an_edit_names_no_option_that_the_command_never_had(fusee):
    assert fusee("add", "a", "--every", "1h", "--", "true").code == 0
    assert fusee("edit", "a", "--manual").code == 0
    assert "every changed by" in fusee("changes").out


def test_an_export_imports_to_the_same(fusee):
    names(fusee, EVERYTHING, "--on")
    names(fusee, CRONTAB, "--on")
    text = fusee("export").out
    assert statuses(fusee)["off"] == "OFF" and len(tomllib.loads(text)["commands"]) == 6
    assert "6 unchanged" in fusee("import", "-", stdin=text).out
    names(fusee, text, "--on", "--db", "copy.db")
    assert fusee("export", "--db", "copy.db").out == text
    table = tomllib.loads(text)["commands"]["é.1"]
    assert (table["every"], table["timeout"], table["notify"]) == (5407, "250ms", ["task:manual"])


def test_an_export_with_more_windows_than_one_text_may_hold_imports(fusee):
    windows = [f"--between={hour}:00-{hour}:30" for hour in range(10)]
    assert fusee("add", "sync", "--every=1m", *windows, "--", "true").code == 0
    assert "1 unchanged" in fusee("import", "-", stdin=fusee("export").out).out


def test_export_has_declared_commands_with_their_edits_before_any_node_ran(fusee, tmp_path):
    text = '[commands.a]\ncommand = "x"\nevery = "1h"\nenv = { KEY = "secret" }\n'
    (tmp_path / "jobs.toml").write_text(text + text.replace(".a]", ".b]"))
    assert fusee("migrate").code == 0
    assert fusee("-A", "jobs.toml", "edit", "a", "--cron", "5 4 * * *").code == 0
    a, b = tomllib.loads(fusee("-A", "jobs.toml", "export").out)["commands"].values()
    assert (a["cron"], a.get("every"), b["every"]) == ("5 4 * * *", None, "1h")
    assert a["env"] == b["env"] == {"KEY": "secret"}
    blind = fusee("export")
    assert "KEY" not in blind.out and "a is left out" in blind.err


def problems(fusee, name, text, *words):
    Path(name).write_text(textwrap.dedent(text))
    ran = fusee("check", name, "--json", *words)
    found = ran._replace(code=0).data
    assert ran.code == bool(found) and not os.path.exists(own_database())
    return [(problem["line"], problem["cause"]) for problem in found]


def assert_causes(found, expected):
    assert [line for line, _ in found] == [line for line, _ in expected], found
    assert all(words in cause for (_, cause), (_, words) in zip(found, expected, strict=True)), (
        found
    )


@posix
def test_check_lists_every_problem_of_a_toml_file(fusee):
    text = """\
        timezone = "Mars/Olympus"
        [commands.a]
        command = "touch ran"
        cron = "61 * * * *"
        timeout = "soon"
        [commands.b]
        command = "no-such-program --now"
        cwd = "missing"
        user = "no-such-user"
        [commands.c]
        command = ["./jobs.toml"]
        [commands.fine]
        command = "cd /tmp && X=1 anything"
    """
    expected = [
        (1, "Mars"),
        (4, "61"),
        (5, "soon"),
        (7, "PATH is"),
        (8, "no folder"),
        (9, "no user"),
        (11, "chmod"),
    ]
    assert_causes(problems(fusee, "jobs.toml", text), expected)
    assert_causes(problems(fusee, "jobs.toml", text, "--syntax-only"), expected[:3])


@posix
def test_check_lists_every_problem_of_a_crontab(fusee):
    text = "@daily root /no/such\n@dayly root true\n@daily root touch ran\n"
    assert_causes(problems(fusee, "table", text, "--system"), [(1, "/no/such"), (2, "@dayly")])
    assert problems(fusee, "table", "@reboot touch ran") == [] and not os.path.exists("ran")


def test_check_lists_every_problem_of_a_python_app(fusee, monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])
    text = """\
        import fusee
        app = fusee.App("shop.db")
        @app.schedule(cron="61 * * * *")
        def one(): pass
        @app.task(timout=1)
        def two(): pass
        app.command("three", ["no-such-program"], every="1h")
        @app.loop
        def fine(): pass
        undefined
    """
    expected = [(3, "61"), (5, "'timeout'"), (7, "no-such-program"), (10, "NameError")]
    assert_causes(problems(fusee, "checked_shop.py", text), expected)
    assert not os.path.exists("shop.db")


def test_check_gives_the_line_and_the_cause_of_a_syntax_error(fusee, monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])
    found = problems(fusee, "broken_shop.py", "import fusee\napp = fusee.App(\n")
    assert_causes(found, [(2, "SyntaxError: '(' was never closed")])
