"""A timeout ends the job's whole process tree, whatever the job does."""

import pytest
from support.project import alive
from support.waiting import until

import fusee


def test_a_job_that_hangs_in_c_is_killed_with_its_children_and_harms_no_other(local):
    shop = local.load("""
        @app.task(timeout="300ms", grace="200ms", retry=0)
        def hang():
            import ctypes
            stubborn = "import signal, time; signal.signal(15, signal.SIG_IGN); time.sleep(600)"
            child = subprocess.Popen([sys.executable, "-c", stubborn], start_new_session=True)
            note("child", child.pid)
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(64)  # keeps the GIL
            libc.pthread_mutex_lock(mutex)
            libc.pthread_mutex_lock(mutex)

        @app.task
        def neighbour():
            hold("go")
    """)
    neighbour, job = shop.neighbour.enqueue(), shop.hang.enqueue()
    local.start()
    with pytest.raises(fusee.JobFailed, match="timed out: its timeout is 300ms"):
        job.result("20s")
    [note] = local.notes("child")
    assert not alive(note.pid) and not alive(note.words[1])  # before the job is given up
    local.release("go")
    assert (neighbour.result("20s"), neighbour.attempts) == (None, 1)


def test_term_comes_first_and_a_timeout_is_retried_like_any_failure(project):
    shop = project.load("""
        @app.task(timeout="200ms", grace="1m", retry=1)
        def slow():
            try:
                time.sleep(600)
            except Exception:
                note("swallowed")
            finally:
                print("tidied up")
    """)
    job = shop.slow.enqueue()
    project.drain()
    assert [(a.outcome, a.output) for a in job.history] == [("timeout", b"tidied up\n")] * 2
    assert job.state == "failed" and not project.notes()


def test_a_job_that_unwinds_leaves_its_worker_usable_unless_something_of_it_runs_on(local):
    shop = local.load("""
        import threading

        @app.on_worker_start
        def start():
            note("hook")

        @app.task(retry=0, grace="1m")
        def slow(leaves_a_thread=False):
            note("start")
            if leaves_a_thread:
                threading.Thread(target=time.sleep, args=[600]).start()
            time.sleep(600)

        @app.task
        def pid():
            return os.getpid()
    """)
    cancelled = shop.slow.enqueue()
    late = shop.slow.using(timeout="100ms").enqueue()
    stalled = shop.slow.using(stall="100ms").enqueue()
    local.start(workers=1)
    [hook] = local.wait("hook")
    local.wait("start")
    cancelled.cancel()
    assert shop.pid.enqueue().result("20s") == hook.pid
    outcomes = [job.history[0].outcome for job in (cancelled, late, stalled)]
    assert outcomes == ["cancelled", "timeout", "stalled"]
    assert "cancelled" in cancelled.error and "its timeout is 100ms" in late.error
    untidy = shop.slow.using(timeout="500ms").enqueue(True)
    until(lambda: untidy.state == "failed")
    assert not alive(hook.pid)


@pytest.mark.parametrize("threaded", [False, True])
def test_a_lock_that_a_timed_out_job_has_not_released_is_free_for_its_retry(local, threaded):
    shop = local.load(f"""
        @app.task(timeout="500ms", grace="1m", retry=1, threaded={threaded})
        def job():
            lock = fusee.lock("import").acquire()
            if fusee.current().attempt == 1:
                hold("never")
            lock.release()
    """)
    job = shop.job.enqueue()
    local.drain(workers=1)
    assert [attempt.outcome for attempt in job.history] == ["timeout", "done"]


def test_a_command_s_timeout_reaches_what_timeout_and_setsid_started(local):
    shop = local.load("""
        script = app.command(
            "script",
            "trap '' TERM; timeout 600 sleep 600 & echo $!; setsid sleep 600 & echo $!; wait",
            timeout="500ms", grace="100ms", retry=0,
        )
    """)
    job = shop.script.enqueue()
    local.drain()
    pids = [int(word) for word in job.history[0].output.split()]
    assert "timed out" in job.error and len(pids) == 2 and not any(map(alive, pids))


def test_each_job_of_a_slice_has_its_own_timeout(local):
    shop = local.load("""
        @app.task(retry=0)
        def step(n):
            note(n)
            if n == 500:
                time.sleep(600)
    """)
    jobs = shop.step.using(timeout="1s").enqueue_many({"n": n} for n in range(1000))
    local.drain(workers=1)
    assert local.app.jobs(state="failed") == [jobs[500]]
    assert sorted(note.words[0] for note in local.notes()) == list(range(1000))


def test_a_keeper_that_someone_stops_is_woken_and_keeps_its_deadlines(local):
    shop = local.load("""
        @app.task(timeout="300ms", retry=0)
        def hang():
            os.kill(os.getppid(), signal.SIGSTOP)
            time.sleep(600)
    """)
    local.start()
    with pytest.raises(fusee.JobFailed, match="timed out"):
        shop.hang.enqueue().result("20s")
