"""Failures and check-ins, with Sentry's own SDK and a transport that writes to a file."""

import json

import pytest
from support.waiting import until

import fusee

pytest.importorskip("sentry_sdk")

APP = """
    import sentry_sdk
    from fusee.contrib.sentry import instrument

    class ToNotes(sentry_sdk.Transport):
        held = []

        def capture_envelope(self, envelope):
            self.held += [(item.type, item.get_bytes().decode()) for item in envelope.items]

        def flush(self, timeout, callback=None):
            while self.held:
                note(*self.held.pop(0))

    sentry_sdk.init("http://key@127.0.0.1/1", transport=ToNotes, auto_enabling_integrations=False)
    instrument(app)

    @app.task(name="charge", retry=0, secret=["card", "cvv"])
    def charge(order, card, cvv):
        sentry_sdk.add_breadcrumb(message=f"charging {card}")
        copy = [card]
        raise ValueError(f"{card} was declined")

    @app.task(name="hang", retry=0, timeout=0.05)
    async def hang():
        await asyncio.sleep(100)

    @app.task(name="later")
    def later():
        raise fusee.Snooze("1h")

    @app.schedule(name="Nightly report", cron="0 2 1 1 *", timezone="Europe/Oslo", timeout="5m")
    def report(): ...

    @app.schedule(name="sync", every="1000d")
    def sync():
        raise OSError("no route")
"""


def test_failures_come_with_their_job_and_schedules_check_in(local):
    local.write(APP)  # It is not imported here, where it would set up Sentry for the other tests.
    app = fusee.App(local.database)
    job = app.enqueue("charge", [7, "4111222233334444", "q9"], meta={"tenant": "north"})
    app.enqueue("hang")
    app.enqueue("later")
    node = local.start()
    app.schedules["Nightly report"].trigger()
    app.schedules["sync"].trigger()
    until(lambda: len(app.jobs("failed") + app.jobs("done") + app.jobs("scheduled")) == 5)
    assert node.stop() == 0
    app.close()

    events = [json.loads(note.words[1]) for note in local.notes("event")]
    by_task = {event["tags"]["fusee.task"]: event for event in events}
    assert len(events) == 3
    assert {task: event["exception"]["values"][-1]["type"] for task, event in by_task.items()} == {
        "charge": "ValueError",
        "hang": "TimeoutError",
        "sync": "OSError",
    }
    assert by_task["charge"]["contexts"]["job"] == {
        "id": job.id,
        "task": "charge",
        "queue": "default",
        "attempt": 1,
        "args": '[7,"***","***"]',
        "meta": {"tenant": "north"},
    }
    variables = by_task["charge"]["exception"]["values"][-1]["stacktrace"]["frames"][-1]["vars"]
    assert variables == {"order": "7", "card": "***", "cvv": "***", "copy": ["'***'"]}
    sent = json.dumps(events)
    assert "charging ***" in sent and "4111222233334444" not in sent and "q9" not in sent

    check_ins = [json.loads(note.words[1]) for note in local.notes("check_in")]
    assert sorted((one["monitor_slug"], one["status"]) for one in check_ins) == [
        ("nightly-report", "in_progress"),
        ("nightly-report", "ok"),
        ("sync", "error"),
        ("sync", "in_progress"),
    ]
    assert len({one["check_in_id"] for one in check_ins}) == 2
    monitors = {one["monitor_slug"]: one["monitor_config"] for one in check_ins}
    assert monitors["sync"]["schedule"] == {"type": "interval", "value": 1440000, "unit": "minute"}
    assert monitors["nightly-report"] == {
        "schedule": {"type": "crontab", "value": "0 2 1 1 *"},
        "timezone": "Europe/Oslo",
        "max_runtime": 6,
    }
