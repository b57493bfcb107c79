"""The secrets of env files, from the file to the job and back."""

import contextlib
import json
import os
import re
import sqlite3
import sys

import pytest
from support import manual
from support.waiting import until

from fusee.cli.main import main

pytestmark = pytest.mark.skipif(os.name != "posix", reason="runs sh")
TOML = """
env_file = ".env"
database = "${DB}"
notify = "json://${HOOK}"
app = "shop.py"

[commands.leaky]
command = '''
printf 'node %s' "${API_TOKEN%???}"; sleep 0.1
printf '%s %s\\n' "${API_TOKEN#${API_TOKEN%???}}" $COLOUR
fusee heartbeat "note $OWN_PASSWORD"
echo "$API_TOKEN $OWN_PASSWORD" > seen
echo "own $OWN_PASSWORD $HOOK"; exit 3'''
every = "1d"
env_file = "own.env"
ping = "${MONITOR}"

[commands.apart]
command = 'echo "[$API_TOKEN]"'
inherit_env = false
"""
SHOP = """
import os, subprocess, sys, fusee

app, token = fusee.App(), os.environ["API_TOKEN"]
IN_PIECES = "printf 'child s3c'; sleep 0.1; printf '%s, s3' ${API_TOKEN#s3c}"
print("imported", token, flush=True)

@app.task(name="function", retry=0)
def function():
    print(token[:5], end="", flush=True)
    print(token[5:], token[:3], end="")
    subprocess.run(IN_PIECES, shell=True)
    raise ValueError(token, os.environ["HOOK"])

@app.task(name="threaded", threaded=True)
def threaded():
    subprocess.run(IN_PIECES, shell=True)
"""


PASSING_ON = """
@app.task(name="take")
def take(*args, **named):
    note("took", args, named)

@app.task
def function():
    take.enqueue(7, os.environ["SHOP_TOKEN"])
    return {"link": f"/?t={os.environ['SHOP_TOKEN']}", "size": 3}

further = {"task": "take", "args": {"to": {"link": "%s"}, "size": 5}}
reply = json.dumps({"result": ["%s", 4], "enqueue": further})
text = f"printf '%s {reply}' $FUSEE_REPLY $OWN_TOKEN $OWN_TOKEN; echo"
command = app.command("command", text, env_file=os.path.join(HERE, "own.env"))
"""


def test_a_secret_that_a_job_returns_or_enqueues_arrives_and_is_not_shown(local, capsys):
    (local.folder / "app.env").write_text("SHOP_TOKEN=of-the-app")
    (local.folder / "own.env").write_text("OWN_TOKEN=of-the-command")
    shop = local.load(PASSING_ON)
    function, command = shop.function.enqueue(), shop.command.enqueue()
    local.write(PASSING_ON, env_file="app.env")  # Only the node knows it.
    local.drain()
    assert function.result(0) == {"link": "/?t=of-the-app", "size": 3}
    assert command.result(0) == ["of-the-command", 4]
    assert all("of-the-" in str(note.words) for note in local.wait("took", count=2))
    assert main(["--db", local.database, "jobs", "--json"]) == 0
    jobs = json.loads(capsys.readouterr().out)
    assert [job["result"] for job in jobs[2:]] == [["***", 4], {"link": "/?t=***", "size": 3}]
    assert sorted((job["args"] for job in jobs[:2]), key=str) == [
        [7, "***"],
        {"to": {"link": "***"}, "size": 5},
    ]


def test_jobs_get_the_secrets_and_nothing_that_is_kept_or_sent_has_them(cli, web, tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text)

    def run(name):
        cli("enqueue" if name in ("function", "threaded") else "trigger", name)
        until(lambda: '"finished": "' in cli("jobs", "--task", name, "--limit=1", "--json"))
        return cli("logs", name, "-n1")

    write("fusee.toml", TOML)
    write("shop.py", SHOP)
    write(".env", f"DB=live.db\nAPI_TOKEN=s3cret-one\nCOLOUR=red\nHOOK={web.host}/s3cret-hook")
    write("own.env", f"OWN_PASSWORD=s3cret-two\nCOLOUR=blue\nMONITOR=http://{web.host}/s3cret-ping")
    cli("check")
    cli("run", "--detach", env={"API_TOKEN": "outer", "PATH": manual.path_with_fusee()})
    assert "node *** blue\nown *** ***\n" in run("leaky")
    assert (tmp_path / "seen").read_text() == "s3cret-one s3cret-two\n"
    assert "[]" in run("apart")
    said = run("function")
    assert "*** " in said and "child ***, " in said and "child ***, s3" in run("threaded")
    until(lambda: {"/s3cret-hook", "/s3cret-ping/fail"} <= {path for path, *_ in web.seen})

    write("own.env", f"OWN_PASSWORD=s3cret-new\nMONITOR=http://{web.host}/s3cret-ping")
    write(".env", (tmp_path / ".env").read_text().replace("-one", "-reloaded"))
    cli("daemon", "reload")
    run("leaky")
    assert (tmp_path / "seen").read_text() == "s3cret-reloaded s3cret-new\n"
    (tmp_path / "own.env").unlink()
    assert "own.env cannot be read" in run("leaky")
    cli("daemon", "stop")

    exported, log = cli("--db", "live.db", "export"), (tmp_path / "live.db.log").read_text()
    assert "${MONITOR}" in exported and "child ***" in log and "imported ***" in log
    with contextlib.closing(sqlite3.connect(tmp_path / "live.db")) as connection:
        connection.text_factory = bytes
        tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        rows = [
            connection.execute(f"SELECT * FROM {t.decode()}").fetchall() for [t] in list(tables)
        ]
    assert "note ***" in str(rows) and "ValueError: (" in str(rows)
    kept = [exported.partition("imported")[0], log, rows, [body for _, body, _ in web.seen]]
    assert not re.findall(".{0,60}s3cret.{0,20}", str(kept))


def test_an_app_s_env_file_serves_its_address_functions_and_commands(cli, tmp_path):
    (tmp_path / ".env").write_text("DB=live.db\nAPI_TOKEN=s3cret")
    (tmp_path / "shop.py").write_text(
        "import fusee, os\n"
        "app = fusee.App('${DB}', env_file='.env')\n"
        "function = app.task(name='function')(lambda: print(os.environ['API_TOKEN']))\n"
        "jobs = [function.enqueue(), app.command('command', 'echo $API_TOKEN').enqueue()]\n"
        "app.drain()\n"
    )
    assert "s3cret" not in cli.run(sys.executable, "shop.py")
    for name in "function", "command":
        assert "***" in cli("--db", "live.db", "logs", name)


def test_the_manual_s_example_runs(cli, tmp_path):
    for name, language in (".env", "dotenv"), ("fusee.toml", "toml"):
        (tmp_path / name).write_text(manual.examples("secrets.md", language)[0])
    [script] = manual.examples("secrets.md", "sh")
    assert "calling with ***" in cli.run(
        "sh", "-ec", script, env={"PATH": manual.path_with_fusee()}
    )
