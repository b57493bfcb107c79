"""Daemon and QueueDaemon, as the scripts that users write."""

import subprocess
import sys

import pytest

import fusee


def script(project, source, *words):
    project.write(source)
    text = project.file.read_text()
    project.file.write_text("".join(t for t in text.splitlines(True) if "fusee.App(" not in t))
    return [sys.executable, str(project.file), *words]


@pytest.mark.parametrize("guard", ['if __name__ == "__main__":', "if True:"])
def test_a_daemon_calls_main_in_each_worker_with_its_arguments(local, guard):
    source = f"""
        class Importer(fusee.Daemon):
            idle = "20ms"

            def __init__(self, feed: str):
                self.feed, self.calls = feed, 0

            def main(self):
                self.calls += 1
                note(self.feed, self.calls)
                hold("go")
                if self.calls == 2:
                    raise OSError("the feed is down")

        {guard}
            Importer("orders").start(workers=3)
    """
    node = local.spawn(script(local, source))
    assert len({note.pid for note in local.wait("orders", 1, count=3)}) == 3
    local.release("go")
    local.wait("orders", 3)
    assert node.stop() == 0
    assert "the feed is down" in node.log()


def test_a_daemon_started_twice_still_runs_main_once_at_a_time(local):
    source = """
        import pathlib

        class Importer(fusee.Daemon):
            def main(self):
                note("in")
                time.sleep(0.01)
                note("out")
                return True

        if __name__ == "__main__":
            Importer(pathlib.Path("data/own.db")).start()
    """
    nodes = [local.spawn(script(local, source))]
    nodes.append(local.spawn(nodes[0].process.args))
    for node in nodes:
        node.logged("is ready")
    local.wait("out", count=len(local.notes("out")) + 60)
    assert [node.stop() for node in nodes] == [0, 0]
    words = [note.words[0] for note in local.notes()]
    assert words == ["in", "out"] * (len(words) // 2)
    assert (local.folder / "data" / "own.db").exists()


def test_a_queue_daemon_handles_what_another_run_of_its_script_enqueued(local):
    source = """
        class Order:
            def __init__(self, id):
                self.id = id

        class Orders(fusee.QueueDaemon):
            database = "orders.db"
            model = Order

            def load(self, id):
                return Order(id) if id < 10 else None

            def invoice_action(self, order):
                note("invoice", order.id)
                self.enqueue(order, "ship")

            async def ship_action(self, order, job):
                note("ship", order.id, job.attempt)
                return job.attempt > 1

        if __name__ == "__main__":
            if sys.argv[1:]:
                Orders().enqueue(Order(99), "invoice")
                Orders().enqueue(Order(1), "invoice", priority=5)
            else:
                Orders().start(workers=2, drain=True)
    """
    command = script(local, source)
    subprocess.run([*command, "add"], check=True, env=local.env())
    assert local.spawn(command).wait() == 0
    assert [n.words for n in local.notes()] == [["invoice", 1], ["ship", 1, 1], ["ship", 1, 2]]


@pytest.mark.parametrize(
    ("base", "words"), [(fusee.Daemon, "main"), (fusee.QueueDaemon, "model = YourClass")]
)
def test_a_daemon_with_nothing_to_run_says_what_it_lacks(base, words):
    with pytest.raises(fusee.UsageError, match=words):
        type("Empty", (base,), {"__module__": __name__})("sqlite:////unused.db").start()


def test_a_script_s_only_daemon_is_found_without_its_name(local):
    (local.folder / "importer.py").write_text(
        "from fusee import Daemon\n"
        "class Base(Daemon): database = 'importer.db'\n"
        "class Importer(Base):\n"
        "    def main(self): print('imported')\n"
    )
    node = local.spawn([sys.executable, "-m", "fusee", "-A", "importer.py", "run"])
    node.logged("is ready", timeout=60)
    assert node.stop() == 0 and (local.folder / "importer.db").exists()
