"""Input far past a limit is refused quickly, and output of any size costs no memory."""

import subprocess
import sys

import psutil
import pytest
from support.waiting import until

CAPPED = """
import resource, sys, fusee
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
app = fusee.App(sys.argv[1])
task = app.task(name="work")(lambda value: None)
deep = []
for _ in range(1_000_000):
    deep = [deep]
loop = []
loop.append(loop)
for attempt in (
    lambda: task.enqueue("x" * 50_000_000),
    lambda: task.enqueue(deep),
    lambda: task.enqueue(loop),
    lambda: task.enqueue_many([{"value": "x" * 2_000_000}] * 10_000),
    lambda: task.enqueue_many([{"value": 1}, *[{"value": "x" * 2_000_000}] * 10_000]),
    lambda: task.using(unique="k" * 50_000_000),
    lambda: task.using(queue="q" * 50_000_000),
    lambda: task.using(delay="1" * 50_000_000),
    lambda: app.enqueue("n" * 50_000_000),
    lambda: app.command("c", "x" * 50_000_000),
    lambda: app.command("c", "true", cron="1," * 25_000_000),
):
    try:
        attempt()
    except fusee.UsageError as error:
        print(len(str(error)) < 1000)
print(app.jobs())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with an rlimit")
def test_huge_input_is_refused_under_a_cap_on_memory_and_time(tmp_path):
    command = [sys.executable, "-c", CAPPED, str(tmp_path / "jobs.db")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.split() == ["True"] * 11 + ["[]"], done.stderr[-2000:]


def test_a_job_that_prints_without_end_leaves_the_node_s_memory_flat(local):
    shop = local.load("""
        CODE = (
            "import sys\\nfor _ in range(int(sys.stdin.read()[1:-1])): sys.stdout.write('y' * "
            "2**20)"
        )
        command = app.command("command", [sys.executable, "-c", CODE])

        @app.task
        def function(megabytes):
            for _ in range(megabytes):
                sys.stdout.write("y" * 2**20)
    """)
    node = local.start(workers=1)

    def peak_after(megabytes):
        jobs, peak = [shop.function.enqueue(megabytes), shop.command.enqueue(megabytes)], []

        def watch():
            ours = [psutil.Process(node.pid), node.keeper]
            peak.append(sum(process.memory_info().rss for process in ours))
            return all(job.state == "done" for job in jobs)

        until(watch, timeout=100)
        for job in jobs:
            assert (
                f"{(megabytes << 20) - (128 << 10):,} bytes left".encode() in job.history[0].output
            )
        return max(peak)

    small = peak_after(2)
    assert peak_after(300) < small + (20 << 20)
