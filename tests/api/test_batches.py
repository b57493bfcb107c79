"""`@app.batch`: many jobs in one call, each with its own result, error, retry and cancel."""

import dataclasses
import re
from collections import Counter
from datetime import date

import pytest
from support.waiting import until

import fusee
from fusee.admin.explain import why
from fusee.admin.listings import logs, resources


@dataclasses.dataclass
class Visit:
    page: str
    day: date


def run(app, seconds=0):
    """Unlike a plain `drain`, it lets batches wait to fill."""
    app.store.advance_clock(seconds * 1_000_000)
    return app.drain(schedules=True)


def recorder(app, **options):
    calls = []
    return app.batch(name="save", **options)(lambda rows: calls.append(rows)), calls


def test_a_batch_starts_when_it_is_full_or_its_oldest_has_waited(app):
    save, calls = recorder(app, size=3, wait="10m")
    first = save.enqueue(1)
    run(app)
    second = save.enqueue(2)
    run(app, 300)
    assert (calls, first.state, first.due) == ([], "scheduled", second.due)
    answer = " ".join(why.explain(app.store, second.id))
    assert re.search(r"when it is full, or else at .* \(in [45]m.*2 of 3 items", answer)
    save.enqueue_many(range(3, 9))
    run(app)
    assert calls == [[1, 2, 3], [4, 5, 6]]
    run(app, 400)
    save.enqueue(9)
    save.enqueue(10)
    run(app)
    run(app, 400)
    assert calls[2:] == [[7, 8, 9]]
    run(app, 201)
    assert calls[3:] == [[10]]
    assert len(app.jobs("done")) == 10


@pytest.mark.parametrize(("keys", "each"), [(3, 1100), (50, 60), (400, 3)])
def test_a_backlog_of_interleaved_keys_makes_full_batches_of_one_key(project, keys, each):
    shop = project.load(f"""
        @app.batch(size=50, wait=0, key=lambda row: row % {keys})
        def save(rows: list[int]) -> None:
            note("call", rows)
    """)
    shop.save.enqueue_many(range(keys * each))
    project.drain(workers=2)
    calls = [note.words[1] for note in project.notes("call")]
    assert sorted(row for call in calls for row in call) == list(range(keys * each))
    assert all(len({row % keys for row in call}) == 1 and call == sorted(call) for call in calls)
    assert len(calls) == keys * -(-each // 50)


def test_each_item_has_its_own_result_error_and_retry(lite):
    calls = []

    @lite.batch(retry=fusee.Fixed(0, retries=1))
    async def look_up(visits: list[Visit]) -> list[date | Exception]:
        calls.append([visit.page for visit in visits])
        endings = {
            "bad": ValueError("no such page"),
            "gone": fusee.Abort("gone"),
            "busy": fusee.Retry(after="1h"),
        }
        return [endings.get(visit.page, visit.day) for visit in visits]

    day = date(2030, 1, 2)
    pages = ["good", "bad", "gone", "busy", "unwanted"]
    good, bad, gone, busy, unwanted = (look_up.enqueue(Visit(page, day)) for page in pages)
    unwanted.cancel()
    lite.drain()
    assert calls == [pages[:4], ["bad"]]
    assert good.result() == day and good.args == [Visit("good", day)]
    assert [(job.state, job.attempts) for job in (bad, gone, busy)] == [
        ("failed", 2),
        ("failed", 1),
        ("scheduled", 1),
    ]
    assert "no such page" in bad.error
    assert lite.retry_jobs() == 2
    lite.drain()
    assert calls[2] == ["bad", "gone"]


def test_a_raise_fails_all_and_a_wrong_return_is_not_retried(lite):
    @lite.batch(retry=fusee.Fixed(0, retries=3))
    def save(rows):
        if fusee.current().attempt == 1:
            raise OSError("the disk is full")
        return rows[1:]

    jobs = save.enqueue_many("abc")
    lite.drain()
    for job in jobs:
        assert [attempt.outcome for attempt in job.history] == ["failed", "aborted"]
        assert "given 3 items and returned 2 results" in job.error


def test_items_come_by_name_and_by_sql_and_a_bad_one_fails_alone(app, database):
    calls = []

    @app.batch(name="save", key=lambda row: row % 2)
    def save(rows: list[int]):
        calls.append(rows)

    save.enqueue(1)
    nameless = fusee.App(database)
    nameless.enqueue("save", [3])
    bad = nameless.enqueue("save", ["three"])
    timed = nameless.enqueue("save", [7], timeout=5)
    insert = "INSERT INTO fusee_job (task, args) VALUES ('save', '{\"item\": 5}')"
    app.store.transact(lambda db: db.execute(insert))
    run(app)
    run(app, 2)
    assert calls == [[1, 3, 5]]
    assert "does not fit" in bad.error and "whole batch" in timed.error
    nameless.close()


def test_an_unfit_item_is_left_out_of_the_call(lite):
    calls = []

    @lite.batch(name="save")
    def save(rows: list[int]):
        calls.append(rows)

    nameless = fusee.App(lite.store.address)
    jobs = [nameless.enqueue("save", [row]) for row in ("one", 2, 3)]
    lite.drain()
    assert (calls, [job.state for job in jobs]) == ([[2, 3]], ["failed", "done", "done"])
    nameless.close()


def test_the_logs_of_a_batch_are_those_of_its_last_call(lite):
    save = lite.batch(name="save", size=150)(lambda rows: print("saved from", rows[0]))
    save.enqueue_many(range(300))
    run(lite)
    assert [piece.data for piece in logs.Reader(lite.store, "save").read()] == [b"saved from 150\n"]


def test_a_rate_counts_calls(app):
    save, calls = recorder(app, size=4, rate="2/h")
    save.enqueue_many(range(14))
    app.drain()
    assert calls == [[0, 1, 2, 3], [4, 5, 6, 7]]
    run(app, 3610)
    assert calls[2:] == [[8, 9, 10, 11], [12, 13]]


def test_other_rules_judge_each_item(lite):
    save, calls = recorder(lite, size=5, wait="1h", unique=True)
    save.enqueue(1)
    save.enqueue(1)
    expiring = save.using(expires="1m").enqueue(2)
    save.using(delay="1d").enqueue(3)
    save.using(queue="other").enqueue(4)
    lite.pause("other")
    schedule = lite.schedules.add("five", save.step(5), every="30d")
    schedule.edit(next_run=0)
    run(lite)
    run(lite, 120)
    save.enqueue(6).reschedule("1d")
    hurried = save.enqueue(7)
    run(lite)
    hurried.retry()
    run(lite)
    assert (calls, expiring.state) == ([[1, 5, 7]], "cancelled")
    assert schedule.last_run is not None


def test_large_items_fill_a_batch_sooner(lite):
    save, calls = recorder(lite, wait="1h")
    save.enqueue_many(["x" * 900_000] * 20)
    run(lite)
    assert [len(call) for call in calls] == [17]


def test_what_cannot_work_is_refused(lite):
    save, _ = recorder(lite)
    for attempt, message in [
        (lambda: lite.batch(size=0)(lambda rows: None), "size"),
        (lambda: lite.batch(wait="soon")(lambda rows: None), "wait"),
        (lambda: lite.batch(name="two")(lambda rows, more: None), "one argument"),
        (lambda: save.using(timeout=1), "whole batch"),
        (lambda: save.enqueue(1, 2), "called wrongly"),
    ]:
        with pytest.raises(fusee.FuseeError, match=message):
            attempt()


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_an_item_that_crashes_its_worker_is_found_and_fails_alone(local, kind):
    shop = local.load(f"""
        @app.batch(size=100, retry=0)
        {kind} save(rows: list[int]) -> None:
            note("call", len(rows))
            if 37 in rows:
                os._exit(9)
    """)
    jobs = shop.save.enqueue_many(range(100))
    local.drain(workers=2)
    assert [row for row, job in enumerate(jobs) if job.state != "done"] == [37]
    assert "crashed 3 times" in jobs[37].error
    assert len(local.notes("call")) <= 40


def test_a_running_batch_ends_only_once_all_its_jobs_are_cancelled(local):
    shop = local.load("""
        @app.batch(size=2, wait="1h", grace=0.1, limit=2)
        def save(rows: list[str]) -> None:
            note("call", rows)
            hold(rows[0])

        @app.batch(size=2, timeout="50ms", retry=0)
        def hang(rows):
            hold("never")
    """)
    a, b, c, d, e, f = shop.save.enqueue_many("abcdef")
    local.start(workers=3)
    local.wait("call", count=2)
    hung = shop.hang.enqueue_many("xy")
    until(lambda: all(job.state == "failed" for job in hung))
    assert "timed out" in hung[1].error
    assert Counter(job.state for job in (a, b, c, d, e, f)) == {"running": 4, "blocked": 2}
    for job in a, c, d:
        job.cancel()
    until(lambda: c.state == d.state == "cancelled")
    local.release("a")
    local.release("e")
    for job in b, e, f:
        job.result("20s")
    assert b.attempts == 1


def test_a_resource_counts_calls(app):
    held = []
    api = app.resource("api", limit=1, rate="2/m")

    @app.batch(size=3, wait=0, uses=[api], key="shop")
    def push(rows: list[dict[str, int]]) -> None:
        [record] = resources.listed(app.store)
        held.append((len(rows), record["running"]))

    jobs = push.enqueue_many({"shop": 1, "n": n} for n in range(8))
    run(app)
    assert held == [(3, 1), (3, 1)]
    run(app, 61)
    assert {job.state for job in jobs} == {"done"}


def test_fair_batches_take_turns(app):
    save, calls = recorder(app, size=2, wait=0, fair=True, key=lambda row: row[0])
    save.enqueue_many(["a1", "a2", "a3", "a4", "a5", "b1", "b2"])
    run(app)
    assert calls == [["a1", "a2"], ["b1", "b2"], ["a3", "a4"], ["a5"]]


def test_a_batch_sees_each_item_s_meta_and_passes_on_only_what_they_share(lite):
    later = lite.task(name="later")(lambda: None)

    @lite.batch(name="save")
    def save(items):
        later.enqueue()
        return [[item.id, item.meta["tenant"]] for item in fusee.current().batch]

    tenants = "north", "south"
    jobs = [save.using(meta={"tenant": one, "shop": 1}).enqueue(0) for one in tenants]
    lite.drain()
    assert [job.result(0) for job in jobs] == [[jobs[0].id, "north"], [jobs[1].id, "south"]]
    assert lite.jobs(task=later)[0].meta == {"shop": 1}
