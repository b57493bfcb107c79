"""Runs the examples of the pages on schedules, configuration and cron."""

import os
import subprocess
import sys

import pytest
from support import manual

from fusee import App
from fusee.model import options
from fusee.model.text.addresses import own_database

posix = pytest.mark.skipif(os.name == "nt", reason="the examples are for a POSIX shell")


def blocks(page, language):
    found = manual.examples(page, language)
    assert found
    return "\n".join(found)


def run_shell(script, folder):
    functions = 'crontab() { cat table; }; fusee() { "$PYTHON" -m fusee "$@"; }\n'
    env = os.environ | {"PYTHON": sys.executable}
    subprocess.run(["sh", "-ec", functions + script], cwd=folder, env=env, check=True)


def statuses(database):
    app = App(database)
    found = [schedule.status for schedule in app.schedules.values()]
    app.close()
    return found


@pytest.mark.parametrize("page", ["schedules.md", "from-cron.md"])
def test_the_python_examples_run(page, tmp_path):
    (tmp_path / "shop.py").write_text(blocks(page, "python"))
    subprocess.run([sys.executable, "shop.py"], cwd=tmp_path, check=True)


@posix
def test_the_toml_example_runs_and_exports(tmp_path):
    (tmp_path / "fusee.toml").write_text(blocks("configuration.md", "toml"))
    run_shell(blocks("configuration.md", "sh"), tmp_path)
    assert (tmp_path / "stats.log").read_text()
    assert statuses(tmp_path / "copy.db") == ["ON", "ON"]


@posix
def test_a_crontab_moves_as_the_page_says(tmp_path):
    (tmp_path / "table").write_text(blocks("from-cron.md", "crontab"))
    run_shell(blocks("from-cron.md", "sh"), tmp_path)
    assert statuses(own_database()) == ["ON", "ON"]


def test_every_option_of_a_schedule_or_command_is_described():
    pages = ("schedules.md", "commands.md", "configuration.md", "time-rules.md")
    text = "".join(map(manual.page, pages))
    wanted = options.SCHEDULE | options.COMMAND | options.LOOP
    assert [name for name in wanted if f"`{name}`" not in text] == []
