"""A mistake gets one clear error, and stores nothing."""

import contextlib
import copy
import dataclasses
import enum
import math
import sqlite3
import sys
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fusee
from fusee.model.calls.signature import Signature


@pytest.fixture
def app(tmp_path):
    made = fusee.App(tmp_path / "jobs.db")
    yield made
    made.close()


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ((1, 2), r"turns \(1, 2\) \(tuple\) into \[1, 2\]"),
        ({1: "a"}, r"turns 1 \(int\) into '1'"),
        ({"deep": [{"at": date(2027, 1, 2)}]}, "into '2027-01-02'"),
        (float("nan"), "nan .* into None"),
        (Decimal("1.5"), "Decimal"),
        (b"bytes", "bytes"),
        ({1, 2}, "set"),
        (object(), "has no JSON form"),
        ("\ud800", "cannot be stored as JSON"),
        ("x" * 1_000_001, "the limit is 1,000,000"),
        (nested(101), "100 levels"),
        (nested(100_000), "100 levels"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_arguments_that_json_would_change_or_that_pass_a_limit_are_refused(app, value, message):
    task = app.task(name="take")(lambda value: None)
    with pytest.raises(fusee.ArgumentError, match=message):
        task.enqueue(value)
    with pytest.raises(fusee.ArgumentError, match=message):
        task.enqueue_many([*[{"value": 1}] * 50, {"value": value}, {"value": 2}])
    assert app.jobs() == []


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((), {}, "missing a required argument: 'to'"),
        (("a", 1, 2), {}, "too many positional"),
        (("a",), {"copis": 1}, "unexpected keyword argument 'copis'"),
        (("a",), {"to": "b"}, "multiple values"),
        ((5,), {}, "'to' of send .* Expected `str`, got `int`"),
        ((), {"to": "a", "copies": "2"}, "'copies' of send"),
        ((), {"to": "a", "copis": 2}, "unexpected keyword argument 'copis'"),
    ],
)
def test_a_call_that_does_not_fit_the_signature_is_refused(app, args, kwargs, message):
    @app.task(name="send")
    def send(to: str, copies: int = 1): ...

    with pytest.raises(fusee.ArgumentError, match=message):
        send.enqueue(*args, **kwargs)
    if not args:
        with pytest.raises(fusee.ArgumentError, match=message):
            send.enqueue_many([{"to": "fine"}] * 50 + [kwargs])
    assert app.jobs() == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timeout": "5 minuts"}, "timeout"),
        ({"timeout": 0}, "above 0"),
        ({"priorty": 1}, "Did you mean 'priority'"),
        ({"priority": "high"}, "whole number"),
        ({"retry": "often"}, "number of retries"),
        ({"queue": "a\nb"}, "printable"),
        ({"at": datetime(2027, 1, 1)}, "zone"),
        ({"at": datetime.now(UTC), "delay": 5}, "one of them"),
        ({"rate": "fast"}, "fast"),
    ],
)
def test_a_bad_option_is_refused_where_it_is_written(app, options, message):
    with pytest.raises(fusee.UsageError, match=message):
        app.task(name="work")(lambda: None).using(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cron": "61 * * * *"}, "61"),
        ({"every": "10ms"}, "100"),
        ({"every": "1m", "cron": "* * * * *"}, "Both"),
        ({}, "No time"),
    ],
)
def test_a_bad_schedule_is_refused_when_it_is_declared(app, options, message):
    with pytest.raises(fusee.UsageError, match=message):
        app.schedule(name="work", **options)(lambda: None)
    assert not app.registry.handlers


def test_an_app_never_guesses_its_database(monkeypatch, tmp_path):
    app = fusee.App()
    with pytest.raises(fusee.UsageError, match="FUSEE_DB"):
        app.enqueue("work")
    monkeypatch.setenv("FUSEE_DB", str(tmp_path / "env.db"))
    app.enqueue("work")
    app.close()
    assert (tmp_path / "env.db").exists()


def test_a_file_that_is_no_database_is_named_and_left_as_it_was(tmp_path):
    (path := tmp_path / "notes.txt").write_text("dear diary\n" * 100)
    with pytest.raises(fusee.DatabaseError, match=r"notes\.txt is not a SQLite database"):
        fusee.App(path).enqueue("work")
    assert path.read_text() == "dear diary\n" * 100 and list(tmp_path.iterdir()) == [path]


def test_an_app_that_fails_to_import_is_reported_and_its_jobs_stay(local):
    job = local.load("@app.task\ndef work(): ...").work.enqueue()
    local.write("import shop_settings")
    node = local.spawn([sys.executable, "-m", "fusee", "-A", str(local.file), "run"])
    assert node.wait() != 0
    assert "No module named 'shop_settings'" in node.log() and "import shop_settings" in node.log()
    assert "Traceback" not in node.log() and job.state == "ready"


def test_a_result_that_json_cannot_hold_does_not_run_the_job_again(app):
    job = app.task(name="work")(lambda: object()).enqueue()
    assert app.drain() == 1 and job.state == "done"
    with pytest.raises(fusee.JobFailed, match="is done, but has no result"):
        job.result()


@pytest.mark.parametrize("number", ["1e999", "1" * 5000], ids=["float", "int"])
def test_a_command_s_result_that_python_cannot_hold_is_named(app, number):
    code = f"import os; print(os.environ['FUSEE_REPLY'], '{{\"result\": {number}}}')"
    job = app.command("count", [sys.executable, "-S", "-c", code]).enqueue()
    assert app.drain() == 1 and job.state == "done"
    with pytest.raises(fusee.JobFailed, match="its result cannot be read"):
        job.result()


@dataclass
class Summary:
    mean: float


class Score(float):
    pass


@pytest.mark.parametrize(
    "result",
    [
        math.nan,
        -math.nan,
        math.inf,
        [None, {"deep": (1, -math.inf)}],
        {math.inf},
        Summary(math.nan),
        Score("nan"),
        [10**30, math.nan],
    ],
    ids=repr,
)
def test_a_result_with_a_nan_or_an_infinity_is_refused(app, result):
    job = app.task(name="work")(lambda: result).enqueue()
    assert app.drain() == 1 and job.state == "done"
    with pytest.raises(fusee.JobFailed, match=r"is done, but has no result.*(nan|inf)"):
        job.result()


@pytest.mark.parametrize(
    "result", [[None, 1.5, 1.7e308], {"null": "nan"}, [None, 10**30], [None, 0xCB7FF800]], ids=repr
)
def test_a_result_that_only_resembles_a_nan_is_kept(app, result):
    job = app.task(name="work")(lambda: result).enqueue()
    assert app.drain() == 1 and job.result() == result


def test_a_result_may_hold_raw_json_beside_a_null(app):
    job = app.task(name="work")(lambda: [msgspec.Raw(b"null"), 10**30]).enqueue()
    assert app.drain() == 1 and job.result() == [None, 10**30]


def test_a_job_whose_stored_arguments_no_longer_fit_waits_for_code_that_takes_them(app):
    job = app.task(name="work")(lambda old: None).enqueue(old=1)
    later = fusee.App(app.registry.database)
    later.task(name="work")(lambda new: None)
    assert (later.drain(), job.state, job.attempts) == (0, "ready", 0)
    assert "missing a required argument: 'new'" in job.error
    assert (app.drain(), job.state, job.error) == (1, "done", None)
    later.close()


def test_enqueue_many_is_all_or_nothing_when_the_database_refuses_a_row(app):
    task = app.task(name="work")(lambda n: None)
    first = task.enqueue(0)
    db = sqlite3.connect(app.registry.database)
    db.execute(
        "CREATE TRIGGER no BEFORE INSERT ON fusee_job WHEN new.args LIKE '%25000%' "
        "BEGIN SELECT RAISE(ABORT, 'no'); END"
    )
    db.close()
    with pytest.raises(fusee.DatabaseError):
        task.enqueue_many({"n": n} for n in range(30_000))
    assert app.jobs() == [first]


class Colour(enum.Enum):
    RED = 1


@dataclasses.dataclass
class Parcel:
    id: UUID
    colours: set[Colour]
    size: tuple[int, int]
    stay: timedelta
    label: Path


def typed(parcel: Parcel, *more: Decimal, when: "datetime" = None, **rest: date): ...  # noqa: RUF013


def test_annotated_values_arrive_equal():
    parcel = Parcel(UUID(int=7), {Colour.RED}, (2, 3), timedelta(hours=1), Path("a/b"))
    repeated_hour = datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    signature = Signature("typed", typed)
    args, kwargs = [parcel, Decimal("0.10"), Decimal(2)], {"due": date(2027, 1, 2), "when": None}
    assert signature.decode(signature.encode(args, kwargs)) == (args, kwargs)
    _, got = signature.decode(signature.encode([parcel], {"when": repeated_hour}))
    assert got["when"].timestamp() == repeated_hour.timestamp()


@pytest.mark.parametrize("value", [0.5, (1, 2)])
def test_an_annotation_that_json_cannot_restore_is_named_as_the_cause(value):
    kind = enum.Enum("Size", {"SMALL": value})

    def pack(count: int, size: kind, plain=None, **more: list[kind]): ...

    signature = Signature("pack", pack)
    for args, kwargs in ([1, kind.SMALL], {}), ([1], {"size": kind.SMALL}):
        with pytest.raises(fusee.ArgumentError, match=r"annotation of 'size'.*all str or all int"):
            signature.encode(args, kwargs)
    with pytest.raises(fusee.ArgumentError, match="annotation of 'rest'"):
        signature.encode([1, None], {"rest": [kind.SMALL]})
    with pytest.raises(fusee.ArgumentError, match="Annotate the parameter"):
        signature.encode([1, None, (1, 2)], {})


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary() | st.dates(),
    lambda inner: (
        st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text() | st.integers(), inner)
    ),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(ANYTHING, max_size=2), st.dictionaries(st.text(max_size=2), ANYTHING, max_size=2))
def test_whatever_is_accepted_arrives_equal(args, kwargs):
    signature = Signature("anything")
    with contextlib.suppress(fusee.ArgumentError):
        assert signature.decode(signature.encode(args, kwargs)) == (args, kwargs)
    with contextlib.suppress(fusee.ArgumentError):
        for _ in range(2):  # from the third call with these names on, the bulk path is taken
            signature.encode_named(dict.fromkeys(kwargs))
        assert signature.decode(signature.encode_named(kwargs)) == ([], kwargs)


def test_enqueue_many_takes_each_call_as_it_was_when_yielded(app):
    @app.task(unique=True)
    def ship(order: dict, note: str = ""): ...

    def orders():
        call = {"order": {}}
        for number in range(20):
            call["order"]["id"] = number
            yield call if number % 7 else call | {"note": "rush"}

    assert [job.kwargs for job in ship.enqueue_many(orders())] == list(map(copy.deepcopy, orders()))
    for wrong in {"order": 7}, {"order": {}, "colour": "red"}, {}, {"order": {"id": (1, 2)}}:
        with pytest.raises(fusee.ArgumentError):
            ship.enqueue_many([{"order": {"id": -n}} for n in range(1, 5)] + [wrong])
    assert len(app.jobs()) == 20


def test_what_is_no_id_or_name_is_not_found(project):
    app = project.load().app
    app.enqueue("anything")
    with pytest.raises(fusee.NotFound):
        app.job(True)
    assert "" not in app.schedules and 7 not in app.schedules


def test_fibonacci_waits_and_totals():
    waits = [fusee.Fibonacci().wait(n).total_seconds() for n in range(1, 41)]
    assert waits[:6] == [0, 10, 20, 30, 50, 80] and fusee.Fibonacci().retries == 40
    totals = [sum(waits[:n]) for n in (5, 10, 20, 30, 40)]
    assert totals == [110, 1_420, 177_090, 21_783_070, 2_679_142_940]


def test_the_other_policies_keep_to_cap_and_jitter():
    doubling = fusee.Exponential(delay="1s", cap="5s")
    assert [doubling.wait(n).total_seconds() for n in (1, 2, 3, 4, 10**6)] == [1, 2, 4, 5, 5]
    waits = {fusee.Fixed("10s", jitter=0.5).wait(3).total_seconds() for _ in range(50)}
    assert len(waits) > 1 and all(5 <= wait <= 10 for wait in waits)
