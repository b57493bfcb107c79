"""Output of any size costs a node no memory."""

import psutil
from support.waiting import until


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
