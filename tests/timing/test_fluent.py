from datetime import timedelta
from functools import reduce
from itertools import permutations
from operator import methodcaller as call

import pytest

from fusee.errors import UsageError
from fusee.timing import fluent as f
from fusee.timing.wall_clock import parse_time


def in_every_order(*calls):
    return [reduce(lambda when, step: step(when), order, f.When()) for order in permutations(calls)]


def test_the_office_hours_example_gives_ten_runs_a_weekday_in_any_order():
    monday = parse_time("2027-03-08", "America/Chicago")
    expected = [  # two weeks, with a clock change between them
        monday + timedelta(days=day, hours=hour)
        for day in [*range(5), *range(7, 12)]
        for hour in range(8, 18)
    ]
    for when in in_every_order(
        call("hourly"),
        call("weekdays"),
        call("timezone", "America/Chicago"),
        call("between", "8:00", "17:00"),
    ):
        assert [when.next_after(time) for time in [monday, *expected[:-1]]] == expected


@pytest.mark.parametrize(
    ("when", "cron"),
    [
        (f.every_second(), "* * * * * *"),
        (f.every_seconds(15), "*/15 * * * * *"),
        (f.every_minute(), "* * * * *"),
        (f.every_minutes(5), "*/5 * * * *"),
        (f.hourly(), "0 * * * *"),
        (f.hourly_at([45, 15]), "15,45 * * * *"),
        (f.every_odd_hour(5), "5 1-23/2 * * *"),
        (f.every_hours(6, 30), "30 */6 * * *"),
        (f.daily(), "0 0 * * *"),
        (f.daily_at("1:05 PM"), "5 13 * * *"),
        (f.at("9:00:30"), "30 0 9 * * *"),
        (f.twice_daily(), "0 1,13 * * *"),
        (f.twice_daily_at(2, 14, 15), "15 2,14 * * *"),
        (f.weekly(), "0 0 * * 0"),
        (f.weekly_on(["mon", 4], "8:00"), "0 8 * * 1,4"),
        (f.monthly(), "0 0 1 * *"),
        (f.monthly_on(4, "15:00"), "0 15 4 * *"),
        (f.twice_monthly(), "0 0 1,16 * *"),
        (f.days_of_month(10, 20).hourly(), "0 * 10,20 * *"),
        (f.last_day_of_month("15:00"), "0 15 L * *"),
        (f.quarterly(), "0 0 1 1-12/3 *"),
        (f.quarterly_on(4, "14:00"), "0 14 4 1-12/3 *"),
        (f.yearly(), "0 0 1 1 *"),
        (f.yearly_on(6, 2, "17:00"), "0 17 2 6 *"),
        (f.weekdays().at("7:00"), "0 7 * * 1-5"),
        (f.weekends().daily(), "0 0 * * 0,6"),
        (f.weekdays().days("fri-sun").daily(), "0 0 * * 5"),
    ],
)
def test_a_chain_is_the_same_rule_as_its_cron_text(when, cron):
    assert when.rule == f.cron(cron).rule


def test_each_named_day_is_its_own():
    days = [f.sundays, f.mondays, f.tuesdays, f.wednesdays, f.thursdays, f.fridays, f.saturdays]
    assert [day().daily().rule.cron for day in days] == [f"0 0 * * {n}" for n in range(7)]


def test_a_step_that_cron_would_make_uneven_becomes_an_interval():
    chains = [f.every_seconds(45), f.every_minutes(45), f.every_hours(5)]
    assert [when.rule for when in chains] == [f.every(text).rule for text in ("45s", "45m", "5h")]


def test_defaults_give_way_to_later_and_earlier_calls_alike():
    chains = in_every_order(call("weekly"), call("mondays"), call("at", "13:00"))
    assert {when.rule.cron for when in chains} == {"0 13 * * 1"}


def test_a_weekday_narrows_a_day_of_the_month():
    when = f.monthly().mondays().timezone("UTC")
    assert when.next_after(parse_time("2027-03-02", "UTC")) == parse_time("2027-11-01", "UTC")


def test_windows_narrow_each_other():
    calls = call("hourly"), call("between", "22:00", "9:00"), call("between", "6:00", "23:00")
    for when in in_every_order(*calls):
        assert when.rule.to_data()["between"] == [["06:00", "09:00"], ["22:00", "23:00"]]


def test_starting_sets_the_grid():
    when = f.every("3d").starting("2027-05-01 09:00").timezone("Asia/Tokyo")
    assert when.next_after(parse_time("2027-05-02T00:00Z")) == parse_time("2027-05-04T00:00Z")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (call("hourly"), call("daily")),
        (call("hourly"), call("at", "9:00")),
        (call("at", "9:00"), call("at", "10:00")),
        (call("cron", "@daily"), call("at", "9:00")),
        (call("every", "1d"), call("days_of_month", 3)),
        (call("monthly_on", 2), call("last_day_of_month")),
        (call("weekdays"), call("sundays")),
        (call("timezone", "UTC"), call("timezone", "Asia/Tokyo")),
        (call("between", "8:00", "12:00"), call("between", "14:00", "17:00")),
    ],
)
def test_calls_that_contradict_raise_in_either_order(first, second):
    for one, other in (first, second), (second, first):
        begun = one(f.When())
        with pytest.raises(UsageError, match=r"contradicts|leave no"):
            other(begun)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: f.weekdays().rule, "how often"),
        (lambda: f.daily().between("8:00", "17:00").rule, "never fire"),
        (lambda: f.yearly_on(2, 30).rule, "never fire"),
        (lambda: f.hourly_at(60), "0 to 59"),
        (lambda: f.hourly_at(), "0 to 59"),
        (lambda: f.every_minutes(0), "whole number"),
        (lambda: f.every_hours(5, 30), "takes no minute"),
        (lambda: f.daily().when(True), "needs a function"),
    ],
)
def test_a_bad_chain_is_refused_with_its_cause(make, cause):
    with pytest.raises(UsageError, match=cause):
        make()


def test_callables_are_kept_in_order_and_the_first_value_is_unchanged():
    base = f.daily()
    when = base.when(any).when(all).skip(len).before(min).after(max).on_success(id).on_failure(sum)
    assert (when.conditions, when.skips) == ((any, all), (len,))
    assert (when.before_hooks, when.after_hooks) == ((min,), (max,))
    assert (when.success_hooks, when.failure_hooks) == ((id,), (sum,))
    assert base == f.daily()
