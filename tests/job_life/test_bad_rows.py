"""Whatever another program puts in a row, it fails that one job."""

import pytest
from support import sql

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
