"""Statements that travel together have the effects that they would have one by one."""

import pytest

from fusee.errors import DatabaseUnavailable
from fusee.model.nodes.messages import JobRequest, SaveStep
from fusee.store.jobs import requests
from fusee.worker.requests import encode_body

OWNER = 7


class Refused(Exception):
    pass


def refuse():
    raise Refused


@pytest.fixture
def store(database, open_app):
    """It has the running jobs 1 to 12."""
    app = open_app(database)
    app.task(lambda number: None, name="work").enqueue_many({"number": n} for n in range(12))
    claim = "UPDATE fusee_job SET state = 2, owner = ?, started = 1, attempt = 1"
    app.store.transact(lambda db: db.execute(claim, OWNER))
    return app.store


def save_steps(store, key, attempts, owner=OWNER):
    body = encode_body(SaveStep(key, "step", 1, 0, "null"))
    asked = [JobRequest(0, job, attempt, 0, 1, body) for job, attempt in attempts.items()]
    return requests.store_if_steps(store, owner, 1, asked)


def jobs_with_step(store, key):
    sql = "SELECT job FROM fusee_step WHERE name_key = ? ORDER BY job"
    return store.read(lambda db: db.column(sql, key))


def test_nothing_is_committed_unless_a_required_write_has_found_its_row(store):
    def set_priority(priority, required_job, further):
        def work(db):
            db.require(
                refuse, "UPDATE fusee_job SET failures = failures + 1 WHERE id = ?", required_job
            )
            db.send("UPDATE fusee_job SET priority = ? WHERE id = 1", priority)
            further(db)

        store.transact(work)

    endings = [
        lambda db: None,
        lambda db: db.now(),
        lambda db: db.announce(),
        lambda db: [db.delete("fusee_wait", "job", [1]) for _ in range(30)],
    ]
    read = "SELECT priority FROM fusee_job WHERE id = 1"
    for priority, further in enumerate(endings, 1):
        set_priority(priority, 2, further)
        with pytest.raises(Refused):
            set_priority(-1, 99, further)
        assert store.read(lambda db: db.value(read)) == priority


def test_steps_are_stored_together_and_only_for_attempts_that_hold_their_jobs(store):
    for count in 1, 3, 12:
        held = dict.fromkeys(range(count, 0, -1), 1)
        assert save_steps(store, count, held)
        assert jobs_with_step(store, count) == sorted(held)
        assert not save_steps(store, 100 + count, held | {1: 2})
        assert 1 not in jobs_with_step(store, 100 + count)
        assert not save_steps(store, 200 + count, held, owner=OWNER + 1)
        assert jobs_with_step(store, 200 + count) == []


@pytest.mark.databases("postgres")
def test_steps_that_travel_together_share_one_commit(store):
    assert save_steps(store, 1, {2: 1, 3: 1, 4: 1})
    commits = "SELECT DISTINCT xmin::text FROM fusee_step"
    assert len(store.read(lambda db: db.query(commits))) == 1
    with pytest.raises(DatabaseUnavailable):  # A whole turn sees to a step that is there already.
        save_steps(store, 1, {1: 1, 2: 1})
    assert jobs_with_step(store, 1) == [2, 3, 4]


@pytest.mark.databases("postgres")
def test_a_large_answer_does_not_block_the_large_statements_behind_it(store):
    answers = []

    def work(db):
        db.query_later(answers.extend, "SELECT repeat('x', ?) FROM fusee_job", 2_000_000)
        for _ in range(18):
            db.send("SELECT length(?::text)", "y" * 1_000_000)

    store.transact(work)
    assert len(answers) == 12


@pytest.mark.databases("postgres")
def test_a_change_to_one_row_is_not_planned_each_time(store):
    def work(db):
        for job in range(1, 13):
            db.update("fusee_job", ["id", "priority"], [(job, 5)])
        return db.value("SELECT max(generic_plans) FROM pg_prepared_statements")

    assert store.transact(work) >= 5
