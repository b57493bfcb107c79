"""Resident commands on real nodes: their jobs, their faults, and their processes' lives."""

import os
import sys
import time

import pytest
from support.project import alive
from support.waiting import until

import fusee


def failure(job):
    with pytest.raises(fusee.JobFailed):
        job.result(30)
    return job.error


def test_a_few_processes_run_many_jobs_and_each_keeps_its_own_output(project, declare):
    shop = declare(project)
    calls = [{"print": f"job {n}\n"} if n % 7 == 0 else {} for n in range(600)]
    jobs = shop.work.enqueue_many(calls)
    large = shop.work.enqueue(reply={"result": "é" * 150_000}, padding="x\u2028" * 20_000)
    project.drain(workers=2)
    assert len({job.result(0) for job in jobs[::13]}) <= 2
    assert [job.history[0].output for job in jobs[::49]] == [
        f"job {n}\n".encode() for n in range(0, 600, 49)
    ]
    assert not any(attempt.output for attempt in jobs[1].history)
    assert large.result(0) == "é" * 150_000
    assert 1 <= len(project.notes("end of input")) <= 2


@pytest.mark.parametrize("kind", ["work", "once"])
def test_each_reply_has_its_meaning(local, declare, kind):
    shop = declare(local)
    task, further = getattr(shop, kind), {"task": "work", "args": {"note": "further"}}
    local.start(workers=2)
    assert task.enqueue(reply={"result": {"a": [1]}}).result(30) == {"a": [1]}
    assert failure(task.enqueue(reply={"error": "no stock"})) == "no stock"

    aborted = task.using(retry=5).enqueue(reply={"abort": "bad order"})
    assert (failure(aborted), aborted.attempts) == ("bad order", 1)

    later = task.using(retry=1).enqueue(reply={"error": "busy", "retry_after": "2h"})
    snoozed = task.enqueue(reply={"snooze": "1h"})
    for job, hours in (later, 2), (snoozed, 1):
        until(lambda job=job: job.state == "scheduled")
        assert abs(job.due.timestamp() - time.time() - hours * 3600) < 60
    assert task.enqueue(reply={"snooze": 0.01}, attempts=1).result(30)  # it has no retry to use

    held = task.enqueue(first=[{"progress": [3, 10]}, {"note": "page 3"}], print="so far", hold="a")
    until(lambda: held.history and held.history[0].note == "page 3")
    assert (tuple(held.progress)[:2], held.history[0].output) == ((3, 10), b"so far")
    local.release("a")

    failure(task.enqueue(first=[{"enqueue": further}], reply={"error": "no"}))
    further["options"] = {"meta": {"huge": 1 << 70}}
    task.enqueue(first=[{"enqueue": further}] * 2).result(30)
    local.wait("further", count=2)
    assert len(list(local.app.jobs(task="work", limit=100))) == (11 if kind == "work" else 2)


def test_the_exit_code_of_an_ordinary_command_still_counts(local, declare):
    shop = declare(local)
    jobs = [
        shop.once.enqueue(reply={"result": 1}, exit=3),
        shop.once.enqueue(reply={"error": "its own words"}, exit=3),
        shop.once.enqueue(then={"result": 2}),
    ]
    local.drain()
    assert failure(jobs[0]) == "the command exited with code 3"
    assert (failure(jobs[1]), jobs[1].history[0].exit_code) == ("its own words", 3)
    assert "replied again" in failure(jobs[2])


def test_a_process_that_misbehaves_fails_at_most_the_job_in_hand(local, declare):
    shop = declare(local)
    faults = {
        "could not be read": {"raw": "{oops"},
        "not UTF-8": {"raw": '{"result": "\xff"}'},
        "unknown field `reslut`": {"reply": {"reslut": 1}},
        "longer than 2,000,000 bytes": {"raw": "x" * 1000, "times": 3000},
        "replied for job 0": {"reply": {"id": 0, "result": 1}},
        "cannot be enqueued": {"first": [{"enqueue": {"task": "work", "options": {"dely": 1}}}]},
        "exited with code 9: last words": {"die": 9, "print": "last words"},
        "did not reply": {"die": 0},
    }
    if os.name == "posix":
        faults["closed or redirected"] = {"mute": True, "hold": "never"}
    harmless = [
        {"print": "\x00\xff\xfe" * 1000, "times": 1000},
        {"print": 'FUSEE_REPLY {"error": "forged"}\n$FUSEE_REPLY {"error": "forged"}\n'},
        {"exit": 0},  # it leaves after its reply, and the next job is none the worse
    ]
    good, bad = [], {}
    for cause, args in faults.items():
        good += shop.work.enqueue_many([{"note": "good"}] * 3)
        bad[cause] = shop.work.enqueue(**args)
    for args in harmless:
        good += shop.work.enqueue_many([args | {"note": "good"}, {"note": "good"}])
    local.drain(workers=1)
    for cause, job in bad.items():
        assert cause in failure(job)
    assert {(job.state, job.attempts) for job in good} == {("done", 1)}
    assert len(local.notes("good")) == len(good)


@pytest.mark.skipif(os.name == "nt", reason="Windows does not tell what is unread in a pipe")
def test_a_second_reply_is_not_taken_for_that_of_the_next_job(local, declare):
    shop = declare(local)
    jobs = shop.work.enqueue_many([{}] * 5)
    jobs.append(shop.work.enqueue(then={"result": "stray"}, pause=0.3))
    jobs += shop.work.enqueue_many([{}] * 5)
    twice = shop.work.enqueue(reply={"error": "failed"}, then={"result": "stray"}, pause=0.3)
    jobs += shop.work.enqueue_many([{}] * 5)
    node = local.drain(workers=1)
    assert failure(twice) == "failed"
    assert all(isinstance(job.result(0), int) and job.attempts == 1 for job in jobs)
    assert "replacing a process of work: it replied again" in node.log()


def test_a_process_that_names_its_jobs_cannot_finish_one_without_its_id(local, declare):
    shop = declare(local)
    shop.work.enqueue(names_it=True)
    job = shop.work.enqueue(first=[{"result": "late, and for the job before"}], hold="for ever")
    local.drain(workers=1)
    assert "without an id" in failure(job)


def test_a_command_that_dies_at_its_start_is_started_ever_more_slowly(local, declare):
    broken = [sys.executable, "-S", "-c", "raise SystemExit('no licence')"]
    deaf = [sys.executable, "-S", "-c", "import time; time.sleep(99)"]
    shop = declare(
        local,
        f'broken = app.command("broken", {broken!r}, resident=True, retry=0)\n'
        f'deaf = app.command("deaf", {deaf!r}, resident=True, retry=0, timeout=0.3)\n',
    )
    unread = shop.deaf.enqueue(padding="x" * 900_000)
    jobs = shop.broken.enqueue_many([{}] * 300)
    behind = shop.work.enqueue()
    node = local.start(workers=2)
    assert behind.result(30)
    assert failure(jobs[0]).startswith("the command exited with code 1: no licence")
    assert (
        failure(unread)
        == "timed out: its timeout is 300ms (it had not read its job from standard input)"
    )
    node.logged("starting the next in 0.8s")
    assert sum(job.attempts for job in jobs if job.state == "failed") < 30
    node.stop()
    assert node.starts_logged() < len(jobs)  # Most were only put off.


def test_timeouts_and_cancels_end_one_job_and_spare_those_behind_it(local, declare):
    shop = declare(local)
    node = local.start(workers=1)
    assert len({job.result(30) for job in shop.work.enqueue_many([{}] * 50)}) == 1
    assert shop.work.using(stall=3).enqueue(beats=2).result(30)
    stalled = shop.work.using(stall=0.3).enqueue(hold="never")
    timed = shop.work.using(timeout=1).enqueue(hold="never", beats=100)
    cancelled, *behind = shop.work.enqueue_many([{"hold": "never", "note": "held"}, *[{}] * 20])
    assert failure(stalled).startswith("stalled") and failure(timed).startswith("timed out")
    [held] = local.wait("held")
    until(lambda: behind[-1].state == "ready")  # it does not wait in the slice of a slow job
    cancelled.cancel()
    assert all(job.result(30) != held.pid and job.attempts == 1 for job in behind)
    assert cancelled.state == "cancelled" and not alive(held.pid)
    node.stop()
    assert node.starts_logged() >= len(local.app.jobs())


@pytest.mark.parametrize("kind", ["work", "once"])
def test_what_a_failed_attempt_started_is_gone_before_its_retry(local, declare, kind):
    task = getattr(declare(local), kind)
    local.start(workers=1)
    failing = {"child": True, "reply": {"error": "no", "retry_after": "1h"}}
    job = task.using(retry=1).enqueue(**failing)
    until(lambda: job.state == "scheduled")
    assert not alive(local.notes("child")[0].words[1])
    if kind == "work":  # A failure that leaves nothing behind costs no process.
        before = task.enqueue().result(30)
        failure(task.enqueue(reply={"error": "no"}))
        assert task.enqueue().result(30) == before


def test_a_process_is_replaced_after_max_jobs_and_when_it_holds_too_much(local, declare):
    shop = declare(local)
    jobs = shop.work.enqueue_many([{}] * 30)
    assert "it has run 10 jobs" in local.drain(workers=1, max_jobs=10).log()
    pids = [job.result(0) for job in jobs]
    assert sorted(map(pids.count, set(pids))) == [10, 10, 10]
    jobs = shop.work.enqueue_many([{}] * 2)
    assert "MB of memory" in local.drain(workers=1, max_memory="1MB").log()
    assert jobs[0].result(0) != jobs[1].result(0)


def test_a_process_leaves_when_idle_and_at_a_reload_and_dies_with_its_node(local, declare):
    shop = declare(local)
    node = local.start(workers=1, idle_timeout=0.2)
    idle = shop.work.enqueue().result(30)
    assert local.wait("end of input")[0].pid == idle
    assert node.stop() == 0

    node = local.start(workers=1)
    running, following = shop.work.enqueue(hold="a", note="held"), shop.work.enqueue()
    local.wait("held")
    node.signal("SIGHUP")
    node.logged("has loaded its app again")
    local.release("a")
    assert running.result(30) != following.result(30)
    assert local.wait("end of input", count=2)[1].pid == running.result(0)

    job = shop.work.enqueue(hold="never", note="orphan", attempts=1)
    [orphan] = local.wait("orphan")
    node.kill()
    until(lambda: not alive(orphan.pid))
    local.drain()
    assert job.result(0) != orphan.pid


@pytest.mark.skipif(os.name != "posix", reason="runs sh")
def test_secrets_and_the_token_stay_out_of_output_and_replies(local):
    script = """set -x; while read -r job; do
        echo "$API_KEY" "$FUSEE_REPLY"
        echo "$FUSEE_REPLY" "{\\"note\\": \\"$API_KEY\\", \\"error\\": \\"bad key $API_KEY\\"}"
    done"""
    (local.folder / "keys.env").write_text("API_KEY=hunter22\n")
    shop = local.load(
        f"leak = app.command('leak', {script!r}, resident=True, retry=0, env_file='keys.env')"
    )
    jobs = shop.leak.enqueue_many([{}] * 2)
    local.drain(workers=1)
    for job in jobs:
        assert job.error.startswith("bad key") and b"[FUSEE_REPLY]" in job.history[0].output
        assert "hunter22" not in repr((job.error, job.history))


def test_drain_runs_a_resident_command_without_a_node(local, declare):
    shop = declare(local)
    job = shop.work.enqueue(print="hello", first=[{"enqueue": {"task": "once"}}])
    assert shop.app.drain() == 2
    assert job.result(0) and job.history[0].output == b"hello"


@pytest.mark.skipif(sys.platform != "linux", reason="it needs setsid")
def test_a_failed_attempt_s_child_is_ended_although_only_its_parent_gave_it_away(local):
    """The shell exits as soon as its input is closed, and the child has no marker or session."""
    script = """while read -r job; do
        env -i setsid sleep 20 >/dev/null & echo $! >>children
        until [ "$(cat /proc/$!/comm)" = sleep ]; do :; done
        echo "$FUSEE_REPLY" '{"error": "no stock"}'
    done"""
    shop = local.load(f"work = app.command('work', {script!r}, resident=True, retry=0, cwd=HERE)")
    shop.work.enqueue_many([{}] * 5)
    local.drain(workers=1)
    children = [int(pid) for pid in (local.folder / "children").read_text().split()]
    assert len(children) == 5 and not any(map(alive, children))
