from datetime import datetime, timedelta

import pytest

from fusee.store.queries import schedule_queries
from fusee.timing.durations import seconds
from fusee.timing.moments import SECOND, from_micros, to_micros


class Clock:
    """Moves the database's clock as this process sees it, and runs what is then due."""

    def __init__(self, app):
        self.app = app

    @property
    def now(self):
        return from_micros(self.app.store.read(lambda db: db.now()))

    def set(self, time):
        time = datetime.fromisoformat(time) if isinstance(time, str) else time
        self.app.store.advance_clock(to_micros(time) - to_micros(self.now))
        return self.app.drain(schedules=True)

    def forward(self, duration):
        self.app.store.advance_clock(int(seconds(duration) * SECOND))
        return self.app.drain(schedules=True)

    def follow(self, name, end):
        """Steps from each of a schedule's times to the next, as a node that never sleeps would."""
        schedule = self.app.schedules[name]
        while (due := schedule.next_run) and due < datetime.fromisoformat(end):
            self.set(due + timedelta(seconds=0.1))


@pytest.fixture
def clock_of():
    """A Clock for an app, set to a Monday in 2035 at five past midnight, UTC."""

    def make(app, start="2035-01-01T00:05:00Z"):
        clock = Clock(app)
        clock.set(start)
        return clock

    return make


@pytest.fixture
def events():
    def of(app, name, kind):
        found = app.store.read(lambda db: schedule_queries.events(db, app.name, name, 1000))
        return [event for event in reversed(found) if event.kind == kind]

    return of


@pytest.fixture
def app(tmp_path):
    import fusee

    app = fusee.App(tmp_path / "own.db", timezone="UTC", durability="process")
    yield app
    app.close()
