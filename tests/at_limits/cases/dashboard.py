"""The dashboard and the HTTP API."""

import re
import time
from unittest import mock

import fusee
from at_limits.table import HUGE, MANY, assert_names_limit, case, text_of

TOKEN = "token-0123456789"


def client_of(app, token=TOKEN):
    from starlette.testclient import TestClient

    from fusee.web import dashboard

    app.jobs()
    headers = {"authorization": f"Bearer {token}"} if token else {"origin": "http://localhost"}
    site = dashboard(app, token=TOKEN)
    return TestClient(site, "http://localhost", headers=headers, follow_redirects=False)


def refused_past(limit, request, far, status=400):
    answer = request(limit)
    assert answer.status_code < 400, answer.text
    for size in limit + 1, far:
        answer = request(size)
        assert answer.status_code == status, answer.text
        assert_names_limit(answer.text, limit)


def failing(app, name, errors, retry=0):
    @app.task(name=name, retry=retry)
    def work(error):
        raise ValueError(error)

    work.enqueue_many({"error": error} for error in errors)
    app.drain()


@case("A request's body")
def request_body(app, limit):
    app.task(name="work")(lambda text: None)
    app.drain()
    client = client_of(app)
    body = b'{"task": "work", "args": ["%b"]}' % text_of(1_000_000, "[]").encode()
    refused_past(limit, lambda n: client.post("/api/jobs", content=body.ljust(n)), HUGE, 413)
    refused_past(
        limit, lambda n: client.post("/api/jobs", content=iter([body.ljust(n)])), HUGE, 413
    )
    assert len(app.jobs()) == 2


@case("The body of a sign-in")
def sign_in_body(app, limit):
    client, form = client_of(app, None), f"token={TOKEN}&rest="
    refused_past(limit, lambda n: client.post("/sign-in", content=form.ljust(n, "x")), HUGE, 413)


@case("The name given at sign-in")
def sign_in_name(app, limit):
    client = client_of(app, None)
    for length in limit, limit + 1, 4000:
        client.post("/sign-in", data={"token": TOKEN, "name": "n" * length})
        job = app.enqueue("work")
        client.post(f"/jobs/{job.id}", data={"do": "cancel"})
        assert job.state == "cancelled"
    assert set(re.findall("n{9,}", client.get("/changes").text)) == {"n" * limit}


@case("A sign-in")
def sign_in_age(app, days):
    client = client_of(app, None)
    cookie = client.post("/sign-in", data={"token": TOKEN}).headers["set-cookie"].partition(";")[0]
    end = time.time() + days * 86400
    for now, status in (end - 600, 200), (end + 1, 401):
        with mock.patch("time.time", return_value=now):
            assert client.get("/api/jobs", headers={"cookie": cookie}).status_code == status


@case("An idempotency key")
def idempotency_key(app, limit):
    app.task(name="work")(lambda: None)
    app.drain()
    client = client_of(app)

    def request(length):
        return client.post("/api/jobs", json={"task": "work", "idempotency_key": "k" * length})

    refused_past(limit, request, MANY)
    assert len(app.jobs()) == 1


@case("The records in one answer of the API")
def page_size(app, limit):
    app.task(name="work")(lambda: None).enqueue_many([{}] * (limit + 1))
    client = client_of(app)
    refused_past(limit, lambda count: client.get(f"/api/jobs?limit={count}"), 10**30)
    first = client.get(f"/api/jobs?limit={limit}")
    assert (len(first.json()), len(client.get(first.links["next"]["url"]).json())) == (limit, 1)


@case("The ids in one retry or cancel over the API")
def ids_in_one_call(app, limit):
    app.task(name="work")(lambda: None).enqueue_many([{}] * (limit + 1))
    client = client_of(app)
    for verb, cancelled in ("cancel", limit), ("retry", 0):

        def request(count, verb=verb):
            return client.post(f"/api/jobs/{verb}", json={"ids": list(range(1, count + 1))})

        refused_past(limit, request, 100_000)
        assert len(app.jobs("cancelled")) == cancelled


@case("The jobs that one confirmation retries or cancels", long=True)
def confirmation(app, most_jobs, most_ranges):
    task, client = app.task(name="work")(lambda: None), client_of(app)

    def selection():
        found = client.get("/api/selection?action=cancel&state=ready&task=work").json()
        return found["count"], found["is_partial"], {key: found[key] for key in ("ranges", "as_of")}

    def add_apart(count):
        ids = [job.id for job in task.enqueue_many([{}] * 2 * count)]
        for start in range(0, len(ids), 1000):
            client.post("/api/jobs/cancel", json={"ids": ids[start : start + 1000 : 2]})

    add_apart(most_ranges)
    assert selection()[:2] == (most_ranges, False)
    add_apart(1)
    count, is_partial, body = selection()
    assert (count, is_partial) == (most_ranges, True)
    while body["ranges"]:
        body["ranges"] = client.post("/api/jobs/cancel", json=body).json()["ranges"]
    assert selection()[:2] == (1, False)
    task.enqueue_many([{}] * (most_jobs - 1))
    assert selection()[:2] == (most_jobs, False)
    task.enqueue()
    count, is_partial, body = selection()
    assert (count, is_partial) == (most_jobs, True)
    assert client.post("/api/jobs/cancel", json=body).json()["count"]


FAILURES = "Failures by cause, also in `fusee failures`"


def failures(app):
    client = client_of(app)  # A new one, since a dashboard keeps this page for a moment.
    return client.get("/api/failures").json(), "Only the latest" in client.get("/failures").text


@case(FAILURES)
def causes(app, most_causes, most_failed, most_retrying):
    failing(app, "work", ["e" * length for length in range(1, most_causes + 1)])
    found, says_so = failures(app)
    assert (len(found["groups"]), says_so) == (most_causes, False)
    app.enqueue("work", ["another"])
    app.drain()
    found, says_so = failures(app)
    assert (len(found["groups"]), says_so) == (most_causes, True)


@case(FAILURES, long=True)
def counted_failures(app, most_causes, most_failed, most_retrying):
    failing(app, "work", ["down"] * most_failed)
    failing(app, "retried", ["down"] * most_retrying, retry=fusee.Fixed("1d"))
    for is_past in False, True:
        found, says_so = failures(app)
        counts = [(group["failed"], group["retrying"]) for group in found["groups"]]
        assert sorted(counts) == [(0, most_retrying), (most_failed, 0)] and says_so == is_past
        app.enqueue("work", ["down"])
        app.drain()


@case("Arguments or a result on a page")
def shown_values(app, limit):
    task, client = app.task(name="work")(lambda size: text_of(size)), client_of(app)
    for size in limit, limit + 1, 1_000_000:
        job = task.enqueue(size)
        app.drain()
        page = client.get(f"/jobs/{job.id}").text
        assert max(map(len, re.findall("x+", page))) <= limit
        assert (f"and {size - limit:,} more character" in page) == (size > limit)
        assert client.get(f"/api/jobs/{job.id}").json()["result"] == text_of(size)


@case("The steps of a durable function", long=True)
def shown_steps(app, on_page, in_api):
    @app.task
    def work(count):
        for number in range(count):
            fusee.current().step(f"step-{number}", int)

    client = client_of(app)
    for count in on_page, on_page + 1, in_api, in_api + 1, 5 * in_api:
        job, names = work.enqueue(count), [f"step-{number}" for number in range(count)]
        app.drain()
        page = client.get(f"/jobs/{job.id}").text
        assert re.findall('"name">(step-[0-9]+)<', page) == names[-on_page:]
        record = client.get(f"/api/jobs/{job.id}").json()
        assert [step["name"] for step in record["steps"]] == names[-in_api:]
        assert record["step_count"] == count


@case("Its children", long=True)
def shown_children(app, on_page, of_one_step, in_api):
    child, client = app.task(name="child")(lambda: None), client_of(app)

    @app.task
    def work(widths):
        for number, width in enumerate(widths):
            fusee.current().run(f"step {number}", [child.step()] * width)

    for widths in [of_one_step], [of_one_step + 1], [1] * (on_page + 1), [in_api], [in_api + 1]:
        job = work.enqueue(widths)
        app.drain()
        shown = min(on_page, sum(min(width, of_one_step) for width in widths))
        assert client.get(f"/jobs/{job.id}").text.count('"name">child<') == shown
        assert len(client.get(f"/api/jobs/{job.id}").json()["children"]) == min(sum(widths), in_api)


@case("The picture of a workflow")
def workflow_picture(app, most_jobs, side_by_side):
    step, client = app.task(name="work")(lambda: None).step(), client_of(app)

    def picture(*stages):
        app.chain(*stages)
        found = client.get(f"/api/jobs/{app.jobs(limit=1)[0].id}/workflow").json()
        return sum(map(len, found["stages"])), found["is_partial"]

    for count in most_jobs, most_jobs + 1, 20 * most_jobs:
        assert picture(*[step] * count) == (most_jobs, count > most_jobs)
    for count in side_by_side, side_by_side + 1, 10_000:
        assert picture([step] * count, step) == (side_by_side + 1, count > side_by_side)


@case("The timeline")
def timeline(app, most_schedules, last_day):
    client = client_of(app)
    for number in range(10 * most_schedules):
        app.schedule(name=f"schedule-{number}", every="1h")(lambda: None)
    app.drain()
    assert len(set(re.findall("schedule-[0-9]+", client.get("/timeline").text))) == most_schedules
    assert client.get(f"/timeline?day={last_day}").status_code == 200
    for day in last_day + 1, 10**30:
        assert client.get(f"/timeline?day={day}").status_code == 400
