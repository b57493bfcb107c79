import asyncio
import contextlib
import logging
import os
import pickle
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.waiting import until

from fusee import App
from fusee.errors import UsageError
from fusee.locks.common.holder import LockError, LockHeld
from fusee.locks.local.files import open_file
from fusee.locks.local.listing import held_locks
from fusee.locks.local.machine_lock import lock

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals or fork")


def is_held(name):
    try:
        with lock(name):
            return False
    except LockHeld:
        return True


def test_a_held_lock_names_its_holder(run):
    before = datetime.now(UTC)
    holder = run.holder("import")
    with pytest.raises(LockHeld, match=f"'import' is already in progress.*PID {holder.pid}") as got:
        lock("import").acquire()
    found = got.value.holder
    assert (found.pid, found.host.lower()) == (holder.pid, socket.gethostname().lower())
    assert before <= found.since <= datetime.now(UTC)
    assert "sys.stdin.read()" in found.command
    assert pickle.loads(pickle.dumps(got.value)).holder == found
    holder.finish()
    with lock("import") as held:
        assert held.previous is None


@pytest.mark.parametrize("wait", [True, 30, "30s"])
def test_a_waiter_gets_the_lock_once_it_is_released(run, wait):
    with lock("x"):
        waiter = run.python(f"""
            import logging
            logging.basicConfig(level="INFO", stream=sys.stdout)
            with lock("x", wait={wait!r}): pass
        """)
        assert waiter.line().endswith("waiting")
        assert waiter.poll() is None
    assert waiter.line().endswith("acquired")


def test_a_limited_wait_gives_up_no_sooner_than_its_limit():
    with lock("x"):
        start = time.monotonic()
        with pytest.raises(LockHeld):
            lock("x", wait="100ms").acquire()
        assert time.monotonic() - start >= 0.1


def test_a_thread_does_not_wait_for_itself_for_ever():
    with lock("x"), pytest.raises(LockHeld, match="this thread holds it"):
        lock("x", wait=True).acquire()


@posix
@pytest.mark.parametrize("death", ["SIGKILL", "SIGINT", "SIGTERM"])
def test_the_next_holder_is_told_of_an_abrupt_death(run, caplog, death):
    holder = run.holder("x")
    holder.send_signal(getattr(signal, death))
    holder.wait()
    with lock("x") as held:
        assert held.previous.pid == holder.pid
    assert f"died abruptly: PID {holder.pid}" in caplog.text
    with lock("x") as held:
        assert held.previous is None


@posix
def test_ctrl_c_under_asyncio_is_an_abrupt_death_and_a_cancellation_is_not(run):
    holder = run.python("""
        import asyncio
        async def hold(name):
            async with lock(name):
                print("in")
                await asyncio.sleep(60)
        async def main():
            await asyncio.wait([task := asyncio.create_task(hold("cancelled"))], timeout=0.01)
            task.cancel()
            await asyncio.wait([task])
            await hold("interrupted")
        asyncio.run(main())
    """)
    assert holder.line() == holder.line() == "in"
    holder.send_signal(signal.SIGINT)
    holder.wait()
    with lock("cancelled") as cancelled, lock("interrupted") as interrupted:
        assert (cancelled.previous, interrupted.previous.pid) == (None, holder.pid)


def test_an_exception_releases_the_lock_normally():
    with pytest.raises(KeyError), lock("x"):
        raise KeyError
    with lock("x") as held:
        assert held.previous is None


def test_routine_events_are_logged_below_warning(caplog):
    caplog.set_level(logging.INFO, "fusee")
    with lock("x"):
        assert is_held("x")
    assert [record.levelname for record in caplog.records] == ["INFO"] * 3
    for message, event in zip(caplog.messages, ["acquired", "progress", "released"], strict=True):
        assert event in message


def test_a_decorator_holds_the_lock_while_each_kind_of_body_runs():
    @lock("x")
    def plain(value):
        return value, is_held("x")

    @lock("x")
    def generator():
        yield is_held("x")

    @lock("x")
    async def coroutine():
        await asyncio.sleep(0)
        return is_held("x")

    @lock("x")
    async def async_generator():
        yield is_held("x")

    async def collect():
        return [item async for item in async_generator()]

    assert (plain(3), plain.__name__) == ((3, True), "plain")
    assert [*generator(), asyncio.run(coroutine()), *asyncio.run(collect())] == [True] * 3
    assert not is_held("x")


def test_a_decorated_async_generator_gets_what_is_sent_and_thrown():
    seen = []

    @lock("x")
    async def transaction():
        try:
            seen.append((yield))
            yield
        except ValueError as error:
            seen.append((str(error), is_held("x")))

    async def use():
        async with contextlib.aclosing(transaction()) as steps:
            await anext(steps)
            await steps.asend("sent")
        async with contextlib.asynccontextmanager(transaction)():
            raise ValueError("thrown")

    asyncio.run(use())
    assert seen == ["sent", ("thrown", True)]
    assert not is_held("x")


def test_a_decorator_is_refused_where_jobs_would_run_without_the_lock(tmp_path):
    app = App(tmp_path / "app.db")

    def report(): ...

    class Report:
        def run(self, job): ...

    with pytest.raises(UsageError, match=r"'report'.*below"):
        lock("x")(app.schedule(every="1h")(report))
    with pytest.raises(UsageError, match=r"'Report'.*method"):
        lock("x")(Report)


def test_a_decorator_covers_a_coroutine_that_a_plain_wrapper_hides():
    async def body():
        with pytest.raises(LockHeld), lock("x"):
            pass
        return "ran"

    guarded = lock("x")(lambda: body())
    assert asyncio.run(guarded()) == "ran"
    late = guarded()
    with lock("x"), pytest.raises(LockHeld):
        asyncio.run(late)


def test_tasks_take_turns_and_a_cancelled_waiter_leaves_nothing(folder):
    guard, steps = lock("x", wait=True), []

    async def work():
        async with guard:
            steps.append("in")
            await asyncio.sleep(0.005)
            steps.append("out")

    async def main():
        tasks = [asyncio.create_task(work()) for _ in range(6)]
        await asyncio.sleep(0)
        tasks[3].cancel()
        await asyncio.wait(tasks)

    asyncio.run(main())
    assert steps == ["in", "out"] * 5
    assert not os.listdir(folder)


@pytest.mark.parametrize(("wait", "turns"), [(True, 200), (60, 20)])
def test_threads_never_overlap(wait, turns):
    guard, inside = lock("x", wait=wait), threading.Lock()

    def work(number):
        for _ in range(turns):
            with guard if number % 2 else lock("x", wait=wait):
                assert inside.acquire(blocking=False)
                time.sleep(0)
                inside.release()

    with ThreadPoolExecutor(50) as pool:
        list(pool.map(work, range(50)))


def test_shared_holders_exclude_only_exclusive_ones(folder):
    with lock("x", shared=True):
        with lock("x", shared=True):
            assert is_held("x")
        assert is_held("x")
    assert not os.listdir(folder)
    with lock("x"), pytest.raises(LockHeld):
        lock("x", shared=True).acquire()


def test_threads_that_use_one_shared_lock_each_release_their_own_hold(folder):
    """What a thread holds is closed when its job times out, and may keep it from waiting."""
    reading, before = lock("x", shared=True), open_file.of_this_thread()
    with ThreadPoolExecutor(1) as other:
        with reading:
            other.submit(reading.acquire).result()
        assert len(other.submit(open_file.of_this_thread).result()) == 1
        assert set(open_file.of_this_thread()) <= set(before)
        assert is_held("x")
    reading.release()  # Any thread may release a hold.
    assert not is_held("x")


@posix
def test_a_forked_child_neither_frees_the_lock_nor_keeps_it(run):
    parent = run.python("""
        with lock("x"):
            if first := os.fork():
                os.waitpid(first, 0)
                if not os.fork():
                    print("forked")
                sys.stdin.read()
    """)
    assert parent.line() == "forked"
    assert is_held("x")
    parent.kill()
    until(lambda: not is_held("x"))  # while the second child still reads


def test_many_names_leave_no_files(folder):
    for number in range(5000):
        with lock(f"order-{number}"):
            pass
    assert not os.listdir(folder)


def test_a_name_taken_over_and_over_leaves_no_file_at_exit(run, folder):
    child = run.python("""
        for name in "a" * 200 + "b" * 200:
            with lock(name) as held:
                assert held.previous is None
    """)
    assert child.finish() == 0
    assert not os.listdir(folder)


ODD = ["", ".", "..", "../x", "/etc/passwd", "a\0b", "CON", "\udc80", "x" * 10**5, "é", "\x1b[2J\n"]


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.text() | st.sampled_from(ODD))
def test_any_text_is_a_name_of_its_own(folder, name):
    with lock(name), lock(name + "a"), lock(name + "A"):
        assert len(os.listdir(folder)) == 3
        assert name[:1000] in [held.name for held in held_locks()]
        with pytest.raises(LockHeld) as refusal:
            lock(name).acquire()
        assert str(refusal.value).isprintable()


@pytest.mark.parametrize("arguments", [(7,), (print,), ("x", -1), ("x", "soon"), ("x", None)])
def test_a_wrong_argument_is_refused_at_once(arguments):
    with pytest.raises(UsageError):
        lock(*arguments)


def test_the_lock_folder_is_made_and_must_be_absolute(monkeypatch, tmp_path):
    monkeypatch.setenv("FUSEE_LOCK_DIR", str(tmp_path / "a" / "b"))
    with lock("x"):
        assert len(os.listdir(tmp_path / "a" / "b")) == 1
    monkeypatch.setenv("FUSEE_LOCK_DIR", "locks")
    with pytest.raises(LockError, match="absolute"):
        lock("x").acquire()
