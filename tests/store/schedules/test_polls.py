import dataclasses
import datetime as dt
import sqlite3
import uuid
from decimal import Decimal
from typing import NamedTuple, TypedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.waiting import until

from fusee.errors import UsageError
from fusee.model.calls.rows import RowSignature

TABLE = """
    import contextlib, sqlite3

    def sql(text, *values):
        path = os.path.join(HERE, "orders.db")
        with contextlib.closing(sqlite3.connect(path, timeout=60)) as db, db:
            db.row_factory = sqlite3.Row
            db.execute("PRAGMA synchronous = OFF")
            return db.execute(text, values).fetchall()

    def fetch():
        rows = sql("SELECT id FROM orders WHERE NOT sent")
        if released("slow") and any(row["id"] == 0 for row in rows) and released("handling"):
            note("stale")
            hold("return")
        note("fetched")
        return rows

    @app.poll(fetch, every=0.1, unique=lambda row: row["id"])
    def send(row):
        note("sent", row["id"])
        if row["id"] == 0:
            open(os.path.join(HERE, "released-handling"), "w").close()
            hold("finish")
        sql("UPDATE orders SET sent = 1 WHERE id = ?", row["id"])
"""


def test_three_nodes_handle_each_row_once_even_if_its_job_ends_during_a_fetch(project):
    shop = project.load(TABLE)
    shop.sql("CREATE TABLE orders (id INTEGER PRIMARY KEY, sent DEFAULT 0)")
    for node in [project.start(ready=False, workers=2) for _ in range(3)]:
        node.logged("is ready", timeout=60)
    for number in range(1, 41):
        shop.sql("INSERT INTO orders (id) VALUES (?)", number)
    project.release("slow")
    shop.sql("INSERT INTO orders (id) VALUES (0)")
    project.wait("stale")
    project.release("finish")
    until(lambda: len(shop.app.jobs("done", shop.send)) == 41)
    project.release("return")
    project.wait("fetched", count=len(project.notes("fetched")) + 3)
    assert len(shop.app.jobs(task=shop.send)) == 41
    assert sorted(note.words[1] for note in project.notes("sent")) == list(range(41))


def test_a_row_whose_job_failed_is_left_alone_until_it_is_retried(app, clock_of):
    rows, broken = [{"id": 1}], [True]

    @app.poll(lambda: rows, every="1m", retry=0)
    def send(row):
        assert not broken
        rows.clear()

    clock = clock_of(app)
    clock.forward("2m")
    [job] = app.jobs(task=send)
    assert job.state == "failed"
    broken.clear()
    job.retry()
    clock.forward("2m")
    assert (job.state, rows) == ("done", [])


def received(app, rows, annotation=None, **options):
    got = []

    def handle(row):
        got.append(row)

    handle.__annotations__ = {"row": annotation} if annotation else {}
    app.poll(lambda: rows, every="1h", **options)(handle)
    app.drain(schedules=True)
    return got


@dataclasses.dataclass
class Order:
    id: int
    at: dt.datetime
    paid: bool


class OrderDict(TypedDict):
    id: int
    at: dt.datetime
    paid: bool


class OrderTuple(NamedTuple):
    id: int
    at: dt.datetime
    paid: bool


@pytest.mark.parametrize("kind", [Order, OrderDict, OrderTuple])
def test_a_sqlite_row_arrives_as_the_annotated_type(app, kind):
    db = sqlite3.connect(":memory:")
    db.row_factory = sqlite3.Row
    rows = db.execute("SELECT 7 AS id, '2035-01-01 08:00:00' AS at, 1 AS paid").fetchall()
    db.close()
    got = received(app, rows * 2, kind, limit=1, key=lambda row: "one")
    assert got == [kind(id=7, at=dt.datetime(2035, 1, 1, 8), paid=True)]


@pytest.mark.parametrize("mappings", [False, True])
def test_sqlalchemy_rows_arrive_as_dicts_with_their_types(app, mappings):
    import sqlalchemy as sa

    values = {"id": 7, "at": dt.datetime(2035, 1, 1, 8), "total": Decimal("9.90")}
    query = sa.select(*(sa.literal(value).label(name) for name, value in values.items()))
    engine = sa.create_engine("sqlite://")
    with engine.connect() as db:
        rows = (db.execute(query).mappings() if mappings else db.execute(query)).all()
    engine.dispose()
    assert received(app, rows, unique=lambda row: row["id"]) == [values]


@pytest.mark.parametrize("server_kind", ["postgres"])
@pytest.mark.parametrize("factory", ["tuple_row", "dict_row", "namedtuple_row"])
def test_psycopg_rows_arrive_with_their_types(app, server_database, factory):
    import psycopg

    with psycopg.connect(server_database, row_factory=getattr(psycopg.rows, factory)) as db:
        [row] = db.execute(
            "SELECT now() AS at, 9.90 AS total, gen_random_uuid() AS id, 'x'::bytea AS data, "
            "interval '1 day' AS span, current_date AS day, '{\"$\": [1]}'::jsonb AS extra"
        )
    assert received(app, [row]) == [row._asdict() if factory == "namedtuple_row" else row]


def test_an_item_that_cannot_be_stored_fails_the_poll_but_not_the_others(app):
    assert received(app, [1, object(), 2]) == [1, 2]
    assert "holds a object" in app.schedules["handle"].reason


def test_an_async_poll(app):
    got = []

    async def fetch():
        return [uuid.UUID(int=1)]

    @app.poll(fetch, every="1h")
    async def handle(item: uuid.UUID):
        got.append(item)

    app.drain(schedules=True)
    assert got == [uuid.UUID(int=1)]


def test_a_handler_must_take_the_item(app):
    with pytest.raises(UsageError, match="one argument"):
        app.poll(list, name="handle")(lambda: None)


_LEAVES = st.one_of(
    st.none(), st.integers(), st.text(), st.floats(allow_nan=False), st.binary(), st.uuids(),
    st.decimals(allow_nan=False), st.datetimes(), st.dates(), st.times(), st.timedeltas(),
)  # fmt: skip
_KEYS = st.sampled_from(["id", "$", "$row", "*", 1])


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.recursive(
        _LEAVES, lambda v: st.lists(v) | st.tuples(v, v) | st.dictionaries(_KEYS, v), max_leaves=8
    )
)
def test_any_row_arrives_equal(row):
    signature = RowSignature("handle", lambda row: None)
    assert signature.decode(signature.encode([row], {})) == ([row], {})
