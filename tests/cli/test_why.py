"""`fusee why` names the cause, and the command that it suggests ends it."""

import os
import re
import shlex

import pytest
from support.waiting import until

RARELY = ("--cron", "0 0 29 2 *")


def says(cli, subject, text):
    return until(lambda: text in (out := cli("why", subject).out) and out, what=repr(text))


def follow_advice(cli, answer, verb):
    cli(*shlex.split(re.search(rf"`fusee ({verb} [^`]*)`", answer)[1]))


def test_no_live_node_and_a_dead_ones_job(cli):
    cli("add", "x", *RARELY, *cli.holding())
    answer = cli("--db", "store.db", "why", "x").out
    assert "No node is alive, so nothing runs. `fusee --db store.db run`" in answer
    assert "It has not run since it was added" in answer
    assert "It is next due at 20" in answer
    cli("trigger", "x")
    node = cli.start()
    assert "No node is alive" not in says(cli, "x", "has been running")
    node.kill(everything=True)
    says(cli, "x", "which has died")
    assert [node["alive"] for node in cli.json("nodes")] == [False]


def test_a_paused_queue_and_the_skips_that_follow(cli):
    cli("add", "x", "--every", "100ms", "--queue", "reports", "--", "echo ran")
    assert "Did you mean 'reports'?" in cli("pause", "report").err
    assert "Warning" not in cli("pause", "reports").err
    cli.start()
    answer = says(cli, "x", "had not finished")
    assert answer.count("The queue reports has been paused for") == 1
    assert cli.schedule("x")["reason"] == "its queue reports is paused"
    follow_advice(cli, answer, "resume")
    says(cli, "x", "and succeeded")


def test_back_off_halt_and_off(cli):
    cli("add", "flaky", "--every", "100ms", *cli.python("exit('no luck')"))
    cli("add", "fatal", "--every", "100ms", "--halt-exit", 9, *cli.python("exit(9)"))
    cli.start()
    answer = says(cli, "flaky", "while it backed off")
    assert all(
        text in answer for text in ("flaky is ERROR", "no luck", "never succeeded", "on flaky`")
    )
    answer = says(cli, "fatal", "It has been halted for")
    assert "next due" not in answer
    cli("edit", "fatal", "--", "echo mended")
    follow_advice(cli, answer, "on")
    says(cli, "fatal", "and succeeded")
    cli("off", "fatal")
    says(cli, "fatal", "It was switched off by an operator at")


def test_an_unknown_task_and_a_queue_that_no_node_serves(cli):
    cli("add", "resize", "--manual", "--queue", "images", "--", "true")
    cli.start("--queues", "default")
    job = cli.json("enqueue", "resize")["id"]
    says(cli, job, "No live node serves the queue images")
    assert "Did you mean 'resize'?" in cli("enqueue", "resise").err
    until(lambda: cli.json("queues")[0]["unknown_tasks"] == ["resise"])
    follow_advice(cli, says(cli, "resise", "No live node knows a task 'resise'"), "cancel")
    says(cli, "resise", "was cancelled")


def test_a_limit_a_rate_and_a_needed_job(cli):
    cli("add", "one", "--manual", "--limit", 1, *cli.holding())
    cli("add", "slow", "--manual", "--rate", "1/h", "--", "echo ran")
    first, second, _, rated = (
        cli.json("enqueue", task)["id"] for task in ("one", "one", "slow", "slow")
    )
    last = cli.json("enqueue", "slow", "--after", second)["id"]
    cli.start()
    says(cli, rated, "may start 1 job every 1h")
    says(cli, last, f"`fusee why {second}` explains")
    follow_advice(cli, says(cli, second, f"It waits behind job {first}, running"), "cancel")
    says(cli, second, "has been running")


@pytest.mark.skipif(os.name != "posix", reason="sets a file's mode")
def test_a_command_that_no_node_trusts(cli):
    assert "Warning" not in cli("add", "mine", "--manual", "--", "true").err
    os.chmod(cli.project.database, 0o666)
    assert "--allow-stored-commands" in cli("add", "x", *RARELY, "--", "echo ran").err
    job = cli.json("trigger", "x")["job"]
    cli.start().logged("--allow-stored-commands")
    says(cli, "x", "No node trusts this command, since other users can write")
    assert cli.state(job) != "done"
    cli.start("--allow-stored-commands")
    assert "trusts" not in says(cli, "x", "and succeeded")
    assert cli("add", "y", "--manual", "--", "true").err == ""
