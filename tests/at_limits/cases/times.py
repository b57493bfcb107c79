"""The limits of time rules."""

from datetime import UTC, datetime, timedelta

from at_limits.table import HUGE, MANY, assert_names_limit, case, refusal, refused_past
from fusee.timing.durations import seconds
from fusee.timing.moments import SECOND, to_micros
from fusee.timing.rule import Rule


def rule(**data):
    return Rule.from_data(
        {"timezone": "UTC", "cron": None if "every" in data else "@hourly"} | data
    )


@case("cron text")
def cron_text(app, limit):
    refused_past(app, limit, lambda n: rule(cron=("1," * (n // 2 - 5) + "1 * * * *").ljust(n)))


@case("a duration, time, zone, window or list of days, as text")
def other_text(app, limit):
    samples = {
        "every": "1h",
        "start": "2030-01-01",
        "timezone": "UTC",
        "between": "8-9",
        "days": "mon",
    }
    for key, text in samples.items():
        refused_past(app, limit, lambda n, key=key, text=text: rule(**{key: text.ljust(n)}))


@case("entries in `days`, `between` or `unless_between`")
def entries(app, limit):
    for key, text in {"days": "mon", "between": "8-9", "unless_between": "8-9"}.items():
        refused_past(app, limit, lambda n, key=key, text=text: rule(**{key: [text] * n}), MANY)


@case("a duration")
def duration(app, years):
    longest = timedelta(days=365 * years).total_seconds()
    app.enqueue("work", delay=longest, timeout=longest)
    assert rule(every=longest).next_after(datetime.now(UTC))
    for value in longest + 1, 10**5000, "9" * 99 + "w":
        assert_names_limit(refusal(seconds, value), years)


@case("a time")
def years(app, first, last):
    def enqueue(year):
        moment = datetime(year, 12, 31, 23, 59, tzinfo=UTC)
        return app.enqueue("work", at=moment), moment

    enqueue(first)
    job, moment = enqueue(last)
    assert job.due == moment == rule(every="1d", start=moment).next_after(datetime.now(UTC))
    for year in 1, first - 1, last + 1, 9999:
        assert f"{first} to {last}" in refusal(enqueue, year)


@case("search for the next time")
def search(app, years, windows):
    fifth_monday_of_february = rule(cron="0 0 * 2 1#5")
    assert fifth_monday_of_february.next_after(datetime(2045, 1, 1, tzinfo=UTC)).year == 2072
    assert "can never fire" in refusal(lambda text: rule(cron=text), "0 0 */30 2 1#5")

    def opening_after(days):
        """Each day it is due a second later, and at last reaches its window."""
        start = datetime(2100, 1, 1, 12, tzinfo=UTC) - timedelta(seconds=days)
        return rule(every=86401, start=start, between="12:00-13:00")

    assert opening_after(windows // 2 - 1)
    for days in windows + 1, 40_000:
        assert "can never fire" in refusal(opening_after, days)


@case("count of missed times")
def missed_count(app, limit):
    start, hour = to_micros(datetime(2000, 1, 1, tzinfo=UTC)), 3600 * SECOND
    assert rule().missed(start, start + (limit - 1) * hour, 1) == (
        limit,
        [start + (limit - 1) * hour],
    )
    for count in limit + 1, HUGE:
        found, [last] = rule().missed(start, start + (count - 1) * hour, 1)
        assert abs(found - count) <= count // 20 and last == start + (count - 1) * hour
