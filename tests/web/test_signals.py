"""Signals and steps over HTTP."""

import fusee


def test_a_signal_wakes_a_job_whose_steps_the_api_gives(tmp_path, connect):
    app = fusee.App(tmp_path / "store.db")
    job = app.task(name="wait")(lambda: fusee.current().wait_for("go/1")).enqueue()
    app.drain()
    client, url, body = connect(app), f"/api/jobs/{job.id}", {"name": "go/1", "value": {"by": "a"}}
    assert client.get(url).json()["waiting_for"]["signals"] == ["go/1"]
    for role in "read", "enqueue":
        assert connect(app, role).post("/api/signals", json=body).status_code == 403
    assert client.post("/api/signals", json={"name": " "}).status_code == 400
    assert client.post("/api/signals", json=body).json()["waiting"] == 1
    app.drain()
    shown = client.get(url).json()
    assert (shown["result"], shown["steps"][0]["status"]) == ({"by": "a"}, "done")
    assert client.post(f"{url}/retry?from_start=true").json()["steps"] == []
    app.close()
