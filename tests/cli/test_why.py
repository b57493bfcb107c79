"""`fusee why` names the cause, and the command that it suggests ends it."""

import os
import re
import shlex
from contextlib import closing

import pytest
from support import manual
from support.waiting import until

import fusee
from fusee.model.jobs.steps import StepKind, StepRow, StepStatus
from fusee.model.nodes.coverage import Obstacle
from fusee.model.states import EndReason, WaitReason
from fusee.store.database import Database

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
    answer = says(cli, rated, "The rate is used up")
    assert "may start 1 job every 1h" in answer
    assert re.search(r"allows the next start at .* \(in (1h|59m)", answer)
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


def change_job(cli, table, job, **columns):
    """Puts a job's row into a state that would take a rare accident to reach."""
    with closing(Database(cli.project.database)) as database:
        row = (job, *columns.values())
        database.transact(lambda db: db.update(table, ["id", *columns], [row]))


WAITS = {
    WaitReason.DELAY: "waits for its time",
    WaitReason.RETRY: "Its next attempt is due",
    WaitReason.SNOOZE: "has snoozed",
    WaitReason.LOOP_PAUSE: "rests before its next call",
    WaitReason.WINDOW: "window, which opens",
    WaitReason.PROBATION: "is on probation",
    WaitReason.SHORTAGE: "was short of processes",
    WaitReason.BATCH: "waits for its batch",
    WaitReason.GATE: "Its limit has room",
    WaitReason.DEPENDENCIES: "for other jobs to finish",
    WaitReason.DUPLICATE_RUNNING: "has the same unique key",
    WaitReason.OVERLAP: "another run of its schedule",
    WaitReason.DEBOUNCE: "is debounced",
    WaitReason.ORDER: "in the order of its key",
    WaitReason.RESOURCE: "to give it its resources",
    WaitReason.SLEEP: "sleeps in its step",
    WaitReason.SIGNAL: "for the signal",
    WaitReason.CHILDREN: "for the children of its step",
}
STEP_KINDS = {
    WaitReason.SLEEP: StepKind.SLEEP,
    WaitReason.SIGNAL: StepKind.SIGNAL,
    WaitReason.CHILDREN: StepKind.CHILDREN,
}
ENDS = {
    EndReason.SUCCEEDED: "was done",
    EndReason.SKIPPED: "its condition was not met",
    EndReason.RESULT_REFUSED: "its result could not be stored",
    EndReason.RETRIES_SPENT: "after 0 attempts",
    EndReason.ABORTED: "rules out a retry",
    EndReason.CRASHED: "kept dying",
    EndReason.NOT_REPEATED: "may start only once",
    EndReason.MALFORMED: "not inserted correctly",
    EndReason.BY_HAND: "on request",
    EndReason.EXPIRED: "within its `expires`",
    EndReason.TOO_LATE: "no start that late",
    EndReason.DEPENDENCY_FAILED: "a job that it needs did not succeed",
    EndReason.DUPLICATE: "as a duplicate",
    EndReason.MERGED: "which had the same unique key",
    EndReason.REPLACED: "was replaced",
    EndReason.WITHDRAWN: "what it was made for has changed",
    EndReason.STOPPED: "its schedule's `stop_at`",
    EndReason.PARENT_CANCELLED: "whose child it is",
    EndReason.DEBOUNCED: "which was waiting with its key",
}


def wait_in_a_step(cli, job, kind):
    awaits = '["go"]' if kind is StepKind.SIGNAL else "[]"
    step = StepRow(job, 1, int(kind), int(StepStatus.WAITING), 0, 1, "wait", awaits=awaits)
    with closing(Database(cli.project.database)) as database:
        database.transact(lambda db: db.upsert("fusee_step", StepRow._fields, [step]))


def test_every_wait_reason_has_its_own_sentence_and_name(cli):
    cli("add", "x", "--manual", "--", "true")
    job = cli.json("enqueue", "x")["id"]
    for reason in WaitReason:
        gate = 1 if reason is WaitReason.GATE else None
        change_job(cli, "fusee_job", job, state=reason.state, wait_reason=int(reason), gate=gate)
        if reason in STEP_KINDS:
            wait_in_a_step(cli, job, STEP_KINDS[reason])
        answer = cli("why", job).out
        assert [one for one in WaitReason if WAITS[one] in answer] == [reason]
        assert cli.json("show", job)["wait_reason"] == reason.name.lower()
        assert f"`{reason.name.lower()}`" in manual.page("monitoring.md")


def test_every_end_reason_has_its_own_sentence_and_name(cli):
    cli("add", "x", "--manual", "--", "true")
    job = cli.json("enqueue", "x")["id"]
    cli("cancel", job)
    for reason in EndReason:
        change_job(cli, "fusee_history", job, state=reason.state, end_reason=int(reason))
        answer = cli("why", job).out
        assert [one for one in EndReason if ENDS[one] in answer] == [reason]
        assert reason.name.lower() in cli("show", job).out
        assert f"`{reason.name.lower()}`" in manual.page("monitoring.md")


def test_every_obstacle_has_its_own_sentence(any_cli):
    cli = any_cli
    shop = cli.project.load("resize = app.task(name='resize')(lambda path: None)")
    jobs = {Obstacle.NO_NODE: shop.resize.enqueue("a.png")}
    says(cli, jobs[Obstacle.NO_NODE].id, "No node is alive")
    cli("pause", "held")
    cli.project.start(queues="default,held")
    jobs[Obstacle.PAUSED] = shop.resize.using(queue="held").enqueue("a.png")
    says(cli, jobs[Obstacle.PAUSED].id, "The queue held has been paused")
    jobs[Obstacle.UNSERVED_QUEUE] = shop.resize.using(queue="other").enqueue("a.png")
    says(cli, jobs[Obstacle.UNSERVED_QUEUE].id, "No live node serves the queue other")
    jobs[Obstacle.UNKNOWN_TASK] = shop.app.enqueue("crop")
    says(cli, jobs[Obstacle.UNKNOWN_TASK].id, "No live node knows a task 'crop'")
    with closing(fusee.App(cli.project.database)) as newer:
        jobs[Obstacle.UNFIT_ARGUMENTS] = newer.enqueue("resize", kwargs={"path": "a", "width": 4})
    assert "width" in says(cli, jobs[Obstacle.UNFIT_ARGUMENTS].id, "accepts these arguments")
    jobs[Obstacle.NO_HOST] = shop.resize.using(hosts="gpu*").enqueue("a.png")
    says(cli, jobs[Obstacle.NO_HOST].id, "It runs only on gpu*, and no live node has such a host")
    cli("pause", "--all", "--wait")
    jobs[Obstacle.MAINTENANCE] = shop.resize.enqueue("a.png")
    says(cli, jobs[Obstacle.MAINTENANCE].id, "has been in maintenance for")
    assert set(jobs) == set(Obstacle)


def test_a_duplicate_names_the_job_that_does_its_work(cli):
    shop = cli.project.load("sync = app.task(name='sync', unique=True)(lambda: None)")
    first = shop.sync.using(delay="1h").enqueue()
    with closing(Database(cli.project.database)) as database:
        row = ("sync", "{}")
        [second] = database.transact(
            lambda db: db.insert("fusee_job", ["task", "args"], [row], ids=True)
        )
    cli.project.drain()
    assert cli.json("show", second)["replaced_by"] == first.id
    assert f"`fusee why {first.id}` explains the job that does its work" in cli("why", second).out


def test_a_job_that_waits_behind_another_suspect_is_said_to_be_on_probation(cli):
    cli("add", "transcode", "--manual", *cli.holding())
    first, second = (cli.json("enqueue", "transcode")["id"] for _ in range(2))
    for job in first, second:
        change_job(cli, "fusee_job", job, suspect=8)
    cli.start()
    says(cli, first, "has been running")
    assert "each of the last 8 times" in says(cli, second, "is on probation")
