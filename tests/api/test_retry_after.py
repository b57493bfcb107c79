"""`raise fusee.Retry(after=)`: a failure that names the wait before its retry."""

from datetime import timedelta

import pytest

import fusee
from fusee.testing import Sandbox


@pytest.fixture
def box(lite):
    with Sandbox(lite) as sandbox:
        yield sandbox


def test_it_uses_a_retry_and_replaces_the_policys_wait(box):
    @box.app.task(retry=fusee.Fixed("1s", retries=2, cap="1s"), retry_on=OSError)
    def call():
        raise fusee.Retry("throttled", after="10m") from ValueError("429")

    job = call.enqueue()
    box.drain()
    assert abs(job.due - box.now - timedelta(minutes=10)) < timedelta(seconds=30)
    assert box.app.jobs(retrying=True) == [job]
    assert job.error.startswith("Retry: throttled") and "ValueError: 429" in job.error
    box.run_for("19m")
    assert (job.state, job.attempts) == ("scheduled", 2)
    box.run_for("2m")
    assert (job.state, job.attempts) == ("failed", 3)


def test_the_wait_is_a_time_or_nothing_or_the_policys(box):
    tomorrow = box.now + timedelta(days=1)
    waits = iter([0, None, tomorrow])

    @box.app.task(retry=fusee.Fixed("1h"))
    def call():
        raise fusee.Retry(after=next(waits))

    job = call.enqueue()
    assert box.drain() == 2
    assert box.run_for("59m") == 0
    assert box.run_for("2m") == 1
    assert job.due == tomorrow


def test_a_wait_that_is_no_duration_is_refused_where_it_is_written():
    with pytest.raises(fusee.UsageError, match="after"):
        fusee.Retry(after="soon")
