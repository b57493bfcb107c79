"""Whatever is typed, a parser gives a usable value or Fusee's own short, printable error."""

import json
import random
from datetime import date, datetime, time, timedelta

import pytest

from fusee.errors import UsageError
from fusee.timing.durations import parse_duration, parse_rate
from fusee.timing.moments import now
from fusee.timing.rule import Rule
from fusee.timing.wall_clock import parse_time
from fusee.timing.zones import zone_name

PIECES = [
    *"0123456789*/,-#:. +TZLWMmshd@?~\t\n\0\x1b\u0663\u00b2\u0130\ud800",
    *["mon", "sun", "feb", "pm", "31", "24", "9" * 30, "1" * 2000],
]
ODD = [True, -1, 0, 1e308, float("nan"), 10**5000, b"5s", [], {}, [[]], [None, None], object()]
ODD += [datetime.min, datetime.max, date.max, time(8), timedelta.max, timedelta.min]
SAMPLES = {
    "cron": ["*/5 1-3 L jan-jun mon#2", "0 0 29 2 5L", "@daily", "1,2 * * LW * fri-sun"],
    "every": ["1h30m", "2 days", "0.5s"],
    "start": ["2027-03-01 09:30", "2027-03-01T09:30:00.5+01:00", "9000-12-31"],
    "timezone": ["UTC", "Pacific/Apia"],
    "between": ["8:00-17:00", "10pm-2am, 0-24"],
    "unless_between": ["12:00-13:00:30"],
    "days": ["mon-fri", "0,6"],
}


def mangled(rng, samples):
    if rng.random() < 0.1:
        return rng.choice(ODD)
    text = rng.choice(samples)
    for _ in range(rng.randrange(4)):
        at = rng.randint(0, len(text))
        text = text[:at] + rng.choice(["", *PIECES]) + text[at + rng.randrange(3) :]
    return text


def outcome(parse, value):
    try:
        return parse(value)
    except UsageError as error:
        assert str(error).isprintable() and len(str(error)) < 1000
        return None


@pytest.mark.parametrize(
    ("parse", "samples", "rounds"),
    [
        (parse_duration, SAMPLES["every"], 3000),
        (parse_rate, ["20/m", "100 per 5s"], 3000),
        (lambda text: parse_time(text, "America/Havana"), SAMPLES["start"], 3000),
        (zone_name, SAMPLES["timezone"], 200),
    ],
)
def test_mangled_values_are_read_or_refused(parse, samples, rounds):
    rng = random.Random(1)
    read = sum(outcome(parse, mangled(rng, samples)) is not None for _ in range(rounds))
    assert 0 < read < rounds


def test_a_mangled_rule_is_refused_or_fires_and_survives_storage():
    rng, read = random.Random(2), 0
    for _ in range(3000):
        keys = [rng.choice(["cron", "every"]), *rng.sample(list(SAMPLES)[2:], rng.randrange(2))]
        data = {key: mangled(rng, SAMPLES[key]) for key in keys}
        if rule := outcome(Rule.from_data, {"timezone": "UTC"} | data):
            read += 1
            after = now()
            assert rule.next_micros(after) > after
            assert rule.describe().isprintable()
            assert Rule.from_data(json.loads(json.dumps(rule.to_data()))) == rule
    assert read > 300
