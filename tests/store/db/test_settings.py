"""A server's setting that would void a promise is overridden, or refused with the way out."""

from urllib.parse import urlsplit

import pytest
from support import servers, sql

from fusee.errors import DatabaseError

postgres = pytest.mark.databases("postgres")
mysql = pytest.mark.databases("mysql")


@pytest.mark.databases("postgres", "pgbouncer")
@pytest.mark.parametrize(
    ("default", "durability", "expected"),
    [("off", "power", "on"), ("remote_apply", "power", "remote_apply"), ("on", "process", "off")],
)
def test_commits_are_synced_as_the_app_asks(database, open_app, default, durability, expected):
    name = urlsplit(database).path[1:]
    servers.shared("postgres").admin(f"ALTER DATABASE {name} SET synchronous_commit = {default}")
    app = open_app(database, durability=durability)
    work = app.task(lambda number: None, name="work")
    work.enqueue(0)
    current = "current_setting('synchronous_commit')"
    sql.query(database, f"ALTER TABLE fusee_job ADD synced text DEFAULT {current}")
    work.enqueue(1)
    work.enqueue_many([{"number": number} for number in range(2000)])
    if durability == "power":  # a lone insert behind a pooler may sync more than it needs to
        assert sql.query(database, "SELECT DISTINCT synced FROM fusee_job WHERE id > 1") == [
            (expected,)
        ]
    assert app.store.transact(lambda db: db.value(f"SELECT {current}")) == expected
    assert app.store.transact(lambda db: db.value(f"SELECT {current}"), durable=True) != "off"


@postgres
def test_a_second_role_makes_no_second_set_of_tables(server_database, make_user, open_app):
    web, node = urls = make_user(), make_user()
    web_role, node_role = (urlsplit(url).username for url in urls)
    for role in web_role, node_role:
        sql.query(server_database, f"CREATE SCHEMA AUTHORIZATION {role}")
    open_app(web).enqueue("work")
    with pytest.raises(DatabaseError, match=f"{web_role}.*search_path"):
        open_app(node).enqueue("work")
    schemas = "SELECT schemaname FROM pg_tables WHERE tablename = 'fusee_job'"
    assert sql.query(server_database, schemas) == [(web_role,)]

    apart = open_app(f"{node}?options=-csearch_path%3D{node_role}")
    assert apart.enqueue("work").id == 1


@mysql
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("completion_type", "'CHAIN'"),
        ("init_connect", "'SET autocommit = 0'"),
        ("sql_select_limit", "2"),
        ("sql_safe_updates", "ON"),
        ("max_join_size", "1"),
        ("sql_mode", "'NO_BACKSLASH_ESCAPES,ANSI'"),
    ],
)
def test_mysql_s_defaults_lose_no_job(make_user, set_default, open_app, name, value):
    url = make_user()  # init_connect does not run for an administrator
    set_default(name, value)
    producer = open_app(url)
    jobs = [producer.enqueue("work", ['a \\ "b"']) for _ in range(5)]
    producer.close()
    reader = open_app(url)
    assert len(reader.jobs()) == len(jobs)
    assert reader.store.transact(lambda db: db.execute("UPDATE fusee_job SET priority = 1")) == 5
