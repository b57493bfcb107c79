"""The timeline's forecast, at 14:33 on some day."""

from datetime import UTC, datetime, timedelta

import pytest

from fusee.admin.explain import timeline
from fusee.admin.listings import resources
from fusee.admin.operations import switches
from fusee.timing.moments import to_micros

NOW = datetime(2040, 3, 1, 14, 33, tzinfo=UTC)


@pytest.fixture
def timed(local, connect):
    """Adds a schedule whose last run took some minutes."""
    store = local.load().app.store
    store.advance_clock(to_micros(NOW) - store.read(lambda db: db.now()))

    def add(name, minutes, **options):
        switches.add(store, name, {"command": "true", "timezone": "UTC", **options})
        sql = "UPDATE fusee_schedule SET last_run = 1, last_end = ? WHERE name = ?"
        if minutes is not None:
            store.transact(lambda db: db.execute(sql, 1 + int(minutes * 60e6), name))
        return connect(local.app)

    return add


def test_the_timeline_names_only_schedules_that_meet(timed):
    timed("long", 40, cron="0 3 * * *")
    timed("inside", 5, cron="20 3 * * *")
    timed("after", 5, cron="40 3 * * *")
    client = timed("brief", 0.01, every="10s")
    piles = client.get("/timeline").text.partition('id="piles"')[2].partition("</section>")[0]
    named = [name for name in ("long", "inside", "after", "brief") if f">{name}<" in piles]
    assert named == ["long", "inside"]


def test_a_run_that_nears_its_interval_is_pointed_out(timed, local):
    client = timed("slow", 8, every="10m")
    assert "close to overlapping" not in client.get("/schedule?name=slow").text
    sql = (
        "INSERT INTO fusee_history "
        "(id, app, task, state, end_reason, created, attempt, started, finished) "
        "VALUES (9, 'default', 'slow', 6, 1, 1, 1, 1, 480000001)"
    )
    local.app.store.transact(lambda db: db.execute(sql))
    assert "80% of its interval, close to overlapping" in client.get("/schedule?name=slow").text


def runs(client, name, day=0):
    [lane] = [
        one for one in client.get(f"/api/timeline?day={day}").json()["lanes"] if one["name"] == name
    ]
    return [f"{span['start'][11:16]}-{span['end'][11:16]}" for span in lane["spans"]]


def piles(client):
    return [
        (pile["at"][11:16], pile["names"]) for pile in client.get("/api/timeline").json()["piles"]
    ]


def test_a_run_that_is_under_way_is_drawn_and_met(timed, local):
    timed("a", 180, cron="0 13 * * *")
    client = timed("b", 5, cron="50 14 * * *")
    assert piles(client) == []
    job = switches.trigger(local.app.store, "a")["job"]
    sql = "UPDATE fusee_job SET state = 2, owner = 1, wait_reason = NULL, started = ? WHERE id = ?"
    started = to_micros(NOW - timedelta(minutes=93))
    local.app.store.transact(lambda db: db.execute(sql, started, job))
    assert runs(client, "a")[0].endswith("-16:00")
    assert piles(client) == [("14:50", ["a", "b"])]


def test_a_run_reaches_into_a_later_day(timed):
    assert runs(timed("a", 180, cron="0 13 * * *"), "a", day=3)[0].endswith("-16:00")


def test_a_group_runs_one_after_the_other(timed):
    timed("a", 10, cron="0 3 * * *", group="db")
    client = timed("b", 10, cron="0 3 * * *", group="db")
    assert (runs(client, "a"), runs(client, "b")) == (["03:00-03:10"], ["03:10-03:20"])
    assert piles(client) == []
    assert runs(timed("late", 10, cron="5 3 * * *", group="db"), "late") == []


def test_a_resource_holds_runs_back_as_it_is_set_now(timed, local):
    resources.change(local.app.store, "disk", {"limit": 1}, create=True)
    timed("a", 10, cron="0 3 * * *", uses=["disk"])
    client = timed("b", 10, cron="5 3 * * *", uses=["disk"])
    assert runs(client, "b") == ["03:10-03:20"]
    resources.change(local.app.store, "disk", {"limit": 2})
    assert runs(client, "b") == ["03:05-03:15"]


@pytest.mark.parametrize(
    ("overlap", "expected"),
    [
        ("skip", ["03:00-04:30"]),
        ("wait", ["03:00-04:30", "04:30-06:00"]),
        ("allow", ["03:00-04:30", "04:00-05:30"]),
        ("replace", ["03:00-04:00", "04:00-05:30"]),
    ],
)
def test_each_kind_of_overlap_is_followed(timed, overlap, expected):
    assert runs(timed("a", 90, cron="0 3,4 * * *", overlap=overlap), "a") == expected


def test_an_edited_next_run_is_drawn_where_it_is(timed):
    timed("a", 10, cron="0 3 * * *")
    client = timed("b", 10, cron="0 3 * * *")
    assert piles(client) == [("03:00", ["a", "b"])]
    client.patch("/api/schedules/b", json={"next_run": "2040-03-02 06:00"})
    assert (runs(client, "b"), piles(client)) == (["06:00-06:10"], [])


def test_the_verdict_is_not_green_while_a_length_is_unknown(timed, monkeypatch):
    monkeypatch.setattr(timeline, "_LANES", 4)
    for number in range(4):
        client = timed(f"known{number}", 1, cron=f"{10 * number + 10} 3 * * *")
    assert "None of these run at the same time" in client.get("/timeline").text
    page = timed("new", None, cron="0 3 * * *").get("/timeline").text
    assert "None of these" not in page and "is not known yet, since no run has ended: new" in page


def test_no_pile_is_shown_that_did_not_happen_or_cannot(timed):
    timed("a", 5, cron="5 14 * * *")
    timed("b", 5, cron="5 14 * * *")
    timed("even", 2, cron="*/4 15-23 * * *")
    assert piles(timed("odd", 2, cron="2-59/4 15-23 * * *")) == []


def test_only_what_has_a_next_run_is_forecast(timed):
    timed("everywhere", None, every="1h", each_host=True)
    client = timed("endless", 1, loop=1)
    assert ">everywhere<" not in client.get("/timeline").text
    assert ">endless<" not in client.get("/").text.partition("Due next")[2].partition("</ul>")[0]
