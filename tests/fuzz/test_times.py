"""Durations, rates, times and rules: each is read as it was meant, or refused with a reason."""

import json
from datetime import UTC, date, datetime, time, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.fuzzing import fuzzed, mangled, read_or_refused

from fusee.timing import fluent
from fusee.timing.durations import MAX_SECONDS, format_duration, parse_rate, seconds
from fusee.timing.moments import SECOND, from_micros, now
from fusee.timing.rule import Rule
from fusee.timing.since import parse_since, start_of
from fusee.timing.wall_clock import parse_time
from fusee.timing.zones import zone_name

PIECES = [*"0123456789*/,-#:. +TZLWMmshd@?~", "mon", "sun", "feb", "pm", "31", "24", " and "]
NO_TEXT = st.sampled_from(
    [
        *[True, -1, 0, 1e308, float("nan"), b"5s", [], {}, [[]], [None, None], object()],
        *[datetime.min, datetime.max, date.max, time(8), timedelta.max, timedelta.min],
        *[datetime.min.replace(tzinfo=UTC), time(8, tzinfo=UTC), {1, "mon"}, range(9)],
    ]
) | st.builds(lambda: 10**5000)
SAMPLES = {
    "cron": ["*/5 1-3 L jan-jun mon#2", "0 0 29 2 5L", "@daily", "1,2 * * LW * fri-sun"],
    "every": ["1h30m", "2 days", "0.5s", "1 hour, 5 min and 3 sec"],
    "start": ["2027-03-01 09:30", "2027-03-01T09:30:00.5+01:00", "9000-12-31", "1900-01-01"],
    "timezone": ["UTC", "Pacific/Apia", "Australia/Lord_Howe"],
    "between": ["8:00-17:00", "10pm-2am, 0-24", "noon to midnight"],
    "unless_between": ["12:00-13:00:30"],
    "days": ["mon-fri", "0,6", "weekends and wed"],
}
ZONES = st.sampled_from([*SAMPLES["timezone"], "America/Havana", "Europe/Berlin"])


def anything_like(samples):
    text = mangled(samples, PIECES)
    return st.one_of(text, text, text, NO_TEXT)


VALUES = {key: anything_like(samples) for key, samples in SAMPLES.items()}
NARROWING = {key: VALUES[key] for key in ("start", "between", "unless_between", "days")}


@st.composite
def rule_data(draw):
    keys = [draw(st.sampled_from(["cron", "every"]))]
    keys += draw(st.lists(st.sampled_from(sorted(NARROWING)), max_size=2))
    return {"timezone": draw(ZONES)} | {key: draw(VALUES[key]) for key in keys}


def assert_fires_and_survives_storage(rule):
    after = now()
    assert rule.next_micros(after) > after
    assert rule.describe().isprintable()
    assert Rule.from_data(json.loads(json.dumps(rule.to_data()))) == rule


@pytest.mark.parametrize(
    ("parse", "samples"),
    [
        pytest.param(seconds, SAMPLES["every"], id="duration"),
        pytest.param(parse_rate, ["20/m", "100 per 5s"], id="rate"),
        pytest.param(lambda text: parse_time(text, "America/Havana"), SAMPLES["start"], id="time"),
        pytest.param(
            lambda text: start_of(parse_since(text), now()),
            ["24h ago", *SAMPLES["start"]],
            id="since",
        ),
        pytest.param(zone_name, SAMPLES["timezone"], id="zone"),
    ],
)
@fuzzed(0.5)
@given(st.data())
def test_a_value_is_read_or_refused_whatever_its_blanks_and_letter_case(parse, samples, data):
    value = data.draw(anything_like(samples))
    is_read = read_or_refused(parse, value) is not None
    if is_read and isinstance(value, str) and value.isascii() and len(value) < 40:
        padded = " " + value.replace(" ", "\t ") + "\r\n"
        assert read_or_refused(parse, padded) is not None
        assert read_or_refused(parse, value.lower()) is not None


@fuzzed()
@given(st.floats(0.001, MAX_SECONDS))
def test_a_duration_as_it_is_shown_reads_back_nearly_the_same(length):
    assert seconds(format_duration(length)) == pytest.approx(length, rel=0.05, abs=0.0005)


@fuzzed()
@given(
    st.dictionaries(st.sampled_from(["ms", "s", "min", "h", "days", "w"]), st.integers(0, 999)),
    st.sampled_from(["", " ", ", ", " and ", "\t"]),
    st.sampled_from([str.lower, str.upper, str.title]),
)
def test_a_duration_is_the_sum_of_its_parts(counts, separator, case):
    sizes = {"ms": 0.001, "s": 1, "min": 60, "h": 3600, "days": 86400, "w": 604800}
    text = separator.join(f"{count}{unit}" for unit, count in counts.items()) or "0"
    total = sum(count * sizes[unit] for unit, count in counts.items())
    assert seconds(case(text)) == pytest.approx(total)


@fuzzed()
@given(st.integers(0, 4 * 10**9 * SECOND), ZONES, st.sampled_from("T "))
def test_a_time_with_its_offset_reads_back_the_same(micros, zone, separator):
    moment = from_micros(micros)
    text = moment.astimezone(Rule(timezone=zone).zone).isoformat(separator)
    assert parse_time(text, "UTC") == moment


@fuzzed(2)
@given(rule_data())
def test_a_rule_is_refused_or_fires_and_survives_storage(data):
    if rule := read_or_refused(Rule.from_data, data):
        assert_fires_and_survives_storage(rule)


@fuzzed()
@given(rule_data())
def test_blanks_and_letter_case_do_not_change_a_rule(data):
    def retyped(value):
        is_plain = isinstance(value, str) and value.isascii() and len(value) < 40
        return "\t" + value.lower().replace(" ", " \t") + "\r\n" if is_plain else value

    if rule := read_or_refused(Rule.from_data, data):
        assert Rule.from_data({key: retyped(value) for key, value in data.items()}) == rule


NUMBER = st.integers(-1, 61) | st.integers(1, 12) | NO_TEXT | st.just("5")
CLOCK = anything_like(["8:00", "17:30:15", "5pm", "24:00"])
ARGUMENTS = {
    "at": [CLOCK],
    "between": [CLOCK, CLOCK],
    "unless_between": [CLOCK, CLOCK],
    "cron": [VALUES["cron"]],
    "every": [VALUES["every"]],
    "starting": [VALUES["start"]],
    "timezone": [VALUES["timezone"]],
    "days": [VALUES["days"]],
    "weekly_on": [VALUES["days"], CLOCK],
    "yearly_on": [NUMBER, NUMBER],
    "every_hours": [NUMBER, NUMBER],
    "twice_daily": [NUMBER, NUMBER],
    **{name: [NUMBER] for name in ("every_seconds", "every_minutes", "hourly_at")},
    **{name: [NUMBER] for name in ("days_of_month", "monthly_on", "quarterly_on")},
    **{name: [] for name in ("hourly", "daily", "weekly", "monthly", "yearly", "quarterly")},
    **{name: [] for name in ("weekdays", "fridays", "last_day_of_month", "every_odd_hour")},
}
CALL = st.one_of([st.tuples(st.just(name), *given) for name, given in ARGUMENTS.items()])


def rule_of(calls):
    when = fluent.When()
    for name, *arguments in calls:
        when = getattr(when, name)(*arguments)
    return when.rule


@fuzzed(2)
@given(st.lists(CALL, min_size=1, max_size=3))
def test_a_fluent_chain_is_refused_or_means_the_same_in_any_order(calls):
    rule = read_or_refused(rule_of, calls)
    assert read_or_refused(rule_of, calls[::-1]) == rule
    if rule:
        assert_fires_and_survives_storage(rule)
