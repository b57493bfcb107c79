"""What the pages' forms change, and what they leave alone."""

import html
import json
import re

import pytest

import fusee
from fusee.admin.operations import selections
from fusee.model.states import WaitReason
from fusee.store.queries import failure_groups
from fusee.web.html import wording

SHOP = """
    @app.task(name="mail", retry=0)
    def mail(to, *, works=False):
        assert works, f"no mailbox {to}"

    @app.task(name="refund", retry=fusee.Fixed("1h"), secret=["card"])
    def refund(by: str, card: dict | None = None, **more):
        note("refund", by, card, more)
        assert by != "never"
"""


def hidden_fields(page):
    fields = re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)">', page.text)
    return {name: html.unescape(value) for name, value in fields}


def test_a_bulk_change_names_its_jobs_and_touches_only_those_once(project, connect, monkeypatch):
    monkeypatch.setattr(selections, "_CHANGED_AT_ONCE", 2)
    shop = project.load(SHOP)
    client = connect(shop.app)
    failed = shop.mail.enqueue_many({"to": n} for n in range(5))
    shop.app.drain()
    form = hidden_fields(client.get("/confirm?do=retry-all&state=failed")) | {"do": "retry"}
    later = shop.mail.enqueue("later")
    for _ in range(2):
        assert client.post("/jobs", data=form).status_code == 303
        shop.app.drain()
    assert [shop.app.job(job.id).attempts for job in (*failed, later)] == [2, 2, 2, 2, 2, 1]

    shop.mail.using(delay="1h").enqueue(1)
    shop.refund.using(delay="1h").enqueue(by="email")
    question = client.get("/confirm?do=cancel-all&state=scheduled&q=mail").text
    assert "Cancel 2 jobs?" in question and re.search("By task.*>mail<.*>refund<", question, re.S)
    chosen = client.get("/api/selection?action=cancel&state=scheduled&task=mail").json()
    assert chosen["tasks"] == [{"task": "mail", "state": "scheduled", "count": 1}]
    shop.mail.using(delay="1h").enqueue(2)
    body = {"ranges": chosen["ranges"], "as_of": chosen["as_of"]}
    assert client.post("/api/jobs/cancel", json=body).json()["count"] == 1
    assert len(shop.app.jobs("scheduled")) == 2


def test_a_selection_that_would_not_fit_in_a_request_says_so(local, connect, monkeypatch):
    monkeypatch.setattr(selections, "_MOST_RANGES", 2)
    shop = local.load(SHOP)
    for _ in range(3):
        shop.mail.enqueue_many([{"to": 1}] * 2)
        shop.refund.enqueue("cash")
    chosen = connect(shop.app).get("/api/selection?action=cancel&state=ready&task=mail").json()
    assert (chosen["ranges"], chosen["is_partial"]) == ("1-2 4-5", True)


def test_a_second_retry_from_one_page_does_nothing(local, connect):
    shop = local.load(SHOP)
    client, job = connect(shop.app), shop.mail.enqueue(1)
    shop.app.drain()
    form = hidden_fields(client.get(f"/jobs/{job.id}")) | {"do": "retry"}
    for runs in 1, 0:
        client.post(f"/jobs/{job.id}", data=form)
        assert shop.app.drain() == runs


def test_a_job_is_listed_while_its_retry_runs_and_is_spared_if_it_was_shown_waiting(local, connect):
    shop = local.load("""
        @app.task(name="sync", retry=fusee.Fixed("1h"))
        def sync():
            assert fusee.current().attempt > 1, "not at first"
            note("again")
            hold("end")
    """)
    client, job = connect(shop.app), shop.sync.enqueue()
    shop.app.drain()
    form = hidden_fields(client.get("/confirm?do=cancel-all&state=retrying")) | {"do": "cancel"}
    local.start(workers=1)
    job.retry()
    local.wait("again")
    assert "1 job of sync being retried: AssertionError: not at first" in client.get("/").text
    assert [one["id"] for one in client.get("/api/jobs?state=retrying").json()] == [job.id]
    client.post("/jobs", data=form)
    local.release("end")
    assert job.result(timeout=30) is None


def test_failures_are_grouped_by_cause_with_no_secret(project, connect, monkeypatch):
    shop = project.load(SHOP)
    client = connect(shop.app)
    shop.mail.enqueue_many({"to": to} for to in ("a@example.test", "b@example.test", "root"))
    retried = shop.refund.enqueue("never")
    shop.app.drain()
    groups = client.get("/api/failures").json()["groups"]
    assert sorted((one["cause"], one["failed"], one["retrying"]) for one in groups) == [
        ("AssertionError", 0, 1),
        ("AssertionError: no mailbox root", 1, 0),
        ("AssertionError: no mailbox …", 2, 0),
    ]
    assert all(one["first_seen"] < one["last_seen"] for one in groups if one["failed"] == 2)
    body = {"state": "retrying", "like": retried.id}
    assert client.post("/api/jobs/cancel", json=body).json()["count"] == 1
    monkeypatch.setattr(failure_groups, "MOST_JOBS", 2)
    assert client.get("/api/failures").json()["is_partial"]


def test_a_form_enqueues_once_and_keeps_a_secret_that_was_left_alone(local, connect):
    shop = local.load(SHOP)
    card = {"number": "4111"}
    old = shop.refund.enqueue("cash\x1b", card, url="ftp://me:opensesame@host")
    shop.app.drain()
    client = connect(local.database)  # It knows only what the node has declared.
    page = client.get(f"/enqueue?from={old.id}").text
    assert "4111" not in page and "opensesame" not in page
    form = {
        "argument.by": "cash\\x1b",
        "argument.card": "***",
        "rest": '{"url": "ftp://me:***@host", "n": 1}',
    }
    places = {
        client.post(f"/enqueue?from={old.id}", data=form).headers["location"] for _ in range(2)
    }
    assert shop.app.drain() == 1 and "4111" not in client.get(*places).text
    assert local.notes()[-1].words == [
        "refund",
        "cash\x1b",
        card,
        {"url": "ftp://me:opensesame@host", "n": 1},
    ]

    moved = {"args": {"by": "x", "url": "ftp://me:***@elsewhere"}}
    assert "type that secret again" in client.post(f"/api/jobs/{old.id}/again", json=moved).text
    assert client.post(f"/api/jobs/{old.id}/again", json={}).status_code == 201


def test_a_job_that_is_enqueued_again_keeps_its_meta_and_its_own_options(local, connect):
    shop = local.load(SHOP)
    shop.app.drain()
    own = {"hosts": "gpu", "timeout": "2h", "retry": fusee.Fixed("1h"), "at_most_once": False}
    old = shop.mail.using(meta={"tenant": "north", "token": "t-1234"}, **own).enqueue("ada")
    client = connect(shop.app)
    client.post(f"/enqueue?from={old.id}", data={"argument.to": "ben"})
    client.post(f"/api/jobs/{old.id}/again", json={})
    sql = "SELECT meta, options, hosts FROM fusee_job"
    stored, *again = [
        (meta, hosts, {name: json.loads(options)[name] for name in own})
        for meta, options, hosts in shop.app.store.read(lambda db: db.query(sql))
    ]
    assert again == [stored, stored]


def test_a_list_says_what_each_job_waits_for(local, connect):
    shop = local.load(SHOP)
    shop.app.chain(shop.mail.using(delay="1h").step("ada"), shop.mail.step("ben"))
    shop.app.drain()
    page = connect(shop.app).get("/jobs").text
    assert "waits for its time" in page and "waits for other jobs" in page
    assert all(wording.awaited(reason.name.lower()) for reason in WaitReason)


@pytest.mark.parametrize(
    ("text", "value"), [("7", 7), ('"7"', "7"), ("2040-01-01", "2040-01-01"), ("[1]", [1])]
)
def test_a_field_takes_json_or_else_text(local, connect, text, value):
    shop = local.load(SHOP)
    shop.app.drain()
    client = connect(shop.app)
    place = client.post("/enqueue?task=mail", data={"argument.to": text}).headers["location"]
    assert client.get(f"/api{place}").json()["args"] == {"to": value}
    assert "fill it in" in client.post("/enqueue?task=mail", data={}).text
    assert "not valid JSON" in client.post("/enqueue?task=mail", data={"argument.to": "[1"}).text


def test_a_form_adds_a_schedule_and_maintenance_begins_and_ends(local, connect):
    shop = local.load(SHOP)
    shop.app.drain()
    client = connect(shop.app)
    form = {"argument.to": "ada", "name": "digest", "cron": "0 8 * * *", "timezone": "Asia/Tokyo"}
    assert client.post("/enqueue?task=mail&schedule=1", data=form).status_code == 303
    schedule = client.get("/api/schedules/digest").json()
    assert schedule["args"] == {"to": "ada"} and "T23:00" in schedule["next_run"]

    client.post("/nodes", data={"do": "begin", "host": "", "for": "30m"})
    assert "nothing starts on any host, until" in client.get("/timeline").text
    client.post("/nodes", data={"do": "end", "host": ""})
    assert client.get("/api/maintenance").json() == []


def test_a_workflow_is_laid_out_in_stages_from_any_of_its_jobs(project, connect):
    shop = project.load(SHOP)
    client = connect(shop.app)
    middle = [shop.mail.step(2, works=True), shop.mail.step(3)]
    shop.app.chain(shop.mail.step(1, works=True), middle, shop.mail.step(4, works=True))
    shop.app.drain()
    for job in range(1, 5):
        stages = client.get(f"/api/jobs/{job}/workflow").json()["stages"]
        assert [[(one["state"], one["needs"]) for one in stage] for stage in stages] == [
            [("done", [])],
            [("done", [1]), ("failed", [1])],
            [("cancelled", [2, 3])],
        ]
    shop.app.chain([shop.mail.step(n) for n in range(100)], shop.mail.step(0))
    wide = client.get("/api/jobs/50/workflow").json()
    assert wide["is_partial"] and [len(stage) for stage in wide["stages"]] == [13, 1]


def test_a_retry_from_a_step_runs_its_children_anew_and_keeps_earlier_steps(project, connect):
    shop = project.load(
        SHOP
        + """
    @app.task(name="order", retry=0)
    def order():
        job = fusee.current()
        job.run("first", mail.step(1, works=True))
        job.run("second", mail.step(2, works=True))
    """
    )
    client, job = connect(shop.app), shop.order.enqueue()
    shop.app.drain()
    assert "no step 'third'" in client.post(f"/api/jobs/{job.id}/retry?from_step=third").text
    assert shop.app.job(job.id).state == "done"
    client.post(f"/api/jobs/{job.id}/retry?from_step=second")
    shop.app.drain()
    assert sorted(child.args[0] for child in shop.app.jobs("done", "mail")) == [1, 2, 2]


def test_a_resource_shows_its_holder_and_waiter_and_is_changed(local, connect):
    shop = local.load("""
        @app.task(name="call", uses=[app.resource("api", limit=1, rate="100/s")])
        def call():
            note("called")
            hold("end")
    """)
    client = connect(shop.app)
    local.start(workers=2)
    shop.call.enqueue_many([{}] * 2)
    local.wait("called")
    page = client.get("/resources").text
    assert re.search("1 of 1.*Held by.*call&nbsp;#1.*Waiting.*call&nbsp;#2", page, re.S)
    form = {"do": "save", "limit": "2", "was.limit": "1", "rate": "100/s", "was.rate": "100/s"}
    client.post("/resource?name=api", data=form)
    local.wait("called", count=2)
    assert client.get("/api/resources/api").json()["edited"] == ["limit"]
    client.post("/resource?name=api", data=form | {"do": "reset"})
    assert client.get("/api/resources/api").json()["limit"] == 1
