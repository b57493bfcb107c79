import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from fusee.errors import UsageError
from fusee.timing.moments import from_micros, to_micros
from fusee.timing.wall_clock import parse_time
from fusee.timing.zones import zone_name


def test_microseconds_survive_the_round_trip_where_a_float_would_not():
    time = datetime(8000, 1, 1, 0, 0, 0, 999_999, tzinfo=ZoneInfo("Asia/Tokyo"))
    assert from_micros(to_micros(time)) == time


def test_a_naive_time_is_refused():
    with pytest.raises(UsageError, match=r"^at .* no time zone"):
        to_micros(datetime(2027, 1, 1), "at")


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "2027-03-01": "2027-03-01T00:00:00+01:00",
        " 2027-3-1  9:30 ": "2027-03-01T09:30:00+01:00",
        "2027/03/01 09:30:15.5": "2027-03-01T09:30:15.500000+01:00",
        "2027-03-01t09:30z": "2027-03-01T09:30:00+00:00",
        "2027-03-01 09:30 UTC": "2027-03-01T09:30:00+00:00",
        "2027-03-01 09:30 -0500": "2027-03-01T09:30:00-05:00",
        "2027-03-28 02:30": "2027-03-28T03:00:00+02:00",
        "2027-10-31 02:30": "2027-10-31T02:30:00+02:00",
    }.items(),
)
def test_a_time_is_read_as_people_type_it(text, expected):
    assert parse_time(text, "Europe/Berlin").isoformat() == expected


@pytest.mark.parametrize(
    "text", ["", "01/03/2027", "9:30", "2027-02-30", "2027-03-01-05:00", "0001-01-01", "tomorrow"]
)
def test_an_unclear_time_is_refused(text):
    with pytest.raises(UsageError, match=r"^time "):
        parse_time(text, "UTC")


def test_a_zone_gets_the_spelling_of_the_database():
    given = ["america/new york", ZoneInfo("Asia/Tokyo"), UTC, "utc"]
    assert [*map(zone_name, given)] == ["America/New_York", "Asia/Tokyo", "UTC", "UTC"]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("Europe/Berln", "Did you mean 'Europe/Berlin'"),
        ("chicago", "Did you mean 'America/Chicago'"),
        ("EST", "no summer time"),
        ("UTC+2", "an offset"),
        (timezone(timedelta(hours=2)), "no name"),
        ("localtime", "not known"),
        ("../zoneinfo/UTC", "not known"),
    ],
)
def test_a_bad_zone_is_refused_with_a_way_out(value, cause):
    with pytest.raises(UsageError, match=cause):
        zone_name(value)


@pytest.mark.skipif(os.name == "nt", reason="Windows takes its zone from the registry")
def test_without_a_zone_the_systems_is_used():
    code = (
        "from fusee.timing import fluent, wall_clock;"
        "print(fluent.daily().next_after(wall_clock.parse_time('2027-01-01 12:00')))"
    )
    env = os.environ | {"TZ": "Asia/Kolkata"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
    assert printed == "2027-01-02 00:00:00+05:30\n"


@pytest.mark.skipif(os.name == "nt", reason="Windows takes its zone from the registry")
def test_a_system_zone_without_a_name_is_not_taken_for_utc():
    code = "from fusee.timing.zones import system_zone; system_zone()"
    env = os.environ | {"TZ": "<+0317>-3:17"}
    ended = subprocess.run([sys.executable, "-c", code], env=env, text=True, capture_output=True)
    assert "(now +0317) has no name" in ended.stderr
