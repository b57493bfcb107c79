"""What users get for their own tests: the sandbox, and types."""

import os
import signal
import sqlite3
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta

import freezegun
import pytest

import fusee
from fusee.testing import Sandbox


def test_the_plugin_imports_nothing_until_it_is_used():
    code = "import sys, fusee.testing; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = [name for name in loaded if name.startswith(("fusee.", "msgspec", "sqlite", "pytest"))]
    assert heavy == ["fusee.testing"]


def test_a_sandbox_leaves_the_real_database_and_its_clock_as_they_were(lite):
    work = lite.task(name="work")(lambda: None)
    real = work.enqueue()
    with Sandbox(lite) as sandbox:
        assert lite.jobs() == []
        work.using(connection=sqlite3.connect(":memory:")).enqueue()
        sandbox.advance("1d")
        assert sandbox.drain() == 1
    assert (lite.jobs(), real.state) == ([real], "ready")
    assert work.using(delay=1).enqueue().due < datetime.now(UTC) + timedelta(hours=1)


def test_time_passes_for_rates_retries_and_schedules():
    app, starts = fusee.App(), []
    call = app.task(name="call", rate="2/h")(lambda: None)
    fail = app.task(name="fail")(lambda: 1 / 0)
    app.schedule(every="20m", name="tick")(lambda: starts.append(fusee.current().due))
    with Sandbox(app) as sandbox:
        call.enqueue_many([{}] * 9)
        failing = fail.enqueue()
        with pytest.raises(fusee.JobFailed, match="ZeroDivisionError"):
            sandbox.drain(check=True)
        sandbox.run_for("100s", schedules=False)
        assert failing.attempts == 5  # after 0, 0, 10, 30 and 60 seconds
        failing.cancel()
        sandbox.run_for(sandbox.now + timedelta(hours=2))
        assert len(sandbox.enqueued(call)) == 3
        assert starts == [starts[0] + n * timedelta(minutes=20) for n in range(len(starts))]
        assert len(starts) in (6, 7)
        with pytest.raises(fusee.UsageError, match="cannot go back"):
            sandbox.advance(datetime.now(UTC))


_PROGRAM = """
import fusee

app = fusee.App("shop.db")

@app.task
def bare(to: str, *, copies: int = 1) -> int: return 1

@app.task(retry=3)
async def with_options(to: str) -> None: ...

async def main() -> None:
    job: fusee.Job = bare.using(delay=1).enqueue("a", copies=2)
    direct: int = bare("a")
    await with_options.aenqueue(to="a")
    app.chain(bare.step("a"), [with_options.step("b")])
    apps: list[fusee.App] = [job.app, bare.app, app.schedules["nightly"].app]
    job.app.drain(queue="mail")  # wrong
    bare.app.drain(queue="mail")  # wrong
    app.schedules["nightly"].app.drain(queue="mail")  # wrong
    bare.enqueue(1)  # wrong
    bare.using(delay=1).enqueue("a", copy=2)  # wrong
    await with_options.aenqueue()  # wrong
    with_options.step(None)  # wrong
    text: str = bare("a")  # wrong
"""


def test_mypy_checks_an_enqueue_against_the_task_s_signature(tmp_path):
    (tmp_path / "shop.py").write_text(_PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", os.devnull, "shop.py"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    found = {int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line}
    assert found == {n for n, line in enumerate(_PROGRAM.split("\n"), 1) if "wrong" in line}, report


def test_ctrl_c_ends_a_drain_and_costs_the_job_nothing(lite):
    job = lite.task(name="work", retry=0)(lambda: signal.raise_signal(signal.SIGINT)).enqueue()
    with pytest.raises(KeyboardInterrupt):
        lite.drain()
    assert (job.state, job.history[0].outcome) == ("ready", "interrupted")


def test_sqlite_follows_a_frozen_clock(lite):
    @lite.task(name="work")
    def work(day: date, moment: datetime) -> datetime:
        return max(moment, fusee.current().due)

    stranger = fusee.App(lite.store.address)
    with freezegun.freeze_time("2020-02-02") as clock:
        now = datetime.now(UTC)
        jobs = [work.enqueue(date.today(), now), stranger.enqueue("work", ["2020-02-02", str(now)])]
        later = work.using(delay="1h").enqueue(date.today(), now)
        assert lite.drain() == 2
        clock.tick(3600)
        assert lite.drain() == 1
    stranger.close()
    assert [lite.job(job.id).result(0) for job in (*jobs, later)] == [
        now,
        now,
        now + timedelta(hours=1),
    ]
