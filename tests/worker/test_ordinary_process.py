"""A worker behaves like a Python process that has imported the app itself."""

import contextlib
import os

import psutil
import pytest
from support.project import alive
from support.waiting import until

from fusee.system.processes import spawn


def test_random_generators_differ_between_workers_unless_the_app_has_seeded_them(local):
    pytest.importorskip("numpy")
    shop = local.load("""
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Its threads would keep the app from forking.
        import random
        import numpy.random

        unseeded = [random, random.Random(), numpy.random, numpy.random.default_rng()]
        seeded = [random.Random(7), numpy.random.default_rng(2**127 + 7)]

        @app.task
        def draw():
            note(*(generator.random() for generator in unseeded + seeded))
            hold("go")
            return sys.modules["__main__"].__spec__.name
    """)
    jobs = [shop.draw.enqueue(), shop.draw.enqueue()]
    local.start(workers=2)
    first, second = local.wait(count=2)
    are_equal = [one == other for one, other in zip(first.words, second.words, strict=True)]
    assert are_equal == [False] * 4 + [True] * 2
    local.release("go")
    if spawn.CAN_FORK:
        assert jobs[0].result("20s") == "fusee.worker.forkserver"


def test_exit_handlers_run_and_take_nothing_from_another_worker(local):
    shop = local.load("""
        import atexit, multiprocessing, tempfile
        from concurrent.futures import ProcessPoolExecutor

        scratch = tempfile.TemporaryDirectory(dir=HERE)
        pools = []

        @app.on_worker_start
        def start():
            atexit.register(note, "flushed")

        @app.task
        def job():
            pools.append(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            note("pool", pools[0].submit(os.getpid).result())
            return os.getpid(), os.path.isdir(scratch.name)
    """)
    local.start(workers=1, max_jobs=1)
    for _ in range(2):
        pid, has_scratch = shop.job.enqueue().result("20s")
        assert has_scratch
        until(lambda pid=pid: not alive(pid), timeout=8, what="the worker to exit by itself")
        assert pid in [note.pid for note in local.notes("flushed")]
    for note in local.notes("pool"):
        with contextlib.suppress(psutil.NoSuchProcess):
            psutil.Process(note.words[1]).kill()


def test_what_an_app_removes_at_exit_is_made_for_each_worker(local):
    shop = local.load("""
        import atexit, tempfile

        if "FUSEE_RUN" in os.environ:
            scratch = tempfile.mkdtemp(dir=HERE)
            atexit.register(os.rmdir, scratch)

        @app.task
        def job():
            return scratch, os.path.isdir(scratch)
    """)
    jobs = [shop.job.enqueue(), shop.job.enqueue()]
    local.drain(workers=1, max_jobs=1)
    (first, had_first), (second, had_second) = (job.result() for job in jobs)
    assert had_first and had_second and first != second
    assert not os.path.exists(first)


def test_a_start_hook_s_default_executor_is_kept(local):
    shop = local.load("""
        import threading
        from concurrent.futures import ThreadPoolExecutor

        @app.on_worker_start
        async def start():
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2, "mine"))

        @app.task
        async def job():
            return (await asyncio.to_thread(threading.current_thread)).name
    """)
    job = shop.job.enqueue()
    local.drain(workers=1)
    assert job.result() == "mine_0"
