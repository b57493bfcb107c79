"""`fusee doctor` on real servers, whose settings and accounts are made faulty."""

import os
import time
from contextlib import closing
from dataclasses import replace
from urllib.parse import urlsplit

import pytest
import trustme
from support import format_1, servers
from support.doctor import Report
from support.sql import query

from fusee.admin.doctor import server as judge
from fusee.cli.main import main
from fusee.store.db.drivers import driver_for

postgres_only = pytest.mark.databases("postgres")
mysql_only = pytest.mark.databases("mysql")


@pytest.fixture
def doctor(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def doctor(url, code=0):
        capfd.readouterr()
        exit_code = main(["--db", url, "doctor", "--json"])
        out, err = capfd.readouterr()
        assert (exit_code, err) == (code, ""), out
        assert "broke off" not in out
        return Report(out)

    return doctor


def migrate(url):
    assert main(["--db", url, "migrate"]) == 0


def survey_of(url):
    with closing(driver_for(url, durable=True).connect(False, 5, 0)) as db:
        return judge.survey_of(db)


def name_of(url):
    return urlsplit(url).path[1:]


def account_of(server, url):
    user = urlsplit(url).username
    return user if isinstance(server, servers.Postgres) else f"{user}@'{servers.HOST}'"


def test_it_makes_no_tables_and_then_finds_those_of_a_migration(doctor, server, server_database):
    report = doctor(server_database)
    assert "no Fusee tables" in report.one("warning", "tables")
    tables = "SELECT 1 FROM information_schema.tables WHERE table_name = 'fusee_meta'"
    if isinstance(server, servers.MySQL):
        tables += " AND table_schema = DATABASE()"
    assert not query(server_database, tables)
    assert os.listdir(os.environ["FUSEE_STATE_DIR"]) == []

    migrate(server_database)
    report = doctor(server_database)
    for check in "database", "tls", "connections", "clock", "tables", "grants":
        assert report.one("ok", check)
    # The test servers skip syncing.
    unsynced = "fsync" if isinstance(server, servers.Postgres) else "innodb_flush_log_at_trx_commit"
    assert "power cut" in report.one("warning", unsynced)
    assert server.password not in report.text


def test_a_pending_migration_is_reported_and_not_run(doctor, server_database):
    format_1.load(server_database)
    assert "schema version 1" in doctor(server_database).one("warning", "tables")
    assert query(server_database, "SELECT value FROM fusee_meta WHERE name = 'version'")[0][0] == 1


@pytest.mark.parametrize("password", ["wr0ng", "wr0ng/wr0ng"])
def test_a_wrong_password_is_a_problem_and_is_not_shown(doctor, server, server_database, password):
    report = doctor(server_database.replace(server.password, password), code=1)
    assert report.one("problem", "database") and report.one("ok", "lock folder")
    assert "wr0ng" not in report.text


@postgres_only
def test_a_bare_at_sign_in_a_password_is_not_taken_for_a_host(doctor, server, server_database):
    # With hostaddr, no name is looked up.
    url = server_database.replace(server.password, "wr0ng@wr0ng") + f"?hostaddr={servers.HOST}"
    report = doctor(url, code=1)
    assert "percent-encoded" in report.one("problem", "database") and "wr0ng" not in report.text


def test_missing_grants_are_named(doctor, server, server_database, make_user):
    migrate(server_database)
    url = make_user()
    account = account_of(server, url)
    if isinstance(server, servers.MySQL):
        server.admin(f"REVOKE DELETE ON {name_of(url)}.* FROM {account}")
    else:
        assert "SELECT on fusee_meta" in doctor(url, code=1).one("problem", "grants")
        rights = "SELECT, INSERT, UPDATE ON ALL TABLES IN SCHEMA public"
        query(server_database, f"GRANT {rights} TO {account}")
    message = doctor(url, code=1).one("problem", "grants")
    assert "lacks DELETE on fusee_meta, DELETE on " in message


def test_an_account_that_cannot_make_the_tables(doctor, server, server_database, make_user):
    url = make_user()
    assert doctor(url).one("warning", "tables")
    if isinstance(server, servers.MySQL):
        server.admin(f"REVOKE CREATE ON {name_of(url)}.* FROM {account_of(server, url)}")
    else:
        query(server_database, "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
        server.admin(f"ALTER DATABASE {name_of(url)} OWNER TO {servers.USER}")
    assert "may not create" in doctor(url, code=1).one("problem", "grants")


def test_little_room_for_connections(doctor, server, make_user):
    is_postgres = isinstance(server, servers.Postgres)
    url = make_user("CONNECTION LIMIT 4" if is_postgres else "WITH MAX_USER_CONNECTIONS 4")
    with closing(format_1.connect(url)):
        assert doctor(url).one("warning", "connections").startswith("3 of the 4 that the ")


def test_a_read_only_server(doctor, server, server_database, set_default):
    migrate(server_database)
    is_postgres = isinstance(server, servers.Postgres)
    set_default("default_transaction_read_only" if is_postgres else "read_only", "ON")
    report = doctor(server_database, code=1)
    assert report.one("problem", "read-only") and not report.all("problem", "grants")


@pytest.mark.parametrize(("skew", "words"), [(90, "ahead of"), (-90, "behind")])
def test_a_clock_that_differs(doctor, server_database, monkeypatch, skew, words):
    real_time = time.time
    monkeypatch.setattr(time, "time", lambda: real_time() + skew)
    assert f"30s {words} the" in doctor(server_database).one("warning", "clock")


@postgres_only
def test_postgres_s_settings(doctor, server, server_database, set_default):
    assert not doctor(server_database).all("warning", "synchronous_commit")
    set_default("synchronous_commit", "off")
    assert doctor(server_database).one("warning", "synchronous_commit")
    url = server.new_database("ENCODING 'LATIN1' TEMPLATE template0")
    assert "LATIN1" in doctor(url).one("warning", "encoding")
    server.drop_database(url)


@postgres_only
def test_tables_in_another_schema(doctor, server_database):
    query(server_database, "CREATE SCHEMA one; CREATE SCHEMA two")
    migrate(f"{server_database}?options=-csearch_path%3Done")
    assert "in the schema one" in doctor(server_database, code=1).one("problem", "schemas")
    migrate(second := f"{server_database}?options=-csearch_path%3Dtwo")
    assert "one, two" in doctor(second).one("warning", "schemas")


@pytest.mark.databases("pgbouncer")
def test_a_pooler_is_noticed(doctor, database):
    migrate(database)
    report = doctor(database)
    assert report.one("ok", "pooler") and report.one("ok", "grants")


@mysql_only
def test_mysql_s_settings(doctor, server_database, set_default):
    set_default("innodb_flush_log_at_trx_commit", 1)
    set_default("binlog_format", "STATEMENT")  # It is harmless while there is no binary log.
    assert doctor(server_database).one("ok", "settings")
    set_default("max_allowed_packet", 1 << 20)
    assert "1,048,576" in doctor(server_database).one("warning", "max_allowed_packet")


class MySQLWithStatementLog(servers.MySQL):
    def command(self):
        return [*super().command(), "--log-bin=log", "--server-id=1", "--binlog-format=STATEMENT"]


def test_tls_and_the_binary_log(doctor, server_kind, server_database, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    issued = authority.issue_cert(servers.HOST).private_key_and_cert_chain_pem
    certificate = (issued.bytes() + authority.cert_pem.bytes()).decode()
    is_postgres = server_kind == "postgres"
    with (servers.Postgres if is_postgres else MySQLWithStatementLog)(False, certificate) as server:
        url = server.new_database()
        option = "sslrootcert" if is_postgres else "ssl_ca"
        report = doctor(f"{url}?{option}={tmp_path}/ca.pem", code=0 if is_postgres else 1)
        unchecked = survey_of(url)
    assert "certificate is checked" in report.one("ok", "tls")
    assert is_postgres or "ROW or MIXED" in report.one("problem", "binlog_format")
    # Every server here is on this machine, so only the address is made up.
    for survey, words in (unchecked, "checks no"), (survey_of(server_database), "not encrypted"):
        assert judge.check_tls(survey).level == "ok"
        remote = judge.check_tls(replace(survey, peer="192.0.2.1"))
        assert remote.level == "warning" and words in remote.message


def test_an_old_server_is_a_problem(server_database):
    survey = survey_of(server_database)
    assert judge.check_version(survey, "here").level == "ok"
    assert judge.check_version(replace(survey, version=(5, 7, 44)), "here").level == "problem"
    untested = replace(survey, oldest_tested=(99,))
    assert judge.check_version(untested, "here").level == "warning"
