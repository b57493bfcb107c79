"""How many connections a node's jobs cost, and what their enqueues do when the server fails."""

from pathlib import Path

import pytest
from support import sql
from support.waiting import until

APP = """
    from fusee.errors import FuseeError

    app.store  # imports the driver once, and not in each worker

    @app.task(name="child")
    async def child(name):
        return name
"""


@pytest.fixture
def connections(cluster):
    """Counts the connections to the test's database, less the one that counts."""
    if cluster.database.startswith("postgres"):
        source = "pg_stat_activity WHERE datname = current_database() AND client_port IS NOT NULL"
    else:
        source = "information_schema.processlist WHERE db = DATABASE()"
    with sql.connect(cluster.database) as own, own.cursor() as cursor:

        def count():
            cursor.execute(f"SELECT count(*) - 1 FROM {source}")
            return cursor.fetchone()[0]

        yield count


def peak_until(connections, condition):
    counts = []
    until(lambda: counts.append(connections()) or condition(), timeout=60)
    return max(*counts, connections())


def test_jobs_that_enqueue_need_no_connection(cluster, connections):
    source = """
    @app.task
    def plain():
        child.enqueue("a")
        app.chain(child.step("b"), child.step("c"))
        note("sent")

    @app.task
    async def awaiting():
        await child.aenqueue("d")
        note("sent")
    """
    shop = cluster.load(APP + source)
    shop.plain.enqueue_many([{}] * 50)
    shop.awaiting.enqueue_many([{}] * 200)
    shop.app.close()
    until(lambda: connections() == 0)
    cluster.start(workers=6)
    peak = peak_until(connections, lambda: len(cluster.notes("sent")) == 250)
    assert peak == (2 if cluster.database.startswith("postgres") else 1)
    assert len(shop.app.jobs(task="child")) == 350


@pytest.mark.long
def test_jobs_that_read_share_few_connections_and_all_get_one(cluster, connections):
    source = """
    @app.task
    def plain(number):
        with app.lock(f"lock-{number}", wait=True) as lock:
            job = child.enqueue(app.inputs()[0])
            note("read", job.result(60), job.state)
            hold("end")  # with whatever connection its worker has kept
            note("ended", lock.lost)

    @app.task
    async def awaiting():
        job = await child.aenqueue("input")
        note("read", await job.aresult(60), "done")
    """
    shop = cluster.load(APP + source)
    first = shop.child.enqueue("input")
    shop.plain.using(after=first).enqueue_many({"number": number} for number in range(24))
    shop.awaiting.enqueue_many([{}] * 200)
    shop.app.close()
    until(lambda: connections() == 0)
    node = cluster.start(workers=28)
    peak = peak_until(connections, lambda: len(cluster.notes("read", "input", "done")) == 224)
    assert 2 < peak <= 20
    cluster.release("end")
    cluster.wait("ended", False, count=24)
    assert node.stop() == 0
    assert not list(Path(shop.app.store.dialect.run_folder()).glob("*ticket*"))


PARENT = """
    @app.task
    def parent(patience):
        app.store.patience = patience
        note("waiting")
        hold("go")
        try:
            note("told", child.enqueue("the-request").id)
        except FuseeError as error:
            note("told", type(error).__name__)
"""


def start_parent(cluster, proxy, patience):
    shop = cluster.load(APP + PARENT)
    node = cluster.start(database=proxy.url_for(cluster.database), lease=60)
    job = shop.parent.enqueue(patience)
    cluster.wait("waiting")
    return shop, node, job


@pytest.mark.parametrize("fault", ["the commit's answer is lost", "the commit is lost"])
def test_a_request_whose_turn_is_in_doubt_is_stored_once(cluster, proxy, fault):
    shop, _, job = start_parent(cluster, proxy, patience=30)
    if fault == "the commit's answer is lost":
        caught = proxy.drop_commit_answer(after=b"the-request")
    else:
        caught = proxy.cut_at_commit()
    cluster.release("go")
    assert caught.wait(20)
    if fault == "the commit is lost":
        proxy.reset()
        proxy.mend()
    job.result(30)
    [told] = cluster.notes("told")
    assert [child.id for child in shop.app.jobs(task="child")] == [told.words[1]]


@pytest.mark.long
@pytest.mark.databases("postgres")
@pytest.mark.parametrize("error", ["DatabaseUnavailable", "CommitUnknown"])
def test_a_job_is_told_the_truth_while_the_server_is_away(cluster, proxy, error):
    shop, _, job = start_parent(cluster, proxy, patience=2)
    if error == "CommitUnknown":
        proxy.cut_at_commit()
    else:
        proxy.cut()
    cluster.release("go")
    assert cluster.wait("told")[0].words[1] == error
    proxy.mend()  # a commit that was on its way arrives now
    job.result(30)
    assert len(shop.app.jobs(task="child")) <= (1 if error == "CommitUnknown" else 0)


@pytest.mark.databases("postgres")
def test_a_request_whose_turn_loses_a_deadlock_is_stored_once(cluster, proxy):
    shop, _, job = start_parent(cluster, proxy, patience=30)
    sql.query(
        cluster.database,
        """CREATE SEQUENCE tries;
        CREATE FUNCTION lose_once() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('tries') = 1 THEN RAISE deadlock_detected; END IF;
            RETURN NULL;
        END $$;
        CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON fusee_job INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION lose_once()""",
    )
    cluster.release("go")
    job.result(30)
    [told] = cluster.notes("told")
    assert [child.id for child in shop.app.jobs(task="child")] == [told.words[1]]
    assert sql.query(cluster.database, "SELECT last_value FROM tries") == [(2,)]
