"""Text arrives as it was sent, whatever the encoding of the database."""

import asyncio
import json
import subprocess
import sys

import asyncpg
import psycopg
import pytest
from support import servers, sql

from fusee.errors import JobFailed, UsageError

# Python's EUC-JP codec would turn the yen sign into a backslash. The end looks like an escape.
TEXT = 'René € 送信 🙂 ¥ \\€ "\x7f" \x7fu20ac; \\u20ac'

SHOP = """
    @app.task(name="echo €")
    def echo(text):
        note("got", text)
        return text

    @app.task(retry=0)
    def fail(text):
        raise ValueError(text)
"""

postgres = pytest.mark.databases("postgres")


@pytest.fixture
def encoded(database_kind, database, make_project):
    """Makes a project on a PostgreSQL database with that encoding."""
    server = servers.shared(database_kind)
    made = []

    def encoded(encoding):
        made.append(server.new_database(f"ENCODING '{encoding}' TEMPLATE template0"))
        return make_project(made[-1])

    yield encoded
    for url in made:
        server.drop_database(url)


def fusee_command(url, *words):
    command = [sys.executable, "-m", "fusee", "--db", url, *words]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("database_kind", "encoding"),
    [
        ("postgres", "LATIN1"),
        ("postgres", "SQL_ASCII"),
        ("postgres", "EUC_JP"),
        ("pgbouncer", "LATIN1"),
    ],
)
def test_names_arguments_results_and_errors_arrive_unchanged(encoded, encoding):
    project = encoded(encoding)
    shop = project.load(SHOP)
    failing = shop.fail.enqueue("送信 €")
    jobs = [shop.echo.enqueue(TEXT), project.app.enqueue("echo €", [TEXT])]
    jobs += shop.echo.enqueue_many([{"text": TEXT}] * 2)
    for client_encoding in "UTF8", encoding:
        with psycopg.connect(project.database, client_encoding=client_encoding) as connection:
            jobs.append(shop.echo.using(connection=connection).enqueue(TEXT))

    async def enqueue_asynchronously():
        async with await psycopg.AsyncConnection.connect(project.database) as connection:
            return await shop.echo.using(connection=connection).aenqueue(TEXT)

    async def enqueue_on_asyncpg():
        connection = await asyncpg.connect(project.database)
        async with connection.transaction():
            made = [await shop.echo.using(connection=connection).aenqueue(TEXT) for _ in range(2)]
        await connection.close()
        return made

    jobs += [asyncio.run(enqueue_asynchronously()), *asyncio.run(enqueue_on_asyncpg())]
    project.drain(workers=1)
    assert [note.words[1] for note in project.notes("got")] == [TEXT] * 9
    assert [job.result(0) for job in jobs] == [TEXT] * 9
    with pytest.raises(JobFailed, match="送信 €"):
        failing.result(0)


@postgres
def test_what_the_encoding_can_hold_is_stored_as_other_programs_store_it(encoded):
    project = encoded("LATIN1")
    project.load(SHOP).fail.enqueue("René")
    [(stored,)] = sql.query(project.database, "SELECT args FROM fusee_job")
    assert "René" in stored


@pytest.mark.long
@postgres
@pytest.mark.parametrize(("encoding", "byte"), [("SQL_ASCII", "e9"), ("WIN1252", "81")])
def test_a_row_that_cannot_be_decoded_fails_alone(encoded, encoding, byte):
    project = encoded(encoding)
    good = project.load(SHOP).echo.enqueue("送" * 300)  # a listing cuts it, perhaps in a character
    insert = f"INSERT INTO fusee_job (task, args) VALUES ('fail', E'[\"Ren\\x{byte}\"]')"
    sql.query(project.database, insert)
    read = project.app.store.read(lambda db: db.value("SELECT args FROM fusee_job WHERE id = 2"))
    assert read == f'["Ren{chr(0xDC00 + int(byte, 16))}"]'
    assert len(json.loads(fusee_command(project.database, "jobs", "--json"))) == 2
    assert "fail" in fusee_command(project.database, "jobs")
    project.drain(workers=1)
    assert good.result(0) == "送" * 300
    with pytest.raises(JobFailed, match="malformed"):
        project.app.job(2).result(0)


@pytest.mark.databases("mysql")
def test_a_mysql_connection_that_would_replace_characters_is_refused(database, open_app):
    app = open_app(database)
    with sql.connect(database) as connection:
        connection.set_character_set("utf8mb3")
        connection.cursor().execute("SET sql_mode = ''")
        connection.begin()
        app.task(lambda text: None, name="echo").using(connection=connection).enqueue("René")
        with pytest.raises(UsageError, match="utf8mb4"):
            app.task(lambda text: None, name="other").using(connection=connection).enqueue("🙂")
        connection.commit()
    assert len(app.jobs()) == 1
