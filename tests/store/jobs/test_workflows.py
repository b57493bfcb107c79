"""Large workflows cost in step with their size, and `--drain` knows when one cannot go on."""

import pytest
from support import sql

pytestmark = pytest.mark.databases("sqlite", "postgres", "mysql")

STEPS = """
    @app.task(retry=0)
    def first():
        assert not released("trouble") or released("mended")

    @app.task
    def step(stage=None):
        if stage:
            note(stage)
"""
FAN_OUT = 4100  # over two batches


def test_drain_does_not_wait_for_a_chain_whose_first_step_cannot_start(project):
    shop = project.load(STEPS)
    project.app.pause("paused")
    *stuck, free = (
        project.app.chain(shop.step.using(**options).step(), shop.step.step(), shop.step.step())
        for options in ({"delay": "1h"}, {"queue": "paused"}, {"queue": "unserved"}, {})
    )
    node = project.start(ready=False, drain=True, workers=1, queues="default,paused")
    assert node.wait(20) == 0
    assert [job.state for job in free] == ["done"] * 3
    assert {job.state for chain in stuck for job in chain.jobs[1:]} == {"blocked"}


def count_rows(project, connection):
    """Over all of Fusee's tables."""
    if "://" not in project.database:
        listing = "SELECT name FROM sqlite_master WHERE type = 'table'"
    else:
        schema = "DATABASE()" if project.database.startswith("mysql") else "current_schema()"
        listing = f"SELECT table_name FROM information_schema.tables WHERE table_schema = {schema}"
    cursor = connection.cursor()
    cursor.execute(listing)
    total = 0
    for (table,) in cursor.fetchall():
        if table.startswith("fusee_"):
            cursor.execute(f"SELECT count(*) FROM {table}")
            total += cursor.fetchone()[0]
    connection.rollback()
    return total


def test_a_group_after_a_group_takes_rows_for_the_sum_of_their_sizes(project, connect):
    shop = project.load(STEPS)
    project.app.drain()
    connection = connect(project)
    before = count_rows(project, connection)
    size = 100
    flow = project.app.chain(*([shop.step.step() for _ in range(size)] for _ in range(2)))
    assert 2 * size <= count_rows(project, connection) - before < 10 * size
    project.drain(workers=2)
    assert flow.progress() == (2 * size, 2 * size)
    assert count_rows(project, connection) - before < 10 * size


def test_two_groups_of_over_a_thousand_keep_their_order(project):
    shop = project.load(STEPS)
    size = 1100
    one = [shop.step.step("one") for _ in range(size - 1)]
    one.append(shop.step.using(delay="1h").step("one"))
    flow = project.app.chain(one, [shop.step.step("two") for _ in range(size)])
    project.drain(workers=2)
    assert [note.words for note in project.notes()] == [["one"]] * (size - 1)
    flow.stages[0][-1].retry()
    project.drain(workers=2)
    assert [note.words for note in project.notes()] == [["one"]] * size + [["two"]] * size


@pytest.fixture(params=["enqueue_many", "one by one"])
def fan_out(request, connect):
    """Enqueues many jobs of a task, with one call or with many in one transaction."""

    def enqueue(project, task):
        if request.param == "enqueue_many":
            task.enqueue_many([{}] * FAN_OUT)
            return
        connection = connect(project)
        in_transaction = task.using(connection=connection)
        for _ in range(FAN_OUT):
            in_transaction.enqueue()
        connection.commit()

    return enqueue


@pytest.mark.long
def test_a_failure_cancels_all_of_a_large_fan_out_and_its_retry_runs_them_all(project, fan_out):
    shop = project.load(STEPS)
    project.release("trouble")
    first = shop.first.enqueue()
    fan_out(project, shop.step.using(after=first))
    project.drain(workers=2)
    assert len(project.app.jobs("cancelled", shop.step)) == FAN_OUT
    project.release("mended")
    first.retry()
    project.drain(workers=2)
    assert len(project.app.jobs("done", shop.step)) == FAN_OUT


RECORD_CHANGES = """
    CREATE TABLE changes (job bigint, transaction_id bigint);
    CREATE FUNCTION record_change() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN INSERT INTO changes VALUES (OLD.id, txid_current()); RETURN NULL; END';
    CREATE TRIGGER record_change AFTER UPDATE OR DELETE ON fusee_job
        FOR EACH ROW EXECUTE FUNCTION record_change();
"""


@pytest.mark.long
@pytest.mark.databases("postgres")
@pytest.mark.parametrize(
    ("fan_out", "state"),
    [("enqueue_many", "ready"), ("one by one", "ready"), ("enqueue_many", "cancelled")],
    indirect=["fan_out"],
)
def test_a_large_fan_out_is_released_or_cancelled_over_several_commits(cluster, fan_out, state):
    shop = cluster.load(STEPS)
    if state == "cancelled":
        cluster.release("trouble")
    first = shop.first.using(delay="1h").enqueue()
    # No node serves their queue, so the only change to these jobs is the one under test.
    fan_out(cluster, shop.step.using(after=first, queue="later"))
    cluster.app.drain(queues=["default"])
    assert len(cluster.app.jobs("blocked", shop.step)) == FAN_OUT
    sql.query(cluster.database, RECORD_CHANGES)
    first.retry()
    cluster.drain(workers=1, queues="default")
    assert len(cluster.app.jobs(state, shop.step)) == FAN_OUT
    per_commit = "SELECT count(DISTINCT job) FROM changes GROUP BY transaction_id"
    assert max(count for (count,) in sql.query(cluster.database, per_commit)) < FAN_OUT
    if state == "ready":
        cluster.drain(workers=2)
        assert len(cluster.app.jobs("done", shop.step)) == FAN_OUT


def test_a_chain_that_waits_for_a_failed_job_is_cancelled_whole_and_can_resume(project):
    shop = project.load(STEPS)
    project.release("trouble")
    failed = shop.first.enqueue()
    project.app.drain()
    chain = project.app.chain(shop.step.using(after=failed).step(), shop.step.step())
    assert [job.state for job in chain] == ["cancelled"] * 2
    project.release("mended")
    failed.retry()
    project.app.drain()
    assert [job.state for job in chain] == ["done"] * 2
