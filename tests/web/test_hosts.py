"""Hosts and maintenance over HTTP."""

from contextlib import closing

import pytest

import fusee


@pytest.fixture
def app(tmp_path, monkeypatch):
    """The host `old` has run one job."""
    monkeypatch.setenv("FUSEE_HOST", "old")
    with closing(fusee.App(tmp_path / "own.db")) as app:
        app.task(name="work")(lambda: None).enqueue()
        app.drain()
        yield app


def test_maintenance_begins_and_ends(app, connect):
    client = connect(app)
    [period] = client.post("/api/maintenance/begin", json={"host": "old", "for": "1h"}).json()
    assert period["host"] == "old" and period["until"] > period["since"]
    assert [host["state"] for host in client.get("/api/hosts").json()] == ["maintenance"]
    app.enqueue("work")
    assert app.drain() == 0
    for body, status in (
        ({"host": "other"}, 404),
        ({"for": "soon"}, 400),
        ({"until": "2001-01-01T00:00:00Z"}, 400),
        ({"for": 60, "until": "2091-01-01T00:00:00Z"}, 400),
    ):
        assert client.post("/api/maintenance/begin", json=body).status_code == status
    assert connect(app, "read").post("/api/maintenance/end", json={}).status_code == 403
    assert client.get("/api/maintenance").json() == [period]
    assert client.post("/api/maintenance/end", json={}).json() == []
    assert app.drain() == 1


def test_a_host_is_renamed_and_retired(app, connect):
    client, trusting = connect(app), connect(app, allow_commands=True)
    assert [job["host"] for job in client.get("/api/jobs?host=old").json()] == ["old"]
    assert client.get("/api/jobs?host=new").json() == []
    options = {"command": "true", "every": "1h", "hosts": "old"}
    trusting.post("/api/schedules", json={"name": "dump", "options": options})
    assert client.patch("/api/schedules/dump", json={"hosts": "new"}).status_code == 403
    assert client.post("/api/hosts/old/rename", json={"name": "new"}).status_code == 403
    assert trusting.post("/api/hosts/old/rename", json={"name": "new"}).json()["moved"] == ["dump"]
    assert client.get("/api/schedules/dump").json()["hosts"] == ["new"]
    assert client.post("/api/hosts/new/retire", json={}).json()["switched_off"] == ["dump"]
    assert client.get("/api/hosts").json() == []


def test_a_schedule_for_each_host_leads_to_its_copies(app, connect):
    client = connect(app, allow_commands=True)
    options = {"command": "true", "every": "1h", "each_host": True}
    client.post("/api/schedules", json={"name": "tidy", "options": options})
    page = client.get("/schedule?name=tidy").text
    assert "/schedules?q=tidy%40" in page and "No finished run yet" not in page
