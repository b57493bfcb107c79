"""Chains, groups and jobs that wait for other jobs."""

import sqlite3
from contextlib import closing

import pytest

import fusee
from fusee.errors import UsageError


@pytest.fixture
def steps(app):
    ran, broken = [], set()

    @app.task(retry=0)
    def step(name):
        if name in broken:
            raise OSError(f"{name} is broken")
        ran.append(name)
        return name + "".join(app.inputs())

    return step.step, ran, broken


def test_a_failed_step_cancels_the_rest_and_its_retry_resumes_them(app, steps):
    step, ran, broken = steps
    broken |= {"b", "c"}
    flow = app.chain(step("a"), [step("b"), step("c"), step("d")], step("e"), step("f"))
    _, b, c, _, e, f = flow
    app.drain()
    assert (ran, e.state, f.state) == (["a", "d"], "cancelled", "cancelled")
    assert (flow.progress(), e.progress) == ((2, 6), (1, 3))
    with pytest.raises(fusee.JobFailed, match="b is broken"):
        flow.result()
    with pytest.raises(fusee.UsageError, match=f"waits for job {b.id},"):
        f.retry()
    broken.clear()
    b.retry()
    assert (app.drain(), f.state) == (1, "cancelled")
    c.retry()
    assert (f.state, app.drain()) == ("blocked", 3)
    assert (flow.result(), ran, flow.progress()) == ("febacada", list("adbcef"), (6, 6))


def test_a_cancelled_workflow_can_be_taken_up_where_it_stood(app, steps):
    step, ran, _ = steps
    flow = app.chain(step("a"), step("b"), step("c"))
    flow.jobs[1].reschedule("1h")
    app.drain()
    flow.cancel()
    assert [job.state for job in flow] == ["done", "cancelled", "cancelled"]
    flow.retry()
    assert (app.drain(), flow.result(), ran) == (2, "cba", list("abc"))


def test_retrying_a_workflow_leaves_the_time_of_its_other_steps(lite):
    work = lite.task(name="work")(lambda: None)
    flow = lite.group([work.step(), work.using(delay="1h").step()])
    flow.jobs[0].cancel()
    flow.retry()
    assert [job.state for job in flow] == ["ready", "scheduled"]


def test_a_bulk_retry_passes_over_a_step_whose_need_has_failed(lite):
    fails = lite.task(name="fails", retry=0)(lambda: 1 / 0)
    flow = lite.chain(fails.step(), fails.step())
    lite.drain()
    assert (lite.retry_jobs("cancelled"), flow.jobs[1].state) == (0, "cancelled")


def test_after_takes_jobs_in_any_state_and_whole_workflows(app):
    work = app.task(name="work", retry=0)(lambda n=1: 1 // n)
    done, failed = work.enqueue(), work.enqueue(0)
    app.drain()
    flow = app.chain(work.step(), work.using(delay="1h").step())
    jobs = [work.using(after=after).enqueue() for after in (done, [done.id, failed], flow)]
    app.drain()
    assert [job.state for job in jobs] == ["done", "cancelled", "blocked"]
    with pytest.raises(fusee.NotFound, match="no job 999"):
        work.using(after=999).enqueue()
    assert len(app.jobs()) == 7


def test_an_empty_group_holds_nothing_up_and_a_bad_step_stores_nothing(lite):
    work = lite.task(name="work")(lambda: len(lite.inputs()))
    for stages, words in [
        ((), "at least one step"),
        ((work.step(), work), "no step of this app"),
        ((work.step(), work.using(unique=True).step()), "cannot be unique"),
    ]:
        with pytest.raises(fusee.UsageError, match=words):
            lite.chain(*stages)
    assert not lite.jobs()
    flows = lite.group([], then=work.step()), lite.group([]), lite.group([work.step()])
    lite.drain()
    assert [flow.result() for flow in flows] == [0, [], [0]]


def test_a_long_chain_fails_and_resumes_as_a_whole(lite):
    work = lite.task(name="work")(lambda: None)
    flow = lite.chain(*[work.step()] * 1200)
    flow.jobs[0].cancel()
    assert len(lite.jobs("cancelled")) == 1200
    flow.jobs[0].retry()
    assert len(lite.jobs("blocked")) == 1199


@pytest.mark.long
@pytest.mark.databases("sqlite", "postgres", "mysql")
def test_each_last_step_runs_once_and_last_while_nodes_race_to_finish_its_group(project):
    shop = project.load("""
        @app.task
        def part(n: int):
            return n

        @app.task(limit=2)
        async def other(n: int):
            return n

        @app.task
        def total(flow: int):
            note(flow)
            return sum(app.inputs())
    """)
    for queues in ("a,default", "b,default"):
        project.start(workers=2, queues=queues)
    tasks = shop.part.using(queue="a"), shop.part.using(queue="b"), shop.other
    sizes = [300] + [3] * 30
    flows = [
        project.app.group([tasks[n % 3].step(n) for n in range(size)], shop.total.step(flow))
        for flow, size in enumerate(sizes)
    ]
    assert [flow.result("60s") for flow in flows] == [sum(range(size)) for size in sizes]
    assert sorted(note.words[0] for note in project.notes()) == list(range(31))


def test_a_connection_on_any_step_takes_the_whole_workflow_into_its_transaction(lite):
    task = lite.task(name="step")(lambda: None)
    assert lite.jobs() == []
    with closing(sqlite3.connect(lite.store.address)) as caller:
        joined = task.using(connection=caller)
        for end, count in (caller.rollback, 0), (caller.commit, 2):
            lite.chain(task.step(), joined.step())
            end()
            assert len(lite.jobs()) == count
        with pytest.raises(UsageError, match="different connections"):
            lite.chain(task.using(connection=None).step(), joined.step())


@pytest.mark.parametrize("whole", [False, True])
def test_a_resumed_step_still_waits_for_its_time(app, whole):
    broken = [True]

    @app.task(retry=0)
    def send():
        assert not broken

    flow = app.chain(send.step(), send.step(), send.using(delay="1 day").step())
    app.drain()
    broken.clear()
    (flow if whole else flow.jobs[0]).retry()
    app.drain()
    assert [job.state for job in flow] == ["done", "done", "scheduled"]


def test_after_given_as_a_generator_outlasts_a_second_using(lite):
    @lite.task
    def send(): ...

    first = send.enqueue()
    later = send.using(after=(job for job in [first]))
    assert later.using(priority=1).enqueue().needs == [first]


@pytest.mark.parametrize("together", [True, False])
def test_steps_that_are_done_run_again_in_their_order(app, together):
    ran = []
    step = app.task(name="step")(lambda name: ran.append(name))
    flow = app.chain(*(step.using(priority=n).step(name) for n, name in enumerate("abc")))
    app.drain()
    if together:
        app.retry_jobs("done")
    else:
        for job in flow:
            job.retry()
    assert [job.state for job in flow] == ["ready", "blocked", "blocked"]
    app.drain()
    assert ran == list("abcabc")


def test_a_workflow_is_not_retried_while_a_cancelled_step_still_runs(app):
    def change_of_mind():
        flow.cancel()
        with pytest.raises(fusee.UsageError, match="has not ended yet"):
            flow.retry()
        return "refused"

    step = app.task(name="step", retry=0)(change_of_mind).step
    flow = app.chain(step(), step())
    app.drain()
    assert flow.jobs[0].result(0) == "refused"
