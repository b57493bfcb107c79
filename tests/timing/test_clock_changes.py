"""Rules against a simulation that looks at the clock once a minute, as cron itself does."""

import random
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from fusee.errors import UsageError
from fusee.timing.moments import to_micros
from fusee.timing.rule import Rule

MINUTE = timedelta(minutes=1)
CHANGES = [
    ("America/Chicago", "2027-03-14"),
    ("America/Chicago", "2027-11-07"),
    ("Australia/Lord_Howe", "2027-04-04"),  # by half an hour
    ("Australia/Lord_Howe", "2027-10-03"),
    ("America/Havana", "2027-03-14"),  # no midnight
    ("America/Havana", "2027-11-07"),  # two midnights
    ("America/Sao_Paulo", "2018-02-18"),  # back into the day before
    ("America/Sao_Paulo", "2018-11-04"),
    ("America/St_Johns", "2006-10-29"),  # at 00:01, so the date goes back
    ("Pacific/Apia", "2011-12-30"),  # a whole day skipped
    ("Pacific/Kwajalein", "1969-09-30"),  # 23 hours repeated
    ("Pacific/Chatham", "2027-04-04"),  # at 03:45
    ("Antarctica/Troll", "2027-10-31"),  # by two hours
    ("Europe/Dublin", "2027-10-31"),  # winter is the exception
]


@cache
def clock(zone, date):
    """Each minute of four days round the change, as its instant and what the clock shows."""
    first = datetime.fromisoformat(date).replace(tzinfo=UTC) - timedelta(days=2)
    instants = [first + MINUTE * step for step in range(4 * 1440)]
    return [(to_micros(at), at.astimezone(ZoneInfo(zone)).replace(tzinfo=None)) for at in instants]


def simulate(minutes, matches, wildcard):
    latest = minutes[0][1]
    for at, wall in minutes[1:]:
        due = wildcard and matches(wall)
        while latest < wall:  # fixed jobs see each wall minute once, skipped ones too
            latest += MINUTE
            due = due or (not wildcard and matches(latest))
        if due:
            yield at, wall


def random_field(rng, values, likely):
    step, (low, high) = rng.randint(2, len(values) // 2), sorted(rng.sample(values, 2))
    some = rng.sample(likely, rng.randint(1, 3))
    return rng.choice(
        [
            ("*", set(values)),
            (f"*/{step}", set(values[::step])),
            (f"{low}-{high}", set(range(low, high + 1))),
            (f"{low}-{high}/{step}", set(range(low, high + 1, step))),
            *[(",".join(map(str, some)), set(some))] * 2,
        ]
    )


def random_cron(rng, minutes):
    minute, in_minute = random_field(rng, range(60), [0, 1, 15, 30, 45, 59])
    hour, in_hour = random_field(rng, range(24), [23, 0, 1, 2, 3])
    dates = sorted({wall.day for _, wall in minutes})
    day, in_day = rng.choice([("*", range(32)), random_field(rng, range(1, 32), dates)])
    weekday, in_week = rng.choice([("*", range(7)), random_field(rng, range(7), [5, 6, 0])])
    join = all if "*" in (day[0], weekday[0]) else any

    def matches(wall):
        return (
            wall.minute in in_minute
            and wall.hour in in_hour
            and join([wall.day in in_day, wall.isoweekday() % 7 in in_week])
        )

    due = simulate(minutes, matches, wildcard="*" in (minute[0], hour[0]))
    return {"cron": f"{minute} {hour} {day} * {weekday}"}, due


def random_interval(rng, minutes):
    step, first = rng.choice([1, 7, 45, 60, 300, 1440]), rng.randrange(1, 1440)
    at, begin = minutes[first]
    data = {"every": step * 60, "start": datetime.fromtimestamp(at // 10**6, UTC)}
    if step < 1440:
        return data, minutes[first::step]
    return data, simulate(
        minutes, lambda wall: wall >= begin and wall.time() == begin.time(), False
    )


def random_narrowing(rng):
    clocks = ["00:00", "00:30", "01:15", "01:45", "02:00", "02:30", "03:00", "12:00", "23:30"]
    between, unless = ([rng.sample(clocks, 2) for _ in range(rng.randrange(n))] for n in (3, 2))
    days = rng.sample(range(7), rng.choice([4, 7]))

    def inside(wall, windows):
        now = f"{wall.hour:02}:{wall.minute:02}"
        return any(a <= now <= b if a < b else now >= a or now <= b for a, b in windows)

    def allows(wall):
        in_hours = (not between or inside(wall, between)) and not inside(wall, unless)
        return in_hours and wall.isoweekday() % 7 in days

    return {"between": between, "unless_between": unless, "days": days}, allows


@pytest.mark.parametrize(("zone", "date"), CHANGES)
def test_rules_agree_with_the_simulation(zone, date):
    rng, minutes = random.Random(zone + date), clock(zone, date)
    (change,) = (at for (_, old), (at, new) in pairwise(minutes) if new - old != MINUTE)
    begin, end = minutes[0][0], minutes[-1][0]
    for _ in range(25):
        data, due = rng.choice([random_cron, random_cron, random_interval])(rng, minutes)
        narrowing, allows = rng.choice([({}, lambda wall: True), random_narrowing(rng)])
        data |= narrowing | {"timezone": zone}
        expected = [at for at, wall in due if allows(wall)]
        try:
            rule = Rule.from_data(data)
        except UsageError:
            assert len(expected) <= 1, data  # one gap, long ago, may have moved a time inside
            continue
        assert rule.missed(begin, end, 9999)[1][1:] == expected, data
        for _ in range(20):
            after = change + rng.randint(-7200 * 10**6, 7200 * 10**6)
            following = next((at for at in expected if at > after), None)
            found = rule.next_micros(after)
            assert found == following or (following is None and found > end), (data, after)
