"""The API and the pages' queries, on every database."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from support.waiting import until

from fusee.admin.listings import browsing
from fusee.admin.operations import switches
from fusee.store.queries import job_search
from fusee.web.security.changes import HARMLESS

SHOP = """
    @app.task(name="add")
    def add(a: int, b: int):
        print("adding")
        fusee.current().progress(1, 2)
        return a + b

    @app.task(name="fail", retry=0, queue="risky")
    def fail(n):
        raise ValueError(f"Broken 100% at {n}")
"""


def follow(client, path):
    found = []
    while path:
        answer = client.get(path)
        found += answer.json()
        path = answer.links.get("next", {}).get("url")
    return found


def test_a_job_is_enqueued_followed_and_made_once_for_a_key(project, connect):
    shop = project.load(SHOP)
    client = connect(shop.app)

    def post(b=2):
        body = {"task": "add", "args": {"a": 1, "b": b}}
        return client.post("/api/jobs", json=body, headers={"idempotency-key": "order 7"})

    client.get("/healthz")
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(post, [2] * 4))
    assert sorted(answer.status_code for answer in answers) == [200, 200, 200, 201]
    [url] = {answer.headers["location"] for answer in answers}
    assert client.get(url).json()["state"] == "ready"
    project.drain(workers=1)
    job = client.get(url).json()
    assert (job["state"], job["result"], job["output"]) == ("done", 3, "adding\n")
    assert job["progress"] == {"done": 1, "total": 2}
    assert post().json() == {"id": job["id"], "created": False, "url": url}
    assert post(b=3).status_code == 409
    assert len(shop.app.jobs()) == 1

    by_name = connect(project.database)  # it knows only what the node has declared
    body = {"task": "add", "args": {"b": 2, "a": 1}, "idempotency_key": "order 7"}
    assert by_name.post("/api/jobs", json=body).json()["id"] == job["id"]
    later = by_name.post("/api/jobs", json={"task": "add", "args": [1, 1], "delay": "1h"}).json()
    assert client.post(f"{later['url']}/cancel").json()["state"] == "cancelled"


def test_mistakes_are_named_and_store_nothing(local, connect):
    shop = local.load(SHOP)
    client = connect(shop.app)
    for body, status, words in (
        ('{"task": "nope"}', 404, "no task 'nope'"),
        ('{"task": "add", "args": {"a": "x", "b": 1}}', 400, "Argument 'a'"),
        ('{"task": "add", "args": [1, 2], "delay": "soon"}', 400, "not a duration"),
        ('{"task": "add", "args": 5}', 400, "object or array"),
        ('{"task": "fail", "args": ' + "[" * 5000 + "]" * 5000 + "}", 400, ""),
        ("{", 400, "does not fit"),
    ):
        answer = client.post("/api/jobs", content=body)
        assert answer.status_code == status and words in answer.json()["error"]
    assert shop.app.jobs() == []


def test_paging_search_and_bulk_changes_miss_no_job(project, connect, monkeypatch):
    monkeypatch.setattr(job_search, "WINDOW", 8)
    monkeypatch.setattr(browsing, "_SEARCH_SECONDS", 0)
    monkeypatch.setattr(browsing, "BATCH", 5)
    shop = project.load(SHOP)
    client = connect(shop.app)
    failed = [job.id for job in shop.fail.enqueue_many({"n": n} for n in range(12))]
    done = [job.id for job in shop.add.enqueue_many({"a": n, "b": 0} for n in range(9))]
    shop.app.drain()
    later = [j.id for j in shop.add.using(delay="1h").enqueue_many([{"a": 1, "b": 1}] * 7)]
    ready = [job.id for job in shop.add.enqueue_many([{"a": 1, "b": 1}] * 6)]

    def ids(query):
        return sorted(job["id"] for job in follow(client, f"/api/jobs?limit=3&{query}"))

    assert ids("") == failed + done + later + ready
    assert ids("state=failed") == ids("queue=risky") == ids("q=bROKEN 100%25") == failed
    assert ids("state=done&task=add") == done
    assert (ids("state=scheduled"), ids("state=ready")) == (later, ready)
    assert (ids("q=at 11"), ids("q=1_0"), ids("state=retrying")) == (failed[-1:], [], [])

    answer, count = {"after": ""}, 0
    while answer["after"] is not None:
        body = {"state": "failed", "after": answer["after"]}
        answer = client.post("/api/jobs/retry", json=body).json()
        count += answer["count"]
        shop.app.drain()  # they fail again at once, and must not be taken twice
    assert count == 12 and [shop.app.job(job).attempts for job in failed] == [2] * 12
    assert client.post("/api/jobs/cancel", json={"ids": later[:2] + done[:1]}).json()["count"] == 2
    assert client.post("/api/jobs/cancel", json={}).status_code == 400


def test_schedules_are_listed_switched_and_drawn(project, connect):
    shop = project.load(SHOP)
    client = connect(shop.app)
    for name in "Backup", "report/daily", "sync":
        switches.add(shop.app.store, name, {"command": "true", "cron": "0 3 * * *"})
    switches.add(shop.app.store, "by hand", {"command": "true"})
    shop.fail.enqueue(1)
    shop.app.drain()

    def names(query):
        return [one["name"] for one in follow(client, f"/api/schedules?limit=2&{query}")]

    assert names("") == ["Backup", "report/daily", "sync"]
    for switch in "off", "on", "stop":
        answer = client.post(f"/api/schedules/report/daily/{switch}")
        assert (
            answer.json()["status"] == shop.app.schedules["report/daily"].status == switch.upper()
        )
    assert (names("status=stop"), names("q=BACK")) == (["report/daily"], ["Backup"])
    edited = client.patch("/api/schedules/sync", json={"every": "5m"}).json()
    assert "5 minutes" in edited["rule"]
    run = client.post("/api/schedules/sync/trigger").json()["job"]
    assert client.post(f"/api/jobs/{run}/cancel").json()["task"] == "sync"
    assert client.post("/api/queues/risky/pause").json() == {"name": "risky", "paused": True}

    for path, words in {
        "/": ["1 job of fail failed in the last day", "Queue risky is paused", "1 failed"],
        "/schedules": ["1 cancelled", "by hand"],
        "/schedule?name=sync": ["triggered by hand", f"#{run}"],
        "/timeline": ["Backup"],
        "/jobs/1": ["Broken 100% at 1", "Traceback"],
        "/queues": ["risky", "Resume"],
        "/metrics": ["fusee_queue_paused"],
    }.items():
        page = client.get(path).text
        assert [word for word in words if word not in page] == [], path
    assert client.delete("/api/schedules/sync").status_code == 200
    assert client.get("/api/schedules/sync").status_code == 404


ODD = [None, True, -1, 1e308, 10**30, "", "\0", "9999-99-99", "0001-01-01T00:00Z", [[]], {"a": 1}]


@pytest.mark.long
@pytest.mark.databases("postgres")  # the strictest about text
def test_odd_values_are_taken_or_refused_but_break_nothing(project, connect):
    shop = project.load(SHOP)
    client = connect(shop.app)
    switches.add(shop.app.store, "tick", {"command": "true", "every": "1h"})
    statuses = set()
    for value in ODD:
        for name in *HARMLESS, "next_run":
            statuses.add(client.patch("/api/schedules/tick", json={name: value}).status_code)
        for name in "args", "queue", "priority", "delay", "at", "expires", "idempotency_key":
            statuses.add(client.post("/api/jobs", json={"task": "tick", name: value}).status_code)
    assert statuses == {200, 201, 400}
    for text in "\0", "%", "9" * 30, "\N{SNOWMAN}" * 2000:
        for path in "/", "/jobs", "/jobs/1", "/schedules", "/schedule", "/timeline":
            for name in "q", "task", "queue", "name", "after", "state", "day", "attempt":
                assert client.get(path, params={name: text}).status_code in (200, 400, 404)


def test_a_next_run_is_read_in_its_schedule_s_zone(local, connect):
    shop = local.load()
    options = {"command": "true", "cron": "0 7 * * *", "timezone": "America/New_York"}
    switches.add(shop.app.store, "report", options)
    answer = connect(shop.app).patch("/api/schedules/report", json={"next_run": "2040-03-01 09:30"})
    assert answer.json()["next_run"].startswith("2040-03-01T14:30")


def test_the_api_and_the_pages_name_why_a_job_waits_or_has_ended(local, connect):
    shop = local.load(SHOP)
    client = connect(shop.app)
    job = shop.add.using(delay="1h").enqueue(1, 2)
    assert client.get("/api/jobs").json()[0]["wait_reason"] == "delay"
    assert "<dt>Wait reason</dt><dd>delay</dd>" in client.get(f"/jobs/{job.id}").text
    job.cancel()
    record = client.get(f"/api/jobs/{job.id}").json()
    assert (record["wait_reason"], record["end_reason"]) == (None, "by_hand")
    assert "<dt>End reason</dt><dd>by_hand</dd>" in client.get(f"/jobs/{job.id}").text


def test_the_overview_lists_the_health_check_s_problems_and_links_to_their_jobs(local, connect):
    shop = local.load(SHOP)
    client = connect(shop.app)
    local.start(queues="default")
    job = shop.fail.enqueue(1)
    [problem] = client.get("/api/health").json()["problems"]
    assert (problem["kind"], problem["subject"]) == ("unserved queue", "risky")
    assert f'href="/jobs/{job.id}">No node serves the queue risky' in client.get("/").text


def test_a_next_run_in_the_past_is_one_run_now(local, connect):
    shop = local.load("""
        @app.schedule(name="sync", every="1m", missed="all", overlap="allow")
        def sync(): pass
    """)
    assert shop.app.schedules["sync"].status == "ON"
    yesterday = (datetime.now(UTC) - timedelta(days=1)).isoformat()
    assert connect(shop.app).patch("/api/schedules/sync", json={"next_run": yesterday}).is_success
    local.start(workers=1)
    assert len(until(shop.app.jobs)) <= 2  # A minute may have just begun.
    assert "skipped" not in connect(shop.app).get("/schedule?name=sync").text


def test_an_emptied_time_zone_is_the_app_s_again(local, connect):
    shop = local.load(
        "@app.schedule(name='report', cron='0 7 * * *')\ndef report(): pass",
        timezone="Asia/Kathmandu",
    )
    assert shop.app.schedules["report"].status == "ON"
    client = connect(shop.app)
    for zone, hour in ("UTC", "T07:00"), (None, "T01:15"):
        assert (
            hour
            in client.patch("/api/schedules/report", json={"timezone": zone}).json()["next_run"]
        )


def test_a_data_schedule_is_put_shown_and_deleted(local, connect):
    shop = local.load(SHOP)
    client, path = connect(shop.app), "/api/schedules/sum:7"
    body = {"task": shop.add.name, "args": [1, 2], "options": {"every": "1h"}}
    assert client.put(path, json=body).json()["args"] == [1, 2]
    assert client.put(path, json=body | {"args": [3, 4]}).json()["task"] == shop.add.name
    assert client.put(path, json=body | {"args": [1]}).status_code == 400
    assert client.put(path, json=body | {"task": "nothing"}).status_code == 404
    pinging = body | {"options": {"every": "1h", "ping": "http://localhost/"}}
    assert client.put(path, json=pinging).status_code == 403
    assert connect(shop.app, "enqueue").put(path, json=body).status_code == 403
    job = client.post(f"{path}/trigger").json()["job"]
    shop.app.drain()
    assert shop.app.job(job).result() == 7
    assert f'href="/jobs/{job}"' in client.get("/schedule", params={"name": "sum:7"}).text
    assert client.delete(path).status_code == 200
    assert client.get(path).status_code == 404


def test_the_report_a_rename_and_a_listing_since_a_time(local, connect):
    app = local.load("app.task(name='old', retry=0)(lambda: 1 / 0)").app
    app.enqueue("old")
    app.drain()
    admin, reader = connect(app), connect(app, "read")
    rename = {"url": "/api/schedules/old/rename", "json": {"name": "new"}}
    assert (reader.post(**rename).status_code, admin.post(**rename).json()) == (
        403,
        {"name": "new"},
    )
    [row] = reader.get("/api/report?since=1h").json()["tasks"]
    assert (row["name"], row["failed"], row["trouble"]) == ("new", 1, True)
    queries = ("since=1h", "since=2999-01-01T00:00Z", "internal=true")
    assert [len(reader.get(f"/api/jobs?{query}").json()) for query in queries] == [1, 0, 0]
    assert reader.get("/api/report?since=soon").status_code == 400
