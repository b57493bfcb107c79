"""Loops, polls and `stop_at` over HTTP."""

import fusee


def test_they_can_be_added_and_edited_and_only_a_trusted_site_sets_a_poll(tmp_path, connect):
    app = fusee.App(tmp_path / "store.db")
    trusted, plain = connect(app, allow_commands=True), connect(app)
    poll = {"command": "send", "poll": "TOKEN=hunter22 find", "resident": True, "retry": 3}
    for name, options in ("mail", poll), ("crawl", {"command": "crawl", "loop": 2}):
        assert trusted.post("/api/schedules", json={"name": name, "options": options}).is_success

    edits = {"loop": 3, "idle": "5s", "stop_at": "7pm"}
    options = plain.patch("/api/schedules/crawl", json=edits).json()["options"]
    assert [options[name] for name in edits] == [3, 5, "19:00"]

    shown = plain.patch("/api/schedules/mail", json={"every": "2s"})
    options = shown.json()["options"]
    assert (options["every"], options["resident"], options["retry"]["retries"]) == (2, True, 3)
    assert "hunter22" not in shown.text + plain.get("/schedule?name=mail").raise_for_status().text
    assert plain.patch("/api/schedules/mail", json={"poll": "id"}).status_code == 403
    app.close()
