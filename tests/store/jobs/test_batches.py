"""What an operator does to very many jobs goes on over several transactions, and reaches all."""

import pytest

from fusee.store import todo
from fusee.store.jobs import transitions
from fusee.store.schedules import firing
from fusee.store.todo import Todo

pytestmark = pytest.mark.databases("sqlite", "postgres", "mysql")

TICK = """
    @app.schedule(every="1m", overlap="allow", missed="all", on_error="halt", limit=1)
    def tick():
        raise OSError("broken")

    @app.task
    def other(): ...
"""


@pytest.fixture
def backlog(project, monkeypatch):
    """A schedule with 25 waiting runs, where a batch is 10."""
    for module, name in (transitions, "BATCH"), (transitions, "_SEARCHED"), (firing, "_MOST_RUNS"):
        monkeypatch.setattr(module, name, 10)
    app = project.load(TICK).app
    app.pause()
    app.drain()
    app.store.advance_clock(25 * 60 * 10**6)
    app.drain(schedules=True)
    runs = app.jobs(task="tick")
    assert len(runs) >= 25
    return runs


def test_stop_cancels_every_run_and_every_job_enqueued_by_hand(project, backlog):
    others = project.module.other.enqueue_many([{}] * 30)
    by_hand = project.module.tick.enqueue_many([{}] * 25)
    project.app.schedules["tick"].stop()
    assert {job.state for job in backlog + by_hand} == {"cancelled"}
    assert {job.state for job in others} == {"ready"}


def test_a_halt_cancels_every_waiting_run(project, backlog):
    project.app.resume()
    assert project.app.drain() == 1
    assert len(project.app.jobs("cancelled")) == len(backlog) - 1


def test_every_run_follows_its_schedule_to_a_new_queue(project, backlog):
    project.app.schedules["tick"].edit(queue="night")
    assert project.app.jobs(queue="night") == backlog


def test_a_todo_of_a_later_release_is_left_for_that_release(project):
    shop = project.load(TICK)
    store = shop.app.store
    store.transact(lambda db: todo.add(db, "default", [Todo(99)]))
    job = shop.other.enqueue()
    project.drain(workers=1)
    assert job.state == "done"
    assert store.read(lambda db: db.column("SELECT kind FROM fusee_todo")) == [99]
