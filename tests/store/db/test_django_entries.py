"""Fusee connects where, and as whom, an entry of Django's DATABASES does."""

import subprocess
import sys
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from support import servers, sql

from fusee.contrib.django.databases import address_of

mysql = pytest.mark.databases("mysql")

ENQUEUE_IN_TRANSACTIONS = """
import django
from django.conf import settings

settings.configure(DATABASES={{"default": {entry!r}}}, INSTALLED_APPS=["fusee.contrib.django"])
django.setup()
from django.db import transaction
from fusee.contrib.django import app

with transaction.atomic():
    app.enqueue("undone")
    transaction.set_rollback(True)
with transaction.atomic():
    work = app.task(lambda number: None, name="kept", unique=True)
    jobs = work.enqueue_many([dict(number=1), dict(number=2)])
    sql = "SELECT task FROM fusee_job WHERE id IN ?"
    assert app.reader.read(lambda db: db.column(sql, [job.id for job in jobs])) == ["kept"] * 2
"""


def entry_for(url):
    place = urlsplit(url)
    login = {"USER": place.username, "PASSWORD": place.password}
    return {"NAME": place.path[1:], "HOST": place.hostname, "PORT": place.port, **login}


def address(vendor, driver, entry):
    """Only these parts of Django's wrapper are read."""
    entry = (
        dict.fromkeys(("NAME", "USER", "PASSWORD", "HOST", "PORT"), "") | {"OPTIONS": {}} | entry
    )
    database = SimpleNamespace(__name__=driver)
    return address_of(SimpleNamespace(vendor=vendor, settings_dict=entry, Database=database))


@mysql
@pytest.mark.parametrize("driver", ["pymysql", "MySQLdb"])
def test_an_option_file_may_name_the_server_and_database(database, driver, tmp_path, open_app):
    place = urlsplit(database)
    (tmp_path / "my.cnf").write_text(
        f"[shop]\nhost = {place.hostname}\nport = {place.port}\ndatabase = {place.path[1:]}\n"
        f"user = {place.username}\npassword = '{place.password}'\n"
    )
    options = {"read_default_file": tmp_path / "my.cnf", "read_default_group": "shop"}
    open_app(address("mysql", driver, {"OPTIONS": options})).enqueue("work")
    assert sql.query(database, "SELECT task FROM fusee_job") == [("work",)]


@mysql
def test_mysql_options_override_the_entry_as_they_do_for_django(database, open_app):
    entry = entry_for(database)
    options = {"database": entry["NAME"], "password": entry["PASSWORD"]}
    entry |= {"NAME": "other", "PASSWORD": "other", "OPTIONS": options}
    assert open_app(address("mysql", "pymysql", entry)).enqueue("work").state == "ready"


@mysql
@pytest.mark.parametrize("host", ["", "localhost"])
def test_for_mysqlclient_a_local_host_means_the_socket(
    server, server_database, host, monkeypatch, open_app
):
    account = f"{servers.USER}@localhost"
    server.admin(f"CREATE USER IF NOT EXISTS {account} IDENTIFIED BY '{server.password}'")
    server.admin(f"GRANT ALL ON *.* TO {account}")
    monkeypatch.setenv("MYSQL_UNIX_PORT", str(server.folder / "socket"))
    entry = entry_for(server_database) | {"HOST": host}
    for driver, expected in ("MySQLdb", account), ("pymysql", f"{servers.USER}@{servers.HOST}"):
        store = open_app(address("mysql", driver, entry)).store
        assert store.read(lambda db: db.value("SELECT CURRENT_USER()")) == expected


@pytest.mark.databases("postgres", "pgbouncer")
def test_an_assumed_role_does_all_the_work(database, open_app):
    name = urlsplit(database).path[1:]
    role = f"owner's {name}"
    sql.query(database, f'CREATE ROLE "{role}"; ALTER DATABASE {name} OWNER TO "{role}"')
    entry = entry_for(database) | {"OPTIONS": {"assume_role": role}}
    app = open_app(address("postgresql", "psycopg", entry))
    app.enqueue("work")
    owners = "SELECT DISTINCT tableowner FROM pg_tables WHERE tablename LIKE 'fusee%'"
    assert sql.query(database, owners) == [(role,)]
    assert app.store.read(lambda db: db.value("SELECT current_user")) == role
    for _ in range(3):  # the pooler's other clients do not inherit it
        assert sql.query(database, "SELECT current_user") == [(servers.USER,)]


@mysql
def test_jobs_join_the_transactions_of_mysql_connector(database):
    entry = entry_for(database) | {"ENGINE": "mysql.connector.django"}
    code = ENQUEUE_IN_TRANSACTIONS.format(entry=entry)
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert sql.query(database, "SELECT task FROM fusee_job") == [("kept",), ("kept",)]
