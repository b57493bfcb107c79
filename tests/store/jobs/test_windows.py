"""A schedule's windows and `max_late` bind the real start of each attempt."""

import pytest

import fusee

pytestmark = pytest.mark.databases("sqlite", "postgres", "mysql")

CLOSED_AT_LUNCH = "unless_between='12:30-14:30'"


class Noon:
    """A schedule that is due at noon each day, on a clock that starts at 11:00."""

    def __init__(self, project, clock_of, options):
        source = f"""
            @app.schedule(cron="0 12 * * *", retry=fusee.Fixed("1h", retries=1), {options})
            def report():
                note("start")
                assert not released("trouble") or fusee.current().attempt > 1
        """
        project.load(source, timezone="UTC")
        self._project = project
        self._clock = clock_of(project)
        self.drain_at("11:00")

    def drain_at(self, time_of_day):
        """Returns how often the schedule has started so far."""
        self._clock.set(time_of_day)
        self._project.app.drain(schedules=True)
        return len(self._project.notes("start"))

    def states(self):
        return [job.state for job in self._project.app.jobs(task="report")]


@pytest.mark.parametrize(
    "window", [CLOSED_AT_LUNCH, "between='8:00-12:30, 14:30-20:00'"], ids=["unless", "between"]
)
def test_a_missed_time_is_made_up_for_only_once_the_window_opens(project, clock_of, window):
    noon = Noon(project, clock_of, window)
    assert noon.drain_at("13:10") == 0
    assert noon.states() == ["scheduled"]
    assert noon.drain_at("14:28") == 0
    assert noon.drain_at("14:32") == 1
    assert noon.states() == ["done"]


def test_a_retry_waits_for_the_window_to_open(project, clock_of):
    noon = Noon(project, clock_of, CLOSED_AT_LUNCH)
    project.release("trouble")
    assert noon.drain_at("12:00:01") == 1
    assert noon.drain_at("13:10") == 1
    assert noon.states() == ["scheduled"]
    assert noon.drain_at("14:32") == 2
    assert noon.states() == ["done"]


def test_a_run_in_a_resumed_queue_waits_for_the_window_to_open(project, clock_of):
    noon = Noon(project, clock_of, CLOSED_AT_LUNCH)
    project.app.pause("default")
    assert noon.drain_at("12:00:01") == 0
    project.app.resume("default")
    assert noon.drain_at("13:10") == 0
    assert noon.states() == ["scheduled"]
    assert noon.drain_at("14:32") == 1


def test_a_triggered_run_ignores_the_window(project, clock_of):
    noon = Noon(project, clock_of, CLOSED_AT_LUNCH)
    assert noon.drain_at("12:00:01") == 1
    assert noon.drain_at("13:10") == 1
    project.app.schedules["report"].trigger()
    assert noon.drain_at("13:11") == 2


def test_a_run_whose_retry_would_be_past_max_late_has_failed(project, clock_of):
    noon = Noon(project, clock_of, "max_late='10m'")
    project.release("trouble")
    assert noon.drain_at("12:00:01") == 1
    assert noon.states() == ["failed"]


def test_a_run_in_a_queue_that_is_resumed_past_max_late_is_cancelled(project, clock_of):
    noon = Noon(project, clock_of, "max_late='10m'")
    project.app.pause("default")
    assert noon.drain_at("12:00:01") == 0
    project.app.resume("default")
    assert noon.drain_at("13:10") == 0
    assert noon.states() == ["cancelled"]


def test_a_run_whose_window_opens_past_max_late_is_cancelled(local, clock_of):
    noon = Noon(local, clock_of, f"{CLOSED_AT_LUNCH}, max_late='2h'")
    local.app.pause("default")
    assert noon.drain_at("12:00:01") == 0
    local.app.resume("default")
    assert noon.drain_at("13:10") == 0
    assert noon.drain_at("14:32") == 0
    assert noon.states() == ["cancelled"]


def test_a_retry_that_is_refused_does_not_free_a_run_from_its_window(project, clock_of):
    noon = Noon(project, clock_of, CLOSED_AT_LUNCH)
    project.app.pause()
    assert noon.drain_at("12:00:01") == 0
    [run] = project.app.jobs(task="report")
    with pytest.raises(fusee.UsageError):
        run.retry()
    project.app.resume()
    assert noon.drain_at("13:10") == 0
