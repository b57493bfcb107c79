"""What an operator needs most works while the app is broken, and claims nothing false."""

import pytest
from support.waiting import until

from fusee.admin.listings import browsing
from fusee.config.target import Target
from fusee.daemon import last_run
from fusee.model.text import addresses

MIRROR = '[commands.mirror]\ncommand = "true"\nevery = "1h"\n'
TOP = 'name = "shop"\ndatabase = "ops.db"\n'


def start_and_be_noted(cli, file):
    """A node notes its database just after it has logged that it is ready."""
    cli.start("-A", file)
    until(lambda: last_run.place_of(Target(str(file)).origin))


@pytest.fixture
def toml(cli):
    """A file whose schedule is stored, beside a database in FUSEE_DB that must stay out of it."""
    cli("add", "mirror", "--every=1h", "--", "true")
    (file := cli.folder / "fusee.toml").write_text(TOP + MIRROR)
    cli("migrate")
    cli("on", "mirror")
    yield file
    file.unlink()
    assert cli.schedule("mirror")["status"] == "ON"


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (f'{TOP}{MIRROR}timeout = "5m\n', []),
        (f'{TOP}{MIRROR}timeout = "soon"\n', []),
        (f'timezone = "Mars\n{TOP}{MIRROR}', []),
        (f'env_file = "gone.env"\n{TOP}{MIRROR}', []),
        (f'app = "gone.py"\n{TOP}{MIRROR}', []),
        (f'name = "shop\ndatabase = "ops.db\n{MIRROR}', ["--db", "ops.db"]),
    ],
    ids=["syntax", "option", "setting", "env file", "app", "database"],
)
def test_the_emergency_commands_act_on_the_broken_file_s_database(cli, toml, text, flags):
    job = cli.json("trigger", "mirror")["job"]
    toml.write_text(text)
    for words in ["cancel", job], ["off", "mirror"], ["stop", "mirror"], ["pause", "--all"]:
        said = cli(*flags, *words)
        assert "app shop in" in said.out and "ops.db" in said.out and "fusee.toml" in said.err
    assert cli.json(*flags, "status")[0]["status"] == "STOP"
    assert "not running" in cli(*flags, "daemon", "stop").out
    assert "fusee.toml, line" in cli(*flags, "edit", "mirror", "--every=2h", code=2).err


def test_a_file_that_hides_its_database_is_traced_to_that_of_its_last_node(cli, toml):
    broken = [f"[oops\n{TOP}{MIRROR}", TOP.replace("database", "databse") + MIRROR]
    for text in broken:
        toml.write_text(text)
        assert "name the app's database with --db" in cli("pause", code=2).err
    toml.write_text(TOP + MIRROR)
    start_and_be_noted(cli, toml)
    for text in broken:
        toml.write_text(text)
        assert "app shop in" in cli("stop", "mirror").out


@pytest.mark.databases("sqlite", "postgres")
def test_a_broken_python_app_is_no_obstacle_either(any_cli, monkeypatch):
    cli, app = any_cli, ("-A", any_cli.project.file)
    monkeypatch.delenv("FUSEE_DB")
    cli.project.write("app.schedule(name='mirror', every='1h')(lambda: None)", name="shop")
    start_and_be_noted(cli, cli.project.file)
    cli.project.write("1 / 0", name="shop")
    assert "ZeroDivisionError" in cli.real(*app, "off", "mirror").err
    cli.project.write("def", name="shop")
    if addresses.without_password(cli.project.database) != cli.project.database:
        assert "with its password" in cli.real(*app, "stop", "mirror", code=2).err
        monkeypatch.setenv("FUSEE_DB", cli.project.database)
    assert "Stopped mirror (app shop in" in cli.real(*app, "stop", "mirror").out


@pytest.mark.databases("sqlite", "postgres")
def test_a_run_whose_node_has_died_is_not_said_to_be_running(any_cli):
    cli = any_cli
    cli("add", "timed", "--every=1h", *cli.holding())
    cli("add", "manual", "--manual", *cli.holding())
    job = cli.json("trigger", "timed")["job"]
    cli("trigger", "manual")
    node = cli.start("--allow-stored-commands")
    until(lambda: [one["status"] for one in cli.json("status")] == ["RUNNING"] * 2)
    assert not cli.json("show", job)["cut_off"]
    node.kill(everything=True)

    for one in cli.json("status"):
        assert (one["status"], one["job"]) == ("LOST", None) and "cut off" in one["reason"]
    for words in ["status"], ["status", "timed"], ["jobs"], ["show", job]:
        said = cli(*words).out
        assert "cut off" in said and "RUNNING" not in said
    assert "timed is LOST" in cli("why", "timed").out
    app = cli.project.load().app
    assert app.schedules["timed"].status == "LOST"
    for status, count in ("LOST", 1), ("RUNNING", 0):
        assert len(browsing.find_schedules(app.store, None, status, 10, "")[0]) == count
    assert "still running" not in cli("off", "timed").out
