"""Results and history stay for as long as something needs them, and every listing agrees."""

import pytest
from starlette.testclient import TestClient
from support.waiting import until

import fusee
from fusee.web import dashboard

pytestmark = pytest.mark.databases("sqlite", "postgres", "mysql")

COUNT = """
    @app.task
    def count(n):
        return n

    @app.task(retry=0)
    def summary():
        return sum(app.inputs())
"""
retentions = pytest.mark.parametrize(
    "retention", [{"keep_done": "1ms", "keep_failed": "1ms"}, {"keep_rows": 1}], ids=["age", "rows"]
)


def prune(project, retention, *, until_gone):
    """Runs a node until it has pruned that job."""
    node = project.start(workers=1, **retention)
    until(lambda: until_gone not in project.app.jobs(), timeout=30, what="the job to be pruned")
    assert node.stop() == 0


@pytest.mark.long
@retentions
def test_pruning_spares_the_inputs_of_an_unfinished_workflow(project, retention):
    shop = project.load(COUNT)
    steps = [shop.count.step(3), shop.count.using(delay="1h").step(4)]
    flow = project.app.group(steps, then=shop.summary.step())
    early, late, _ = flow.jobs
    project.app.drain()
    unrelated = [shop.count.enqueue(n) for n in range(3)]
    project.app.drain()
    prune(project, retention, until_gone=unrelated[0])
    late.retry()
    project.app.drain()
    assert flow.result("20s") == 7
    shop.count.enqueue_many({"n": n} for n in range(5))  # which push the workflow past the cap
    project.app.drain()
    prune(project, retention, until_gone=early)


def test_a_spared_step_is_not_retried_without_its_pruned_inputs(project):
    shop = project.load(COUNT)
    steps = shop.count.step(3), shop.summary.step(), shop.summary.using(delay="1h").step()
    first, middle, last = project.app.chain(*steps).jobs
    project.app.drain()
    prune(project, {"keep_done": "1ms"}, until_gone=first)
    with pytest.raises(fusee.UsageError, match="have been pruned"):
        middle.retry()
    assert project.app.retry_jobs(state="done") == 0
    last.retry()
    project.app.drain()
    assert last.result("20s") == 3
    prune(project, {"keep_done": "1ms"}, until_gone=middle)


@retentions
def test_pruning_spares_the_last_run_of_a_schedule(project, cli_of, retention):
    shop = project.load(
        COUNT
        + """
    @app.schedule(cron="0 4 1 1 *")
    def invoices():
        print("sent by job", fusee.current().id)
    """
    )
    runs = []
    for _ in range(2):
        runs.append(project.app.schedules["invoices"].trigger())
        project.app.drain(schedules=True)
    unrelated = [shop.count.enqueue(n) for n in range(3)]
    project.app.drain()
    prune(project, retention, until_gone=unrelated[0])
    assert project.app.jobs(task="invoices") == runs[1:]
    cli = cli_of(project)
    assert f"sent by job {runs[1].id}" in cli("logs", "invoices")
    assert cli.json("show", runs[1].id)["state"] == "done"


def test_pruning_spares_a_last_run_that_failed(local):
    shop = local.load("""
        @app.task(retry=0)
        def broken():
            raise OSError

        @app.schedule(cron="0 4 1 1 *")
        def invoices():
            raise OSError("no paper")
    """)
    run = local.app.schedules["invoices"].trigger()
    unrelated = shop.broken.enqueue()
    local.app.drain(schedules=True)
    prune(local, {"keep_failed": "1ms"}, until_gone=unrelated)
    assert "no paper" in run.error


@pytest.mark.parametrize(
    "value",
    ["float('nan')", "float('inf')", "{'means': [1.5, float('-inf')]}", "Summary(float('nan'))"],
)
def test_a_result_with_nan_or_infinity_is_refused_and_never_arrives_as_none(local, value):
    shop = local.load(f"""
        import dataclasses

        @dataclasses.dataclass
        class Summary:
            mean: float

        @app.task
        def mean():
            return {value}

        @app.task(retry=0)
        def publish():
            note("inputs", app.inputs())
    """)
    job, _ = local.app.chain(shop.mean.step(), shop.publish.step()).jobs
    local.app.drain()
    assert job.state == "done"
    with pytest.raises(fusee.JobFailed):
        job.result("20s")
    assert job.error
    assert local.notes("inputs") == []


def test_a_result_with_a_real_none_beside_numbers_arrives_whole(local):
    shop = local.load("""
        @app.task
        def means():
            return [None, 1.5, "NaN"]
    """)
    job = shop.means.enqueue()
    local.app.drain()
    assert job.result("20s") == [None, 1.5, "NaN"]


def test_jobs_of_lists_the_expired_and_cancelled_jobs_that_had_a_successor(project, clock_of):
    shop = project.load("""
        class Order:
            def __init__(self, id):
                self.id = id

        @app.action(Order, "ship", load=Order)
        def ship(order): ...
    """)
    app, order = project.app, shop.Order(7)
    cancelled = app.enqueue_action(order, "ship")
    cancelled.cancel()
    expired = app.enqueue_action(order, "ship", expires="1m")
    clock_of(project).move(minutes=2)
    done = app.enqueue_action(order, "ship")
    app.enqueue_action(shop.Order(70), "ship")
    app.drain()
    assert [job.state for job in (done, expired, cancelled)] == ["done", "cancelled", "cancelled"]
    assert app.jobs_of(order) == [done, expired, cancelled]


def test_the_command_line_and_the_api_find_the_same_jobs(project, cli_of, monkeypatch):
    shop = project.load("""
        @app.task(name="resize", retry=0)
        def resize(path):
            if path == "broken":
                raise OSError("out of paper")
    """)
    paths = ["needle", "a" * 700 + "needle", "a" * 100_000 + "needle", "100%", "broken"]
    jobs = [shop.resize.enqueue(path) for path in paths]
    project.app.drain()
    jobs += [shop.resize.enqueue(path) for path in paths]

    token = "admin-token-0123456789"
    monkeypatch.setenv("FUSEE_WEB_TOKEN", token)
    headers = {"authorization": f"Bearer {token}"}
    client = TestClient(dashboard(project.app), "http://localhost", headers=headers)
    cli = cli_of(project)

    def by_api(text):
        pages = [client.get("/api/jobs", params={"q": text})]
        while "next" in pages[-1].links:
            pages.append(client.get(pages[-1].links["next"]["url"]))
        return sorted(job["id"] for page in pages for job in page.json())

    def by_cli(text):
        return sorted(job["id"] for job in cli.json("jobs", "--search", text))

    texts = ["needle", "NEEDLE", "resize", "paper", "%", "nothing"]
    assert {text: by_api(text) for text in texts} == {text: by_cli(text) for text in texts}
    assert by_api("needle") == [job.id for job in jobs if "needle" in job.args[0]]


def test_an_inserted_job_that_no_node_saw_has_no_delay_or_expiry_when_it_is_retried(
    project, insert, clock_of
):
    project.load("""
        @app.task(name="remind")
        def remind(): ...
    """)
    job = insert(project, task="'remind'", options="""'{"delay": "1h", "expires": "2m"}'""")
    job.cancel()
    clock_of(project).move(minutes=5)
    job.retry()
    project.app.drain()
    assert job.state == "done"
