from datetime import timedelta

import pytest

from fusee.errors import UsageError
from fusee.timing.durations import format_duration, parse_duration, parse_rate, seconds


@pytest.mark.parametrize(
    ("value", "expected"),
    {
        "500ms": 0.5,
        "90s": 90,
        "90": 90,
        " 1h30m\r\n": 5400,
        "1H30M": 5400,
        "1 hour, 30 minutes": 5400,
        "1 hour and 30 mins": 5400,
        "1.5H": 5400,
        "2 days": 172800,
        "10\u00a0Minutes": 600,
        "1w": 604800,
        ".5s": 0.5,
        0: 0,
        2.5: 2.5,
        timedelta(minutes=1): 60,
    }.items(),
)
def test_a_duration_is_read_as_people_type_it(value, expected):
    assert parse_duration(value) == timedelta(seconds=expected)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("-5s", "negative"),
        (timedelta(seconds=-1), "negative"),
        (float("nan"), "not a duration"),
        (float("inf"), "100 years"),
        pytest.param(10**5000, "100 years", id="huge"),
        ("99999w", "100 years"),
        (True, "not a duration"),
        (None, "not a duration"),
        ("", "500ms"),
        ("1M", "minutes or months"),
        ("1 month", "no fixed length"),
        ("5 minuts", "Did you mean 'minutes'"),
        ("1:30", "colon"),
        ("1,5h", "comma"),
        ("1h30", "no unit"),
        ("1m 1min", "twice"),
        ("1" * 101, "limit is 100"),
    ],
)
def test_a_bad_duration_is_refused_with_its_option_and_cause(value, cause):
    with pytest.raises(UsageError, match=f"^timeout .*{cause}"):
        seconds(value, "timeout")


@pytest.mark.parametrize(
    ("value", "text"),
    {
        0: "0s",
        0.0002: "0.2ms",
        0.35: "350ms",
        0.9999: "1s",
        2.5: "2.5s",
        59.99: "1m",
        90: "1m30s",
        3601: "1h",
        187200: "2d4h",
        -90: "-1m30s",
    }.items(),
)
def test_a_duration_is_shown_short(value, text):
    assert format_duration(value) == text


def test_a_rate_is_a_count_and_a_period():
    rates = ["20/m", "100/5s", "3/hour", "3 Per Day", "1 / 500ms"]
    assert [*map(parse_rate, rates)] == [(20, 60), (100, 5), (3, 3600), (3, 86400), (1, 0.5)]


@pytest.mark.parametrize("text", ["20", "0/s", "5/0s", "1.5/s", "-1/s", "5/month", "5/M", 20])
def test_a_bad_rate_is_refused(text):
    with pytest.raises(UsageError, match="rate"):
        parse_rate(text)
