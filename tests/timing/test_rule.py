import json
import pickle
from datetime import datetime, time, timedelta
from pathlib import Path

import pytest

from fusee.errors import UsageError
from fusee.timing.moments import DAY, SECOND, to_micros
from fusee.timing.rule import Rule
from fusee.timing.wall_clock import parse_time

REFERENCE = Path(__file__).parents[3] / "shared/cron/next_times.json"
NEW_YEAR = to_micros(parse_time("2027-01-01", "UTC"))  # a Friday


def rule(**data):
    return Rule.from_data({"timezone": "UTC", **data})


def upcoming(rule, after, count):
    time = parse_time(after, rule.timezone)
    return [(time := rule.next_after(time)) for _ in range(count)]


def shown(rule, after, count, form="%m-%d %H:%M"):
    return [time.strftime(form) for time in upcoming(rule, after, count)]


@pytest.mark.skipif(not REFERENCE.exists(), reason="the reference times are not here")
def test_every_reference_case_gives_its_times():
    cases = json.loads(REFERENCE.read_text())
    assert cases
    for case in cases:
        times = upcoming(rule(cron=case["expr"], timezone=case["tz"]), case["after"], 5)
        assert [time.isoformat() for time in times] == case["next"], case


@pytest.mark.parametrize(
    ("cron", "expected"),
    {
        "0 0 * * 4": ["01-07", "01-14", "01-21"],
        "0 0 * * 0": ["01-03", "01-10", "01-17"],
        "0 0 * * 7": ["01-03", "01-10", "01-17"],
        "@WEEKLY": ["01-03", "01-10", "01-17"],
        "0 0 5 * Mon": ["01-04", "01-05", "01-11"],
        "0 0 */2 * mon": ["01-11", "01-25", "02-01"],
        "0 0 * * FRI-SUN": ["01-02", "01-03", "01-08"],
        "0\t0 1 April,jul *": ["04-01", "07-01", "04-01"],
        "0 0 l * *": ["01-31", "02-28", "03-31"],
        "0 0 LW * *": ["01-29", "02-26", "03-31"],
        "0 0 * * friL": ["01-29", "02-26", "03-26"],
        "0 0 * * tue#2": ["01-12", "02-09", "03-09"],
    }.items(),
)
def test_days_are_read_as_cron_reads_them(cron, expected):
    assert shown(rule(cron=cron), "2027-01-01", 3, "%m-%d") == expected


def test_with_six_fields_seconds_come_first():
    assert shown(rule(cron="10,40 5 * * * *"), "2027-01-01", 3, "%X") == [
        *("00:05:10", "00:05:40", "01:05:10")
    ]


@pytest.mark.parametrize(("date", "runs"), [("2027-11-07", 25), ("2027-03-14", 23)])
@pytest.mark.parametrize("hourly", [{"cron": "@hourly"}, {"every": "1h"}])
def test_an_hourly_rule_runs_in_every_hour_of_a_long_or_short_day(hourly, date, runs):
    dates = shown(rule(**hourly, timezone="America/New_York"), f"{date[:8]}01", 400, "%Y-%m-%d")
    assert dates.count(date) == runs


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("0 12 * * *", "2027-11-06", ["06 12:00 EDT", "07 12:00 EST", "08 12:00 EST"]),
        ("30 1 * * *", "2027-11-06", ["06 01:30 EDT", "07 01:30 EDT", "08 01:30 EST"]),
        ("0 16 * * *", "2027-03-13", ["13 16:00 EST", "14 16:00 EDT", "15 16:00 EDT"]),
        ("15,45 2 * * *", "2027-03-14", ["14 03:00 EDT", "15 02:15 EDT", "15 02:45 EDT"]),
    ],
)
def test_a_fixed_time_runs_once_a_date_through_clock_changes(cron, after, expected):
    assert shown(rule(cron=cron, timezone="America/New_York"), after, 3, "%d %H:%M %Z") == expected


def test_an_interval_keeps_to_the_grid_of_its_start():
    every = rule(every="7m", start="2027-01-01 10:01")
    assert shown(every, "2026-06-01", 2) == ["01-01 10:01", "01-01 10:08"]
    assert shown(every, "2027-01-01 10:09:30", 1) == ["01-01 10:15"]


def test_an_interval_without_a_start_is_aligned_to_the_local_clock():
    every = rule(every="6h", timezone="Asia/Kolkata")
    assert shown(every, "2027-01-01 01:23", 2) == ["01-01 06:00", "01-01 12:00"]
    assert shown(rule(every="1w"), "2027-01-01", 1, "%a %H:%M") == ["Mon 00:00"]


def test_whole_days_are_calendar_days():
    every = rule(every="2 days", start="2027-03-12 02:30", timezone="America/New_York")
    assert shown(every, "2027-03-01", 3) == ["03-12 02:30", "03-14 03:00", "03-16 02:30"]


def test_cron_waits_for_its_start_which_is_itself_due():
    assert shown(rule(cron="@daily", start="2027-05-01"), "2027-01-01", 1) == ["05-01 00:00"]


def test_a_start_without_an_offset_is_read_in_a_zone_that_is_given_later():
    data = Rule.from_data({"every": "1d", "start": "2027-05-01 09:00"}).to_data()
    assert rule(**data, timezone="Asia/Tokyo").start == "2027-05-01T00:00:00+00:00"


def test_a_window_may_cross_midnight_and_includes_both_ends():
    night = rule(cron="@hourly", between="11pm-2:00", unless_between=("0:00", "1:00"))
    assert shown(night, "2027-01-01 12:00", 3) == ["01-01 23:00", "01-02 02:00", "01-02 23:00"]
    assert night.allows(NEW_YEAR + 7200 * SECOND)
    assert not night.allows(NEW_YEAR + 7200 * SECOND + 1)


def test_data_is_canonical_and_gives_the_same_rule_again():
    typed = rule(
        every=timedelta(milliseconds=1500),
        start=datetime.fromisoformat("2027-01-01T09:00+01:00"),
        timezone="europe/berlin",
        between=["14:00 - 5pm", (time(8), "noon")],
        unless_between="9-9:30:15",
        days=["Fri to Mon", 3],
    )
    assert typed.to_data() == {
        "every": 1.5,
        "start": "2027-01-01T08:00:00+00:00",
        "timezone": "Europe/Berlin",
        "between": [["08:00", "12:00"], ["14:00", "17:00"]],
        "unless_between": [["09:00", "09:30:15"]],
        "days": ["mon", "wed", "fri", "sat", "sun"],
    }
    again = Rule.from_data(json.loads(json.dumps(typed.to_data())))
    assert len({typed, again, pickle.loads(pickle.dumps(typed))}) == 1


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({}, "either cron or every"),
        ({"cron": "@daily", "every": 5}, "not both"),
        ({"evry": 5}, "Did you mean 'every'"),
        ({"every": "99ms"}, "least is 100ms"),
        ({"every": 5, "start": datetime(2027, 1, 1)}, "no time zone"),
        ({"every": 5, "between": "8:00"}, "a start and an end"),
        ({"every": 5, "between": "8:00-25:00"}, "not a time of day"),
        ({"every": 5, "between": "8:00-8:00"}, "two different times"),
        ({"every": 5, "days": "mondy"}, "Did you mean 'monday'"),
        ({"every": 5, "days": []}, "1 to 100"),
        ({"cron": "* * * *"}, "has 4 fields"),
        ({"cron": "daily"}, "Did you mean '@daily'"),
        ({"cron": "@dayly"}, "Did you mean '@daily'"),
        ({"cron": "@reboot"}, "no times. To run at boot, set the option reboot"),
        ({"cron": "0 1,24 * * *"}, "bad hour, '24'"),
        ({"cron": "0 22-2 * * *"}, "must rise"),
        ({"cron": "*/0 * * * *"}, "step"),
        ({"cron": "0 0 * * ?"}, "Write \\*"),
        ({"cron": "0 0 * * 5#2/2"}, "bad weekday"),
        ({"cron": "1," * 500 + "1 * * * *"}, "limit is 1,000"),
        ({"cron": "0 0 30 2 *"}, "never fire"),
        ({"cron": "0 0 */31 * 1#2"}, "never fire"),
        ({"cron": "0 3 * * *", "between": "8:00-17:00"}, "never fire"),
        ({"cron": "* * * * * mon", "days": "tue"}, "never fire"),
        ({"every": "1w", "days": "tue"}, "never fire"),
        ({"every": "100ms", "unless_between": "0:00-24:00"}, "never fire"),
    ],
)
def test_a_bad_rule_is_refused_with_its_cause(data, cause):
    with pytest.raises(UsageError, match=cause):
        rule(**data)


def test_a_rare_rule_is_not_taken_for_one_that_never_fires():
    assert shown(rule(cron="0 0 29 2 *", days="mon"), "2027-01-01", 1, "%Y") == ["2044"]


@pytest.mark.parametrize("minutely", [{"cron": "* * * * *"}, {"every": "1m"}])
def test_missed_times_begin_with_the_cursor_even_off_the_grid(minutely):
    missed, minute, cursor = rule(**minutely).missed, 60 * SECOND, NEW_YEAR + 7
    later = [NEW_YEAR + minute, NEW_YEAR + 2 * minute]
    assert missed(cursor, cursor - 1, 5) == (0, [])
    assert missed(cursor, cursor, 5) == (1, [cursor])
    assert missed(cursor, later[1], 3) == (3, [cursor, *later])
    assert missed(cursor, later[1], 2) == (3, later)
    assert missed(cursor, later[1], 0) == (3, [])


@pytest.mark.parametrize(
    ("data", "a_day", "step", "newest"),
    [
        ({"every": "100ms"}, 864_000, SECOND // 10, "23:00"),
        ({"cron": "* * * * * *"}, 86_400, SECOND, "23:00"),
        ({"every": "100ms", "between": "0:00-6:00"}, 216_001, SECOND // 10, "06:00"),
        ({"cron": "* * 0-5 * * *"}, 21_600, SECOND, "05:59:59"),
    ],
)
def test_a_year_of_downtime_gives_a_close_count_and_the_exact_last_times(data, a_day, step, newest):
    now, last = (to_micros(parse_time(f"2027-12-31 {at}Z")) for at in ("23:00", newest))
    count, times = rule(**data).missed(NEW_YEAR, now, 200)
    assert count == pytest.approx(a_day * 365, rel=0.1)
    assert times == [last - step * back for back in range(200)][::-1]


def test_spread_moves_times_and_windows_by_an_amount_that_the_name_fixes():
    office = rule(cron="@hourly", between="8:00-17:00")
    spread = office.spread("report", 300)
    assert spread.offset == 97_564_000  # a change here would move the schedules of every user
    count, times = spread.missed(NEW_YEAR, NEW_YEAR + DAY, 10)
    assert (count, times[-1]) == (11, NEW_YEAR + 17 * 3600 * SECOND + spread.offset)
    assert all(map(spread.allows, times))
    minutes = {office.spread(f"job-{n}", 300).offset // (60 * SECOND) for n in range(100)}
    assert minutes == {0, 1, 2, 3, 4}


def test_a_rule_is_put_in_words():
    assert rule(cron="30 9 * * *", days="sat,sun").describe() == (
        "At 09:30 every day, only on weekends (UTC)"
    )
    assert rule(every="90m", days="mon,wed", unless_between="12-13").describe() == (
        "Every 90 minutes, only on Mondays and Wednesdays, except from 12:00 to 13:00 (UTC)"
    )
