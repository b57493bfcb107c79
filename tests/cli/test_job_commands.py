"""enqueue, jobs, show, retry, cancel, queues and logs."""

import json
import sqlite3
from datetime import datetime

import pytest
from support.waiting import until

SHOP = """
    @app.task(name="shop.mail", queue="mail", retry=fusee.Fixed("1h", retries=1))
    def mail(to: str, times: int = 1):
        print("to", to)
        if to == "busy":
            raise ConnectionError("try later")
        if to.startswith("bad") and not released("fixed"):
            raise fusee.Abort("No Mailbox")
        return to * times
"""


def ids(cli, *words):
    return sorted(job["id"] for job in cli.json("jobs", *words))


def test_jobs_are_listed_filtered_retried_and_cancelled(any_cli):
    cli, shop = any_cli, any_cli.project.load(SHOP)
    good, bad, worse, busy = (shop.mail.enqueue(to).id for to in ("a", "bad", "bad_100%", "busy"))
    long = json.dumps(["b" * 5000 + "needle"])
    later = cli.json("enqueue", "shop.mail", long, "--delay", "1h", "--queue", "slow")["id"]
    cli.project.drain()
    assert [job["id"] for job in cli.json("jobs", "--limit", 2, "--offset", 1)] == [busy, worse]
    assert ids(cli, "--state", "FAILED") == ids(cli, "--search", "no mailbox") == [bad, worse]
    assert (ids(cli, "--retrying"), ids(cli, "--queue", "slow")) == ([busy], [later])
    assert (ids(cli, "--search", "%"), ids(cli, "--task", "other")) == ([worse], [])
    assert ids(cli, "--search", "needle") == [later]
    found = cli.json("show", good)
    assert (found["args"], found["result"], found["attempts"]) == (["a"], "a", 1)
    assert found["history"][0]["output"].strip() == "to a"
    assert datetime.fromisoformat(found["finished"]).tzinfo
    assert "try later" in cli("show", busy).out
    assert "Its next attempt is due" in cli("why", busy).out
    cli("pause", "mail")
    counts = {
        q["name"]: (q["paused"], q["scheduled"], q["failed_last_hour"]) for q in cli.json("queues")
    }
    assert counts == {"mail": (True, 1, 2), "slow": (False, 1, 0)}
    assert "2 jobs matched" in cli("retry", "--all", "--dry-run").out
    assert "Retried 2 jobs" in cli("retry", "--task", "shop.mail").out
    assert "paused" in cli("why", worse).out
    assert "Cancelled 1 job " in cli("cancel", "--retrying").out
    assert "already done" in cli("cancel", good, later, code=1).err
    assert ids(cli, "--state", "cancelled") == [busy, later]
    cli("resume", "mail")
    cli.project.release("fixed")
    cli.project.drain()
    assert ids(cli, "--state", "done") == [good, bad, worse]


def test_enqueue_checks_the_arguments_against_the_apps_task(cli):
    cli.project.write(SHOP)
    cli("migrate")
    words = ("-A", cli.project.file, "enqueue")
    assert "'times'" in cli.real(*words, "shop.mail", '["a", "twice"]', code=2).err
    assert "called wrongly" in cli.real(*words, "shop.mail", code=2).err
    assert cli.json("jobs") == []
    cli.real(*words, "shop.mail", "-", input='\ufeff{"to": "é"}\r\n'.encode())
    assert "Did you mean 'shop.mail'?" in cli.real(*words, "mail").err
    assert [(job["queue"], job["args"]) for job in cli.json("jobs")] == [
        ("default", {}),
        ("mail", {"to": "é"}),
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["enqueue", "x", "{oops"], "JSON object or array"),
        (["enqueue", "x", "7"], "JSON object or array"),
        (["enqueue", "x", '["\udcff"]'], "UTF-8"),
        (["enqueue", "x", "[" * 500 + "]" * 500], "nest"),
        (["enqueue", "x", json.dumps(["a" * 1_000_000])], "1 MB"),
        (["enqueue", "x", "--delay", "1m", "--at", "2090-01-01"], "one of them"),
        (["enqueue", "x", "--at", "noon"], "not a date"),
        (["jobs", "--state", "faild"], "Did you mean 'failed'?"),
        (["retry"], "--all"),
        (["retry", "--state", "running"], "cannot be retried"),
        (["cancel", "1", "--task", "x"], "not both"),
        (["cancel", "--state", "ready", "--search", ""], "is empty"),
    ],
    ids=lambda value: (
        " ".join(value).encode(errors="replace").decode()[:30] if isinstance(value, list) else ""
    ),
)
def test_bad_input_is_refused_and_nothing_is_stored(cli, words, message):
    cli("migrate")
    assert message in cli(*words, code=2).err
    assert cli.json("jobs") == []


@pytest.mark.parametrize("command", ["show", "retry", "cancel", "why", "logs"])
def test_a_missing_job_exits_1(cli, command):
    cli("migrate")
    for job in (7, 10**25):
        assert f"no job {job}" in cli(command, job, code=1).err


def test_a_unique_twin_is_reported(cli):
    cli("add", "x", "--manual", "--", "true")
    first, second = (cli.json("enqueue", "x", "--unique-key", "k") for _ in range(2))
    assert (first["created"], second["created"], second["id"]) == (True, False, first["id"])


def test_a_bulk_change_goes_past_one_batch(cli):
    cli.project.load(SHOP).mail.enqueue_many({"to": str(n)} for n in range(1201))
    assert "more than 50" in cli("jobs").err
    assert "Cancelled 1,201 jobs" in cli("cancel", "--all").out
    assert "Retried 1,201 jobs" in cli("retry", "--state", "cancelled").out
    assert len(cli.json("jobs", "--state", "ready", "--limit", 0)) == 1201


def test_a_malformed_row_of_another_program_is_still_listed(cli):
    cli("migrate")
    db = sqlite3.connect(cli.project.database)
    db.execute(
        "INSERT INTO fusee_job (task, args, due, priority) VALUES ('x', '{oops', 'soon', 'high')"
    )
    db.commit()
    db.close()
    assert [(job["args"], job["due"]) for job in cli.json("jobs")] == [("{oops", None)]
    assert "{oops" in cli("jobs").out + cli("show", 1).out
    assert cli.json("queues")[0]["ready"] == 1
    assert "is ready" in cli("why", 1).out


def test_logs_give_a_pipe_the_very_bytes(cli):
    cli(
        "add",
        "x",
        "--manual",
        *cli.python("import sys; sys.stdout.buffer.write(bytes(range(256)))"),
    )
    cli("trigger", "x")
    assert "has not started" in cli("logs", 1).err
    cli.real("run", "--drain")
    assert cli.process("logs", "x").stdout == bytes(range(256))


def test_logs_follow_a_job_to_its_end_and_a_name_through_its_runs(cli):
    cli("add", "x", "--manual", *cli.holding())
    job = cli.json("trigger", "x")["job"]
    of_job, of_name = cli.spawn("logs", "-f", job), cli.spawn("logs", "-f", "x")
    cli.start()
    for follower in (of_job, of_name):
        follower.logged("holding")
    assert cli.schedule("x")["status"] == "RUNNING"
    cli.project.release("go")
    assert of_job.wait() == 0
    until(lambda: cli.json("trigger", "x")["created"])
    of_name.logged("-- done", times=2)
    assert [of_job.log().count(word) for word in ("holding", "free")] == [1, 1]
    assert [of_name.log().count(word) for word in ("holding", "free")] == [2, 2]
    assert cli("logs", "x", "-n", 2).out.split() == ["holding", "free"] * 2


def test_logs_follow_a_loop_from_call_to_call(cli):
    cli.project.load("""
        @app.loop(idle="300ms")
        def watch():
            print("second" if released("go") else "first")
    """)
    cli.project.start()
    until(lambda: "first" in cli("logs", "watch").out)
    assert "in a loop" in cli("why", "watch").out
    (follower := cli.spawn("logs", "-f", "watch")).logged("first")
    cli.project.release("go")
    follower.logged("second")
