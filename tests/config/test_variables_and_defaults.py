"""`env_file`, `${NAME}` and `[defaults]` in a TOML file."""

from fusee.config.toml import toml_file


def test_a_variable_that_is_not_set_is_refused_except_on_a_build_server(
    fusee, tmp_path, monkeypatch
):
    (tmp_path / "fusee.toml").write_text('\ndatabase = "${DB}"\nnotify = "${HOOK}"')
    monkeypatch.delenv("DB", raising=False)
    said = fusee("check")
    assert said.code == 1 and "line 2: The database needs the variable DB" in said.out + said.err
    assert "line 3: notify needs the variable HOOK" in said.out + said.err
    assert (fusee("check", "--syntax-only").code, fusee("migrate").code) == (0, 2)
    monkeypatch.setenv("DB", "live.db")
    assert fusee("migrate").code == 0
    assert [path.name for path in tmp_path.glob("*.db")] == ["live.db"]
    assert not list(tmp_path.glob("*$*"))
    assert "needs the variable HOOK" in fusee("run", "--drain").err


def test_stored_commands_keep_the_paths_of_their_env_files(fusee, tmp_path):
    (tmp_path / "a.toml").write_text('env_file = "all.env"\n[commands.a]\ncommand = "true"')
    assert "all.env cannot be read" in fusee("import", "a.toml").out
    said = fusee("add", "b", "--manual", "--env-file", "b.env", "--", "true")
    assert said.code == 0 and "b.env cannot be read" in said.err
    (tmp_path / "again.toml").write_text(fusee("export").out)
    tasks = toml_file.load("again.toml").declarations.tasks
    assert [task.options["env_file"] for task in tasks] == [
        [str(tmp_path / name)] for name in ("all.env", "b.env")
    ]


def test_defaults_reach_every_command_that_can_take_them(fusee, tmp_path):
    (tmp_path / "fusee.toml").write_text("""
        [commands.timed]
        command = "true"
        every = "1h"
        env = { B = "own" }
        env_file = "b.env"
        at_most_once = false
        [commands.manual]
        command = "true"
        timeout = false
        [commands.boot]
        command = "true"
        reboot = true
        timeout = "2m"
        [Defaults]
        timeout = "1m"
        at-most-once = true
        missed = "skip"
        days = "mon"
        rate = "1/s"
        env = { A = "shared", B = "shared" }
        env_file = "a.env"
    """)
    declared = toml_file.load("fusee.toml").declarations
    timed, manual_, boot = (task.options for task in declared.tasks)
    assert [one.get("timeout") for one in (timed, manual_, boot)] == [60, None, 120]
    assert [one["at_most_once"] for one in (timed, manual_, boot)] == [False, True, True]
    assert ["rate" in one for one in (timed, manual_, boot)] == [False, True, False]
    assert timed["env"] == {"A": "shared", "B": "own"}
    assert timed["env_file"] == [str(tmp_path / "a.env"), str(tmp_path / "b.env")]
    rules = [(one.options["missed"], "days" in one.options) for one in declared.schedules]
    assert rules == [("skip", True), ("skip", False)]


def test_a_wrong_default_is_reported_once_at_its_own_line(fusee, tmp_path):
    commands = "".join(f'[commands.{name}]\ncommand = "true"\n' for name in "ab")
    (tmp_path / "fusee.toml").write_text(f'[defaults]\ntimeout = "soon"\nevery = "1h"\n{commands}')
    said = fusee("check")
    lines = [line for line in (said.out + said.err).splitlines() if ", line " in line]
    assert len(lines) == 2 and "line 2: timeout" in lines[0] and "line 3: every cannot" in lines[1]


def test_a_pasted_no_break_space_is_refused_unless_it_is_quoted(fusee, tmp_path):
    for command, code in ("echo\xa0hi", 1), ("echo 'a\xa0b'", 0):
        (tmp_path / "fusee.toml").write_text(f'[commands.a]\ncommand = "{command}"', "utf-8")
        assert fusee("check", "--syntax-only").code == code
