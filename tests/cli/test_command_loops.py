"""Loops and polls of commands keep their options through add, edit, export and import."""

import tomllib

TOML = """
[commands.mail]
command = "php send.php"
poll = "php pending.php"
poll_key = "id"
every = "2s"
resident = true
retry = 3
limit = 2
timeout = "1m"

[commands.crawl]
command = "php crawl.php"
loop = 3
idle = "5s"
between = "7:00-19:00"
stop_at = 19:00:00
"""


def exported(cli):
    tables = tomllib.loads(cli("export").out)["commands"]
    for table in tables.values():
        for name in "cwd", "env", "timezone":
            table.pop(name, None)
    return tables


def test_they_survive_import_and_export(cli):
    (cli.folder / "jobs.toml").write_text(TOML)
    cli("import", "jobs.toml", "--on")
    expected = tomllib.loads(TOML)["commands"]
    expected["crawl"] |= {"between": "07:00-19:00", "stop_at": "19:00"}
    found = exported(cli)
    assert found["mail"].pop("retry")["retries"] == expected["mail"].pop("retry")
    assert found == expected
    text = cli("export").out
    (cli.folder / "again.toml").write_text(text)
    assert "2 unchanged" in cli("import", "again.toml").out
    cli("--db", "other.db", "migrate")
    declared = cli("-A", "again.toml", "--db", "other.db", "export").out
    assert tomllib.loads(declared) == tomllib.loads(text)


def test_add_and_edit_turn_a_command_into_a_loop_or_a_poll_and_back(cli):
    cli("add", "crawl", "--loop", 2, "--idle", "5s", "--", "true")
    cli("edit", "crawl", "--loop", 3)
    assert exported(cli) == {"crawl": {"command": "true", "loop": 3, "idle": "5s"}}
    assert cli.schedule("crawl")["options"]["loop"] == 3

    cli("edit", "crawl", "--poll", "true", "--poll-key", "id")
    cli("edit", "crawl", "--every", "3s", "--limit", 4)
    poll = {"command": "true", "every": "3s", "limit": 4, "poll": "true", "poll_key": "id"}
    assert exported(cli) == {"crawl": poll}
    assert "No node knows" not in cli("enqueue", "crawl.item").err
    for words in ("remove", "crawl.item"), ("edit", "crawl.item", "--limit", 1):
        assert "part of the poll 'crawl'" in cli(*words, code=2).err

    cli("edit", "crawl", "--unset", "poll", "--unset", "limit", "--cron", "@daily")
    assert set(exported(cli)["crawl"]) == {"command", "cron"}
    assert cli.state(1) == "cancelled"

    cli("add", "mail", "--poll", "true", "--", "true")
    cli("remove", "mail")
    assert "No node knows" in cli("enqueue", "mail.item").err


def test_each_passes_over_the_defaults_that_it_cannot_take(cli):
    defaults = '[defaults]\noverlap = "wait"\nrate = "5/s"\nidle = "9s"\nalert_after = 2\n'
    (cli.folder / "jobs.toml").write_text(defaults + TOML.replace('idle = "5s"', ""))
    cli("import", "jobs.toml")
    found = exported(cli)
    shared = {"overlap", "rate", "idle", "alert_after"}
    assert shared & found["mail"].keys() == {"rate", "alert_after"}
    assert shared & found["crawl"].keys() == {"idle", "alert_after"}


def test_a_command_cannot_have_the_name_of_a_polls_jobs(cli):
    (cli.folder / "jobs.toml").write_text(TOML + '[commands."mail.item"]\ncommand = "true"\n')
    assert "needs the name 'mail.item'" in cli("import", "jobs.toml", code=2).err
    cli("add", "mail.item", "--manual", "--", "true")
    assert "needs the name" in cli("add", "mail", "--poll", "true", "--", "true", code=2).err
