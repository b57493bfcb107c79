"""Polls and hooks whose functions are written in a less usual way."""

import sys

import pytest

import fusee


@pytest.mark.parametrize("is_async", [False, True])
def test_a_poll_takes_each_item_as_it_was_when_yielded(app, is_async):
    got = []

    def fetch():
        row = {"order": {}}
        for number in range(3):
            row["order"]["id"] = number
            yield row

    async def fetch_async():
        return fetch()

    @app.poll(fetch_async if is_async else fetch, every="1h")
    def handle(row):
        got.append(row["order"]["id"])

    app.drain(schedules=True)
    assert got == [0, 1, 2]


def test_a_lambda_around_an_async_fetch_is_told_to_be_async(app):
    async def query(table):
        return [1]

    @app.poll(lambda: query("orders"), every="1h")
    def handle(row): ...

    app.drain(schedules=True)
    assert "`async def` that awaits" in app.schedules["handle"].reason


@pytest.mark.parametrize(
    ("code", "state", "hook"), [(None, "done", "ok"), (0, "done", "ok"), (3, "failed", 3)]
)
def test_a_run_that_calls_exit_gets_the_hook_of_its_outcome(app, code, state, hook):
    calls = []
    when = fusee.hourly().on_success(lambda: calls.append("ok"))
    when = when.on_failure(lambda error: calls.append(error.code))

    @app.schedule(when.after(lambda: calls.append("after")))
    def script():
        sys.exit(code)

    job = app.schedules["script"].trigger()
    app.drain()
    assert (job.state, calls) == (state, [hook, "after"])
