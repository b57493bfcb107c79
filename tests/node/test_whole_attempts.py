"""Nothing of a failed attempt runs beside its retry, and nothing else is ended with it."""

import os
import sys
import textwrap

import psutil
import pytest
from support.project import alive
from support.waiting import until

from fusee.admin.explain import health
from fusee.alerts import checks
from fusee.cli.main import main
from fusee.store.queries import problem_queries, problems
from fusee.system.processes import identity, tree

posix_only = pytest.mark.skipif(os.name == "nt", reason="it needs a POSIX shell or signals")

HELPERS = """
import ctypes, multiprocessing, threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
import psutil

SLEEPER = [sys.executable, "-c", "import time; time.sleep(60)"]
retried = app.task(retry=fusee.Exponential(1, delay="1ms"), grace="300ms")

def is_first():
    return fusee.current().attempt == 1

def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False

def work():
    note("begin")
    hold("go")
    note("end")

async def begun():
    while not os.path.exists(os.path.join(HERE, "notes")):
        await asyncio.sleep(0.005)
"""


def load(project, source):
    return project.load(HELPERS + textwrap.dedent(source))


def words(project):
    return [note.words[0] for note in project.notes()]


def release_once_it_waits(project, job):
    def says_that_it_waits():
        return job.history and b"1 call in an executor" in (job.history[0].output or b"")

    until(says_that_it_waits, what="the attempt to say what it waits for")
    project.release("go")


@pytest.mark.parametrize("task", ["gathers", "creates", "decorated"])
def test_the_tasks_of_a_failed_attempt_are_cancelled_and_awaited(local, task):
    shop = load(
        local,
        """
        async def branch():
            try:
                await asyncio.sleep(60)
            finally:
                await asyncio.wait_for(asyncio.sleep(0.1), 20)
                note("cleaned up")

        async def fail():
            await asyncio.sleep(0)
            raise ValueError("no stock")

        async def body():
            if is_first():
                await asyncio.gather(branch(), fail())
            note("retry")

        @retried
        async def gathers():
            await body()

        @retried
        def decorated():
            return body()

        @retried
        async def creates():
            if is_first():
                asyncio.create_task(branch())
                await fail()
            note("retry")
    """,
    )
    job = getattr(shop, task).enqueue()
    local.drain(workers=1)
    assert words(local) == ["cleaned up", "retry"]
    assert "no stock" in job.history[0].error


def test_a_shielded_coroutine_finishes_before_the_retry(local):
    shop = load(
        local,
        """
        async def commit():
            await asyncio.sleep(0.2)
            note("committed")

        @retried
        async def job():
            if is_first():
                await asyncio.wait_for(asyncio.shield(commit()), 0.01)
            note("retry")
    """,
    )
    shop.job.enqueue()
    local.drain(workers=1)
    assert words(local) == ["committed", "retry"]


@pytest.mark.parametrize(
    "call",
    [
        "asyncio.to_thread(work)",
        "loop.run_in_executor(ThreadPoolExecutor(1), work)",
        "loop.run_in_executor(ProcessPoolExecutor(1, multiprocessing.get_context('spawn')), work)",
    ],
)
def test_a_call_that_was_given_up_on_returns_before_the_retry(local, call):
    shop = load(
        local,
        f"""
        @retried
        async def job():
            if is_first():
                loop = asyncio.get_running_loop()
                call = asyncio.ensure_future({call})
                await begun()
                await asyncio.wait_for(call, 0.01)
            note("retry")
    """,
    )
    job = shop.job.enqueue()
    local.start(workers=1)
    release_once_it_waits(local, job)
    job.result("20s")
    assert words(local) == ["begin", "end", "retry"]


def test_a_plain_function_s_call_in_a_pool_returns_before_the_retry(local):
    shop = load(
        local,
        """
        pool = ThreadPoolExecutor(2)

        @retried
        def job():
            if is_first():
                pool.submit(work).result(0.01)
            note("retry")
    """,
    )
    job = shop.job.enqueue()
    local.start(workers=1)
    release_once_it_waits(local, job)
    job.result("20s")
    assert words(local) == ["begin", "end", "retry"]


def test_a_sync_to_async_call_keeps_its_job_s_place_after_a_timeout(local):
    shop = load(
        local,
        """
        from asgiref.sync import sync_to_async

        @app.task(timeout="300ms", grace="30s", retry=0, limit=1)
        async def job(is_slow):
            if is_slow:
                await sync_to_async(work)()
            note("next")
    """,
    )
    slow, following = shop.job.enqueue(True), shop.job.enqueue(False)
    local.start(workers=1)
    release_once_it_waits(local, slow)
    following.result("20s")
    assert words(local) == ["begin", "end", "next"]
    assert "timed out" in slow.error


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_timeout_ends_the_wait_for_a_call_that_never_returns(local, kind):
    shop = load(
        local,
        f"""
        @app.task(timeout="300ms", grace="100ms", retry=0)
        {kind} job():
            ThreadPoolExecutor(1).submit(work)
            raise ValueError
    """,
    )
    job = shop.job.enqueue()
    local.drain(workers=1)
    assert "timed out" in job.error
    assert not alive(local.notes("begin")[0].pid)


@pytest.mark.parametrize(
    ("kind", "start"),
    [
        ("def", "popen"),
        ("def", "in_pool"),
        ("def", "in_thread"),
        ("def", "process"),
        ("async def", "popen"),
        pytest.param("def", "posix_spawn", marks=posix_only),
        pytest.param("def", "c_fork", marks=posix_only),
        pytest.param("async def", "c_orphan", marks=posix_only),
        pytest.param("def", "deaf", marks=posix_only),
        pytest.param("def", "orphan", marks=posix_only),
        pytest.param("def", "system", marks=posix_only),
        pytest.param("def", "fork", marks=posix_only),
    ],
)
def test_the_processes_of_a_failed_attempt_are_gone_before_the_retry(local, kind, start):
    if start in ("orphan", "system", "c_orphan") and tree.MARKER_MAY_BE_HIDDEN:
        pytest.skip("this system hides the environment of its own programs")
    shop = load(
        local,
        f"""
        def popen():
            return subprocess.Popen(SLEEPER).pid

        def in_pool():
            return ThreadPoolExecutor(1).submit(popen).result()

        def in_thread():
            pids = []
            thread = threading.Thread(target=lambda: pids.append(popen()))
            thread.start()
            thread.join()
            return pids[0]

        def process():
            child = multiprocessing.get_context("spawn").Process(target=time.sleep, args=[60])
            child.start()
            return child.pid

        def deaf():
            script = "trap '' TERM; echo; exec sleep 60"
            child = subprocess.Popen(script, shell=True, stdout=subprocess.PIPE)
            child.stdout.readline()
            return child.pid

        def orphan():
            return int(subprocess.check_output("sleep 60 >/dev/null & echo $!", shell=True))

        def system():
            assert os.system("sleep 60 & echo $! > 'pid'; exit 3") == 3 << 8
            return int(open("pid").read())

        def posix_spawn():
            return os.posix_spawn(sys.executable, SLEEPER, os.environ, setsid=True)

        def c_fork():
            libc = ctypes.PyDLL(None)
            if pid := libc.fork():
                return pid
            libc.execlp(b"sleep", b"sleep", b"60", None)

        def c_orphan():
            ctypes.CDLL(None).system(b"sleep 60 & echo $! > pid")
            return int(open("pid").read())

        def fork():
            if pid := os.fork():
                return pid
            time.sleep(60)
            os._exit(0)

        @retried
        {kind} job():
            if is_first():
                note("started", {start}())
                raise ValueError("no stock")
            return is_running(json.loads(open("notes").readline())[0][1])
    """,
    )
    job = shop.job.enqueue()
    local.drain(workers=1)
    assert job.result() is False
    assert "no stock" in job.history[0].error


@posix_only
def test_a_process_from_c_is_spared_while_it_may_be_a_hook_s_or_a_neighbour_s(local):
    shop = load(
        local,
        """
        def c_process():
            libc = ctypes.PyDLL(None)
            return libc.fork() or libc.execlp(b"sleep", b"sleep", b"60", None)

        @app.on_worker_start
        def start():
            note("hook", c_process())

        @app.task(threaded=True, retry=0)
        def neighbour():
            note("begin")
            hold("fork")
            note("neighbour", pid := c_process())
            hold("go")
            was_running = is_running(pid)
            os.kill(pid, signal.SIGKILL)
            return was_running

        @app.task(threaded=True, retry=0)
        def failing():
            note("begin")
            hold("fail")
            raise ValueError("no stock")
    """,
    )
    neighbour, failing = shop.neighbour.enqueue(), shop.failing.enqueue()
    local.start(workers=1)
    local.wait("begin", count=2)
    local.release("fork")
    pid = local.wait("neighbour")[0].words[1]
    local.release("fail")
    until(lambda: f"process {pid}".encode() in failing.history[0].output)
    local.release("go")
    assert neighbour.result("20s") is True
    until(lambda: failing.state == "failed")
    assert alive(local.notes("hook")[0].words[1])


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_the_threads_of_a_failed_attempt_are_gone_before_the_retry(local, kind):
    shop = load(
        local,
        f"""
        def finishes():
            time.sleep(0.05)
            note("finishes", "end")

        def loops():
            try:
                hold("never")
            finally:
                note("loops", "end")

        def blocks():
            note("blocks", os.getpid())
            time.sleep(600)

        @retried
        {kind} job(name):
            if is_first():
                threading.Thread(target=globals()[name]).start()
                raise ValueError("no stock")
            notes = [json.loads(line)[0] for line in open("notes")]
            said = next(word for thread, word in notes if thread == name)
            return said == "end" or not is_running(said)
    """,
    )
    jobs = [shop.job.enqueue(name) for name in ("finishes", "loops", "blocks")]
    local.drain(workers=1)
    assert [job.result() for job in jobs] == [True] * 3
    assert all("no stock" in job.history[0].error for job in jobs)


def test_why_health_and_an_alert_name_what_holds_a_job_s_place(project, capfd, monkeypatch):
    shop = load(
        project,
        """
        @retried
        def job():
            if is_first():
                ThreadPoolExecutor(1).submit(work)
                raise ValueError("no stock")
    """,
    )
    job = shop.job.enqueue()
    project.start(workers=1)
    held_by = f"1 call in an executor of worker process {project.wait('begin')[0].pid}"

    def why():
        main(["--db", project.database, "why", str(job.id)])
        return " ".join(capfd.readouterr().out.split())

    until(lambda: held_by in why(), what="why to name the call")
    store = project.app.store
    assert health.check(store).ok
    monkeypatch.setattr(problems, "_LATE", 0)
    [finding] = health.check(store).problems
    assert finding.kind == "cannot end" and held_by in finding.reason
    assert finding.kind in checks.WorkThatCannotStart._KINDS
    project.release("go")
    job.result("20s")
    assert health.check(store).ok


@posix_only
def test_a_process_that_outlives_kill_is_named_and_its_job_keeps_its_place(local):
    (local.folder / "sitecustomize.py").write_text(
        textwrap.dedent("""
        import os, signal

        def kill(pid, number, real=os.kill):  # as for a process of another user
            if not os.path.exists(f"spared-{pid}"):
                return real(pid, number)
            raise PermissionError

        os.kill = kill
    """)
    )
    shop = local.load("""
        job = app.command("job", "touch spared-$$; echo $$; exec sleep 60", grace=0, retry=0)
    """)
    job = shop.job.enqueue()
    local.start(env={"PYTHONPATH": str(local.folder)})
    pid = int(until(lambda: job.history and job.history[0].output))
    job.cancel()
    store = local.app.store
    [held] = until(lambda: store.read(lambda db: problem_queries.held_jobs(db, store.app)))
    assert (held.by, job.state) == (f"process {pid}, which KILL has not ended", "running")
    (local.folder / f"spared-{pid}").unlink()
    until(lambda: job.state == "cancelled")


def test_a_spawned_worker_ends_a_failed_attempt_s_process(local):
    shop = load(
        local,
        """
        if "FUSEE_RUN" in os.environ:  # An app that starts a thread on import cannot be forked.
            threading.Thread(target=time.sleep, args=[60], daemon=True).start()

        @app.task(retry=0)
        def job():
            note(subprocess.Popen(SLEEPER).pid, sys.modules["__main__"].__spec__.name)
            raise ValueError
    """,
    )
    shop.job.enqueue()
    local.drain(workers=1)
    pid, program = local.notes()[0].words
    assert program == "fusee.worker.main"
    assert not alive(pid)


def test_a_task_that_swallows_its_cancel_is_cancelled_again_after_the_grace(local):
    shop = load(
        local,
        """
        async def stubborn():
            try:
                await asyncio.sleep(60)
            except asyncio.CancelledError:
                note("swallowed")
            await asyncio.sleep(600)

        @retried
        async def job():
            if is_first():
                asyncio.create_task(stubborn())
                await asyncio.sleep(0)
                raise ValueError
            note("retry")
    """,
    )
    local.start(workers=1)
    shop.job.enqueue().result("20s")
    assert words(local) == ["swallowed", "retry"]


@posix_only
def test_a_failed_command_s_children_get_term_and_then_kill_before_the_retry(local):
    (local.folder / "job.sh").write_text("""
        if [ "$FUSEE_ATTEMPT" = 2 ]; then
            ps -o stat= -p "$(cat deaf)" | grep -v Z >> log
            echo retry >> log
            exit 0
        fi
        mkfifo ready
        (trap 'echo term >> log; exit' TERM; echo > ready; while :; do sleep 0.1; done) &
        read line < ready
        trap '' TERM
        sleep 60 &
        echo $! > deaf
        exit 3
    """)
    shop = local.load("""
        job = app.command("job", "sh job.sh", retry=fusee.Exponential(1, delay="1ms"), grace="1s")
    """)
    job = shop.job.enqueue()
    local.drain(workers=1)
    assert (local.folder / "log").read_text().split() == ["term", "retry"]
    assert not alive(int((local.folder / "deaf").read_text()))
    assert "code 3" in job.history[0].error


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_failure_spares_the_processes_of_hooks_earlier_jobs_and_pools(local, kind):
    shop = load(
        local,
        f"""
        pools = []

        @app.on_worker_start
        def start():
            note("kept", subprocess.Popen(SLEEPER).pid)
            pools.append(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))

        @app.task(retry=0)
        {kind} job(fails):
            if not fails:
                ThreadPoolExecutor(1).submit(hold, "never")
                return note("kept", subprocess.Popen(SLEEPER).pid)
            note("kept", pools[0].submit(os.getpid).result())
            note("ended", subprocess.Popen(SLEEPER).pid)
            raise ValueError("no stock")
    """,
    )
    local.start(workers=1)
    shop.job.enqueue(False).result("20s")
    failing = shop.job.enqueue(True)
    until(lambda: failing.state == "failed", what="the job to fail")
    kept = [note.words[1] for note in local.notes("kept")]
    assert len(kept) >= 3
    assert all(map(alive, kept))
    assert not alive(local.notes("ended")[0].words[1])


def test_a_failure_spares_the_background_tasks_of_libraries_and_earlier_jobs(local):
    library = local.folder / "site-packages"
    library.mkdir()
    (library / "some_client.py").write_text(
        textwrap.dedent("""
        import asyncio, threading

        async def read():
            await asyncio.gather(asyncio.sleep(60), asyncio.to_thread(threading.Event().wait))

        def connect():
            return asyncio.create_task(read())
    """)
    )
    shop = load(
        local,
        """
        tasks = []

        @app.task
        async def earlier():
            tasks.append(asyncio.create_task(asyncio.sleep(60)))

        @retried
        async def job():
            if is_first():
                sys.path.append(os.path.join(HERE, "site-packages"))
                import some_client

                tasks.append(some_client.connect())
                tasks.append(asyncio.create_task(asyncio.sleep(60)))
                await asyncio.sleep(0.05)
                raise ValueError
            return [task.done() for task in tasks]
    """,
    )
    local.start(workers=1)
    shop.earlier.enqueue().result("20s")
    assert shop.job.enqueue().result("20s") == [False, False, True]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says which PID it gave out last")
def test_a_young_tree_is_ruled_out_only_when_it_is_empty():
    def look(command):
        process = psutil.Popen(command, start_new_session=True)
        young = tree.Tree(process.pid, identity.start_time(process.pid))
        before = tree.may_have_members(young, process.pid)
        process.kill()
        process.wait()
        assert before
        return not tree.may_have_members(young, process.pid)

    # On a busy machine so many processes may start meanwhile that one look decides nothing.
    until(lambda: look(["sleep", "60"]), what="an empty tree to be ruled out")
