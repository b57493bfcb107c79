"""Whatever another program puts in a row, it fails that one job."""

import contextlib
import sqlite3

import pytest
from support import sql

import fusee
from fusee.store.db import schema
from fusee.store.queries import schedule_queries

pytestmark = pytest.mark.databases("sqlite", "postgres", "mysql")

GREET = """
    @app.task(name="greet")
    def greet(name="world"):
        return name
"""


def assert_only_these_fail(project, cli, bad):
    good = project.module.greet.enqueue("René")
    cli("jobs")
    project.drain(workers=1)
    assert good.result("20s") == "René"
    assert {label: job.state for label, job in bad.items()} == dict.fromkeys(bad, "failed")
    assert len(cli.json("jobs", "--state", "failed")) == len(bad)
    for job in bad.values():
        assert cli.json("show", job.id)["error"]


@pytest.mark.parametrize("value", ["x'ff41'", "CAST(x'ff41' AS TEXT)"], ids=["blob", "text"])
def test_bytes_that_are_not_text_in_any_column_of_sqlite(local, cli_of, insert, value):
    local.load(GREET)
    columns = ["task", "args", "unique_key", "due", "created", "priority", "queue", "options"]
    bad = {column: insert(local, **{"task": "'greet'", column: value}) for column in columns}
    assert_only_these_fail(local, cli_of(local), bad)


def test_values_that_fit_the_column_but_make_no_sense(project, cli_of, insert):
    project.load(GREET)
    huge = str(2**63 - 1)
    values = [
        *((column, huge) for column in ("due", "created", "priority")),
        *((column, f"-{huge}") for column in ("due", "created", "priority")),
        ("queue", "'two\nlines'"),
        ("options", "'{not json'"),
        ("options", """'{"retry": [[]]}'"""),
    ]
    bad = {pair: insert(project, task="'greet'", **dict([pair])) for pair in values}
    assert_only_these_fail(project, cli_of(project), bad)


@pytest.fixture
def unchecked_database(server_database):
    """A PostgreSQL database that stores any bytes as text."""
    name = server_database.rpartition("/")[2] + "_ascii"
    options = "ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0"
    sql.query(server_database, f"CREATE DATABASE {name} {options}")
    yield server_database + "_ascii"
    sql.query(server_database, f"DROP DATABASE {name} WITH (FORCE)")


@pytest.mark.databases("postgres")
def test_bytes_that_are_not_utf8_in_a_postgresql_database_without_an_encoding(
    unchecked_database, make_project, cli_of, insert
):
    project = make_project(unchecked_database)
    project.load(GREET)
    cli = cli_of(project)
    values = {
        "args": r"""E'{"name": "Ren\xe9"}'""",
        "options": r"""E'{"unique": "Ren\xe9"}'""",
        **dict.fromkeys(["task", "queue", "unique_key"], r"E'Ren\xe9'"),
    }
    unwanted = insert(project, task="'greet'", args=values["args"])
    cli("cancel", unwanted.id)
    assert unwanted.state == "cancelled"
    bad = {
        column: insert(project, **{"task": "'greet'", column: value})
        for column, value in values.items()
    }
    assert_only_these_fail(project, cli, bad)


@pytest.mark.long
@pytest.mark.parametrize("value", ["x'ff41'", "CAST(x'ff41' AS TEXT)", "-7"])
def test_no_value_in_any_one_of_fusees_own_columns_ends_a_node(local, insert, value):
    """The database refuses the row, or the row fails, or the value is replaced and the job runs."""
    local.load(
        GREET
        + """
    @app.task(name="flaky", retry=1, rate="1000/s")
    def flaky():
        assert fusee.current().attempt > 1
    """
    )
    jobs = []
    for column in schema.JOB.columns.keys() - {"id", "app", "task"}:
        with contextlib.suppress(sqlite3.IntegrityError):
            jobs.append(insert(local, task="'flaky'", **{column: value}))
    good = local.module.greet.enqueue()
    local.drain(workers=1)
    assert good.result(0) == "world"
    assert len(jobs) > 15 and {job.state for job in jobs} == {"done", "failed"}


def refuse_poison(project):
    """Makes the database refuse finished jobs and attempts whose text has a certain word."""
    project.app.jobs()
    for table, column in ("history", "result"), ("history", "error"), ("attempt", "error"):
        name, test = f"no_{table}_{column}", f"{column} LIKE '%poison%'"
        if "://" in project.database:
            statement = f"ALTER TABLE fusee_{table} ADD CONSTRAINT {name} CHECK (NOT {test})"
            sql.query(project.database, statement)
        else:
            with contextlib.closing(sqlite3.connect(project.database)) as connection:
                connection.execute(
                    f"CREATE TRIGGER {name} BEFORE INSERT ON fusee_{table} WHEN new.{test} "
                    "BEGIN SELECT RAISE(ABORT, 'not that word'); END"
                )


def test_an_outcome_that_the_database_refuses_costs_only_its_own_text(project):
    shop = project.load("""
        @app.task(retry=0)
        def say(n):
            note(n)
            if n == 30:
                raise OSError("poi" + "son")
            return "poi" + "son" if n == 20 else n
    """)
    refuse_poison(project)
    jobs = shop.say.enqueue_many({"n": n} for n in range(60))
    log = project.drain(workers=1).log()
    bad_error, bad_result = jobs.pop(30), jobs.pop(20)
    assert [job.result(0) for job in jobs] == [n for n in range(60) if n not in (20, 30)]
    assert (bad_result.state, bad_error.state) == ("done", "failed")
    assert "could not be stored" in bad_error.error
    assert f"job {bad_error.id} {bad_error.task} failed after" in log
    with pytest.raises(fusee.JobFailed, match="could not be stored"):
        bad_result.result(0)
    assert len(project.notes()) == 60


def test_a_schedule_that_a_node_cannot_read_stops_no_other(local, cli_of):
    local.load(GREET)
    cli = cli_of(local)
    for name in "odd", "fine":
        cli("add", name, "--every", "1h", "--", "echo", name)
    statement = "UPDATE fusee_schedule SET zone = 'Mars/Olympus' WHERE name = 'odd'"
    local.app.store.transact(lambda db: db.execute(statement))
    local.app.store.advance_clock(3600 * 10**6)
    assert local.app.drain(schedules=True) == 1
    events = local.app.store.read(lambda db: schedule_queries.events(db, "default", "odd"))
    assert any("Mars/Olympus" in event.detail for event in events)
