"""Tasks, commands and schedules share a resource, whose numbers a person can change."""

import pytest
from starlette.testclient import TestClient
from support.waiting import until

import fusee
from fusee.admin.listings import resources
from fusee.web import dashboard

pytestmark = pytest.mark.databases("sqlite", "postgres", "mysql")
on_sqlite = pytest.mark.databases("sqlite")

SHARED = """
    crm = app.resource("crm", {numbers})

    @app.task(name="contact", uses=[crm])
    def contact(): ...

    @app.task(name="deal", uses=crm)
    def deal(): ...

    push = app.command("push", [sys.executable, "-c", ""], uses=["crm"])

    @app.schedule(cron="0 0 1 1 *", uses=crm)
    def nightly(): ...
"""


def test_a_rate_is_shared_by_every_kind_of_job_and_every_way_in(project, enqueue_by, clock_of):
    project.load(SHARED.format(numbers="rate='2/h'"))
    jobs = [
        enqueue_by("sql", project, "contact"),
        enqueue_by("name", project, "deal"),
        enqueue_by("transaction", project, "push"),
        enqueue_by("code", project, "deal"),
        project.app.schedules["nightly"].trigger(),
    ]
    clock = clock_of(project)
    for done in 2, 4, 5:
        project.app.drain()
        assert [job.state for job in jobs] == ["done"] * done + ["blocked"] * (5 - done)
        clock.move(minutes=61)


def test_a_live_change_holds_until_it_is_reset_whatever_is_deployed(project, cli_of, release_of):
    shop = project.load(SHARED.format(numbers="limit=5"))
    shop.app.drain()
    cli = cli_of(project)
    assert "limit 0" in cli("resources", "set", "crm", "--limit", 0)
    job = shop.contact.enqueue()
    newer = release_of(project, SHARED.format(numbers="limit=9, rate='100/m'"))
    newer.app.drain()
    assert job.state == "blocked"
    assert "was set to 0" in cli("why", job.id)
    assert "0 (declared 9)" in cli("resources")
    [crm] = cli.json("resources")
    assert (crm["limit"], crm["rate"], crm["edited"]) == (0, "100/m", ["limit"])
    assert crm["tasks"] == ["contact", "deal", "nightly", "push"]
    assert [waiter["job"] for waiter in crm["waiters"]] == [job.id]
    assert 'fusee_resource_waiting{app="default",resource="crm"} 1' in cli("metrics")
    assert "crm has 1 job waiting" in cli.run("health")[1]
    assert "resource crm set to limit 0" in cli("changes")

    cli("resources", "set", "crm", "--reset")
    newer.app.drain()
    assert job.state == "done"
    assert cli.json("resources")[0]["limit"] == 9


@on_sqlite
def test_nodes_take_all_of_a_jobs_resources_or_none_and_starve_no_job(project, cli_of):
    shop = project.load("""
        a, b = app.resource("a", limit=1), app.resource("b", limit=1)

        def work(name):
            note(name)
            hold(name)

        only_a = app.task(name="only_a", uses=a)(work)
        only_b = app.task(name="only_b", uses=b)(work)
        both = app.task(name="both", uses=[a, b], queue="other")(work)
    """)
    project.start(workers=3, queues=["default"])
    project.start(workers=1, queues=["other"])
    first = shop.only_b.enqueue("b1")
    project.wait("b1")
    both = shop.both.enqueue("both")
    shop.only_a.enqueue("a1")
    project.wait("a1")  # so the job that waits for b does not hold a
    why = cli_of(project)("why", both.id)
    assert f"job {first.id} (only_b)" in why and "resources a, b" in why
    later = [shop.only_a.enqueue("a2"), shop.only_b.enqueue("b2")]
    project.release("b1")
    first.result("20s")
    for name in "a2", "b2", "both", "a1":
        project.release(name)
    for job in later:
        job.result("20s")
    assert [note.words[0] for note in project.notes()][:3] == ["b1", "a1", "both"]


@on_sqlite
def test_a_resource_that_nobody_declared_holds_its_jobs_and_is_reported(project, cli_of):
    shop = project.load("""
        @app.task(uses="cmr")
        def contact(): ...
    """)
    job, cli = shop.contact.enqueue(), cli_of(project)
    project.drain()  # a real node, which must not wait for the job
    assert "the resource cmr, which nobody has declared" in cli.trouble()
    assert "resources set cmr --limit N" in cli("why", job.id)
    assert cli.run("resources", "set", "other", "--limit", 1)[0] != 0
    cli("resources", "set", "cmr", "--limit", 1)
    shop.app.drain()
    assert job.state == "done"


def test_a_waiting_durable_job_holds_no_resource_but_a_run_keeps_its_group(project, clock_of):
    shop = project.load("""
        crm = app.resource("crm", limit=1)

        @app.schedule(cron="0 0 1 1 *", uses=crm, group="disk")
        def backup():
            fusee.current().sleep("rest", "1h")

        @app.schedule(cron="0 0 1 1 *", group="disk")
        def vacuum(): ...

        @app.task(uses=crm)
        def contact(): ...
    """)
    backup = shop.app.schedules["backup"].trigger()
    shop.app.drain()
    jobs = [backup, shop.contact.enqueue(), shop.app.schedules["vacuum"].trigger()]
    shop.app.drain()
    assert [job.state for job in jobs] == ["scheduled", "done", "blocked"]
    disk = resources.get(shop.app.store, "disk")
    assert (disk["group"], disk["limit"], disk["holders"][0]["job"]) == (True, 1, backup.id)
    clock_of(project).move(minutes=61)
    shop.app.drain()
    assert [job.state for job in jobs] == ["done"] * 3


@on_sqlite
def test_a_data_schedule_skips_its_time_while_its_group_is_full(project, clock_of):
    shop = project.load("""
        @app.task
        def remind(): ...
    """)
    clock, app = clock_of(project), shop.app
    clock.set("12:01")
    app.schedules.add("first", shop.remind.step(), every="1h", group="mail")
    app.schedules.add("second", shop.remind.step(), every="10m", group="mail")
    resources.change(app.store, "mail", {"rate": "1/d"})
    for _ in range(2):
        run = app.schedules["first"].trigger()
        app.drain()
    assert run.state == "blocked"
    clock.set("12:11")
    app.drain(schedules=True)
    assert len(app.jobs()) == 2


@on_sqlite
def test_a_deploy_that_adds_a_resource_counts_the_jobs_that_are_running(project, release_of):
    source = """
        app.resource("crm", limit=1)

        @app.task(name="export", {options})
        def export():
            note("start")
            hold("go")
    """
    project.load(source.format(options="")).export.enqueue()
    project.start(workers=1)
    project.wait("start")
    newer = release_of(project, source.format(options="uses='crm'"))
    newer.start(workers=2)
    second = project.module.export.enqueue()  # by code that knows of no resource
    until(lambda: second.state == "blocked")
    project.release("go")
    second.result("20s")


@on_sqlite
def test_toml_declares_resources_and_export_and_import_carry_them(project, cli_of, tmp_path):
    file, cli = tmp_path / "jobs.toml", cli_of(project)
    command = '[commands.push]\ncommand = "true"\nuses = ["crm"]\nkey = "id"\nordered = "strict"\n'
    file.write_text(f'[resources.crm]\nlimit = 2\nRate = "90/m"\n\n{command}')
    cli("import", file)
    [crm] = cli.json("resources")
    assert (crm["limit"], crm["rate"], crm["tasks"]) == (2, "90/m", ["push"])
    file.write_text(exported := cli("export"))
    assert '[resources.crm]\nlimit = 2\nrate = "90/m"' in exported
    assert 'ordered = "strict"' in exported
    cli("check", file)
    for text in command, "[resources.crm]\n", "[resources.crm]\nlimit = 0", "resources = 3":
        file.write_text(text)
        assert cli.run("check", file)[0] != 0


@on_sqlite
def test_the_api_lists_and_changes_a_resource(project, monkeypatch):
    shop = project.load(SHARED.format(numbers="limit=5"))
    shop.app.drain()
    monkeypatch.setenv("FUSEE_WEB_TOKEN", token := "admin-token-0123456789")
    headers = {"authorization": f"Bearer {token}"}
    http = TestClient(dashboard(shop.app), "http://localhost", headers=headers)
    changed = http.patch("/api/resources/crm", json={"limit": None, "rate": "5/10s"}).json()
    assert (changed["limit"], changed["rate"], changed["declared_limit"]) == (None, "5/10s", 5)
    assert http.get("/api/resources").json() == [changed]
    assert http.patch("/api/resources/crm", json={"reset": True}).json()["limit"] == 5
    assert http.patch("/api/resources/cmr", json={"limit": 1}).status_code == 404
    for body in {}, {"limit": -1}, {"rate": "often"}, {"limits": 1}:
        assert http.patch("/api/resources/crm", json=body).status_code == 400


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda app: app.resource("crm"), "no limit and no rate"),
        (lambda app: [app.resource("crm", limit=n) for n in (1, 2)], "with other numbers"),
        (lambda app: app.task(uses=[7])(print), "A name in uses"),
        (lambda app: app.task(fair=True)(print), "has no key"),
        (lambda app: app.task(key="end")(print), "nothing to apply it to"),
        (lambda app: app.task(key="ned", ordered=True)(print), "no parameter 'ned'"),
        (lambda app: app.task(ordered="yes")(print), "'strict'"),
        (lambda app: app.task(debounce=1, unique=True)(print), "both debounce and unique"),
        (lambda app: app.task(debounce=1)(print).using(unique="k"), "both debounce and unique"),
        (lambda app: app.task(debounce=5, debounce_max=1)(print), "less than its debounce"),
        (lambda app: app.task(debounce_max=1)(print), "but no debounce"),
        (lambda app: app.schedule(every=1, ordered=True)(print), "not an option here"),
    ],
)
def test_what_cannot_work_is_refused_where_it_is_declared(declare, message):
    with pytest.raises(fusee.UsageError, match=message):
        declare(fusee.App())
