"""kill -9 of any of a node's processes, and jobs that kill their own."""

import os
import sqlite3
import subprocess

import psutil
import pytest
from support.project import alive
from support.waiting import until

import fusee

FAMILY = '''
    import psutil

    SLEEP = [sys.executable, "-c", "import time; time.sleep(600)"]

    def start_family(name):
        """A child, one in a session of its own, and an orphan in a session of its own."""
        pids = [os.getpid(), subprocess.Popen(SLEEP).pid]
        pids.append(subprocess.Popen(SLEEP, start_new_session=True).pid)
        code = (
            f"import subprocess as s; print(s.Popen({SLEEP}, start_new_session=True, "
            "stdout=s.DEVNULL).pid)"
        )
        pids.append(int(subprocess.check_output([sys.executable, "-c", code])))
        with open(os.path.join(HERE, f"family-{name}"), "w") as file:
            json.dump(pids, file)
        return pids

    def survivors(name):
        path = os.path.join(HERE, f"family-{name}")
        old = json.load(open(path)) if os.path.exists(path) else []
        return list(filter(lives, old))

    def lives(pid):
        try:
            return psutil.Process(pid).status() != "zombie"
        except psutil.NoSuchProcess:
            return False

    def work(name):
        left = survivors(name)
        note("start", name, left, [] if released("go") else start_family(name))
        hold("go")
'''
VICTIMS = """
    @app.task
    def long(name):
        work(name)

    @app.task(at_most_once=True)
    def mail():
        work("mail")

    CODE = f"import {__name__} as m; m.work('script')"
    script = app.command("script", [sys.executable, "-c", CODE])
"""


def interrupted_jobs(project, **settings):
    shop = project.load(FAMILY + VICTIMS)
    jobs = [shop.long.enqueue("a"), shop.long.enqueue("b"), shop.script.enqueue()]
    mail = shop.mail.enqueue()
    node = project.start(**settings)
    first = project.wait("start", count=4)
    return node, jobs, mail, first


def check_recovery(project, jobs, mail, first):
    again = project.wait("start", count=7)[4:]
    assert sorted(note.words[1] for note in again) == ["a", "b", "script"]
    assert [note.words[2] for note in again] == [[], [], []]  # no old copy, nor child of one
    for pid in (pid for note in again for pid in note.words[3][1:]):
        psutil.Process(pid).kill()  # a job that ends by itself leaves its children running
    project.release("go")
    for job in jobs:
        job.result("20s")
        assert job.attempts == 2 and job.history[0].error
    with pytest.raises(fusee.JobFailed, match="at_most_once"):
        mail.result("20s")
    assert len(project.notes("start", "mail")) == 1
    assert not [pid for note in first for pid in note.words[3] if alive(pid)]


@pytest.mark.parametrize("everything", [False, True], ids=["supervisor", "everything"])
def test_after_kill_9_and_a_restart_each_job_runs_again_with_no_old_copy(project, everything):
    # A lease longer than the test: on one machine the kernel says who is dead.
    node, jobs, mail, first = interrupted_jobs(project, lease="10m")
    node.kill(everything)
    project.start(lease="10m")
    check_recovery(project, jobs, mail, first)


def test_the_keeper_ends_every_job_when_the_supervisor_dies(local):
    node, _, _, first = interrupted_jobs(local)
    family = [process.pid for process in node.family()]
    node.kill()
    assert {pid for note in first for pid in note.words[3]} <= set(family)
    until(lambda: not any(map(alive, family)), what="the node's processes to end")


def test_a_node_replaces_its_killed_keeper(local):
    node, jobs, mail, first = interrupted_jobs(local)
    node.keeper.kill()
    check_recovery(local, jobs, mail, first)
    assert "the keeper died" in node.log()


def test_killed_workers_are_replaced_and_their_children_end(local):
    _, jobs, mail, first = interrupted_jobs(local)
    for note in first:
        psutil.Process(note.pid).kill()
    check_recovery(local, jobs, mail, first)


def test_a_running_node_takes_over_from_one_that_dies(local):
    node, jobs, mail, first = interrupted_jobs(local)
    local.start()
    node.kill(everything=True)
    check_recovery(local, jobs, mail, first)


@pytest.mark.skipif(os.environ.get("FUSEE_SPAWN") == "1", reason="no fork server")
def test_a_killed_fork_server_is_replaced_and_no_job_notices(local):
    shop = local.load("""
        @app.task
        def long():
            note("start")
            hold("go")
    """)
    first = shop.long.enqueue()
    node = local.start()
    [started] = local.wait("start")
    [server] = [process for process in node.keeper.children() if process.pid != started.pid]
    server.kill()
    node.logged("has loaded its app again")
    second = shop.long.enqueue()
    local.wait("start", count=2)
    local.release("go")
    assert [(job.result("20s"), job.attempts) for job in (first, second)] == [(None, 1)] * 2


@pytest.mark.parametrize(
    ("death", "cause"),
    [("import ctypes; ctypes.string_at(0)", "SIGSEGV"), ("os._exit(0)", "exited with code 0")],
)
def test_a_job_that_kills_its_worker_fails_after_three_crashes_and_harms_no_other(
    local, death, cause
):
    shop = local.load(f"""
        @app.task
        def step(n):
            note(n)
            if n == 700:
                note("child", subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
                {death}
    """)
    jobs = shop.step.enqueue_many({"n": n} for n in range(1500))
    local.drain(workers=2)
    poison = jobs.pop(700)
    assert (poison.state, poison.attempts) == ("failed", 3) and cause in poison.error
    runs = [note.words[0] for note in local.notes() if note.words[0] not in (700, "child")]
    assert sorted(runs) == [n for n in range(1500) if n != 700]
    assert {(job.state, job.attempts) for job in jobs} == {("done", 1)}
    assert not any(alive(note.words[1]) for note in local.notes("child"))


def test_sys_exit_is_a_result_and_not_a_crash(local):
    shop = local.load("""
        @app.task(retry=0)
        def leave(code):
            note()
            sys.exit(code)
    """)
    good, bad = shop.leave.enqueue(0), shop.leave.enqueue(3)
    local.drain(workers=1)
    assert (good.state, bad.state) == ("done", "failed") and "SystemExit: 3" in bad.error
    assert len({note.pid for note in local.notes()}) == 1


@pytest.mark.long
def test_a_job_that_keeps_killing_its_node_fails_alone(local):
    shop = local.load("""
        import psutil

        @app.task
        def innocent():
            note("innocent")
            hold("go")

        @app.task
        def poison():
            hold("together")
            time.sleep(0.1)
            psutil.Process(os.getppid()).parent().kill()
            time.sleep(600)
    """)
    poison, innocent = shop.poison.enqueue(), shop.innocent.enqueue()
    node = local.start()
    local.wait("innocent")
    local.release("together")
    for _ in range(8):
        until(lambda node=node: node.process.poll() or poison.state == "failed")
        if poison.state == "failed":
            break
        node = local.start(ready=False)
    local.release("go")
    assert "crashed 3 times" in poison.error
    innocent.result("20s")


def test_what_a_finished_job_left_running_on_purpose_is_left_alone(local):
    shop = local.load("""
        @app.task
        def launch():
            daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
            time.sleep(0.05)  # process start times are no finer than this
            return daemon.pid

        @app.task(timeout="100ms", retry=0)
        def hang():
            time.sleep(600)

        script = app.command("script", "sleep 600 & echo $!")
    """)
    node = local.start(workers=1)
    pids = [shop.launch.enqueue().result("20s")]
    (script := shop.script.enqueue()).result("20s")
    pids.append(int(script.history[0].output))
    try:
        with pytest.raises(fusee.JobFailed, match="timed out"):
            shop.hang.enqueue().result("20s")
        node.kill()
        local.drain()
        assert all(map(alive, pids))
    finally:
        for pid in pids:
            psutil.Process(pid).kill()


@pytest.mark.long
def test_repeated_kills_lose_nothing_and_leave_the_file_sound(local):
    shop = local.load("""
        @app.task
        def step(n):
            note(n)
    """)
    shop.step.enqueue_many({"n": n} for n in range(20_000))
    for round_ in range(1, 4):
        node = local.start(ready=False)
        until(lambda n=round_: (local.folder / "notes").exists() and len(local.notes()) > 300 * n)
        node.kill(everything=True)
    local.drain()
    assert {note.words[0] for note in local.notes()} == set(range(20_000))
    assert len(local.app.jobs(state="done")) == 20_000
    local.app.close()
    db = sqlite3.connect(local.database)
    assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    db.close()


@pytest.mark.skipif(os.name != "posix", reason="only a fork has a moment before its exec")
def test_recovery_ends_a_child_that_the_keeper_had_only_half_started(local):
    local.load()
    node = local.start()
    # Between fork and exec a child has its keeper's environment, and no record of its own.
    half_born = subprocess.Popen(
        ["sleep", "600"], env=node.keeper.environ(), start_new_session=True
    )
    try:
        node.kill(everything=True)
        local.drain()
        assert half_born.poll() == -9
    finally:
        half_born.kill()
        half_born.wait()


@pytest.mark.skipif(os.name != "posix", reason="Windows keeps a mapped file")
def test_a_worker_that_finds_its_node_s_ledger_gone_says_so_in_one_line(local):
    shop = local.load("work = app.task(name='work')(lambda: os.getpid())")
    node = local.start(workers=1)
    worker = psutil.Process(shop.work.enqueue().result(20))
    [ledger] = local.folder.glob("*-run/*.ledger")
    ledger.unlink()
    worker.kill()
    shop.work.enqueue()
    node.logged("A worker did not start")
    assert "Traceback" not in node.log()
