"""Each error of a database means: try again, this data is at fault, or stop."""

import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from urllib.parse import urlsplit

import pytest
from support import servers, sql
from support.waiting import until

from fusee.errors import CommitUnknown, DatabaseError, DatabaseUnavailable, DataRefused
from fusee.store.db.dialects.base import Conflict
from fusee.store.db.shared_commits import SharedCommits

SHOP = """
    @app.task
    def work(name):
        note("ran", name)
"""

postgres = pytest.mark.databases("postgres")
mysql = pytest.mark.databases("mysql")


def error_of(call):
    with pytest.raises(DatabaseError) as caught:
        call()
    return caught.value


def is_mariadb(url):
    return "MariaDB" in sql.query(url, "SELECT VERSION()")[0][0]


def end_connections(server, url):
    name = urlsplit(url).path[1:]
    if isinstance(server, servers.Postgres):
        ending = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s"
        server.admin(ending, [name])
        return
    sessions = "SELECT id FROM information_schema.processlist WHERE db = %s"
    for (session,) in server.admin(sessions, [name]):
        server.admin(f"KILL {session}")


@contextlib.contextmanager
def jobs_locked(url):
    with sql.connect(url) as connection:
        if url.startswith("postgres"):
            connection.execute("BEGIN; LOCK TABLE fusee_job")
        else:
            connection.cursor().execute("LOCK TABLES fusee_job WRITE")
        yield


@postgres
def test_postgres_errors_are_classed_by_their_code(database, open_app):
    app = open_app(database)
    app.enqueue("first")
    sql.query(
        database,
        """
        CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN RAISE 'as asked' USING ERRCODE = NEW.task; END $$;
        CREATE TRIGGER fail BEFORE INSERT ON fusee_job FOR EACH ROW EXECUTE FUNCTION fail()
        """,
    )
    kinds = {
        Conflict: "40001 40P01 23505 72000",
        DatabaseUnavailable: "57014 25006 53100 53200 53300 55P03 55006 58030 26000",
        CommitUnknown: "08006 08007 40003",
        DataRefused: "22001 22003 22021 22P05 23514 23502 54000",
        DatabaseError: "42501 42P01 XX001 2200H",
    }
    expected = {code: kind for kind, codes in kinds.items() for code in codes.split()}
    assert {code: type(error_of(lambda c=code: app.enqueue(c))) for code in expected} == expected


@mysql
def test_mysql_errors_are_classed_by_their_number(database, open_app):
    app = open_app(database)
    app.enqueue("first")
    sql.query(
        database,
        """
        CREATE TRIGGER fail BEFORE INSERT ON fusee_job FOR EACH ROW BEGIN
            DECLARE asked INT DEFAULT NEW.task;
            SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = asked, MESSAGE_TEXT = 'as asked';
        END
        """,
    )
    kinds = {
        Conflict: "1020 1062 1213 1412",
        DatabaseUnavailable: "1047 1290 1792 1836 1205 1226 1041 1114 1637",
        CommitUnknown: "1053 1180",
        DataRefused: "1048 1264 1366 1406 1690",
        DatabaseError: "1142 1146 1665",
    }
    expected = {code: kind for kind, codes in kinds.items() for code in codes.split()}
    if is_mariadb(database):  # the two servers give these numbers different meanings
        expected |= {"1969": DatabaseUnavailable, "4025": DataRefused, "4031": DatabaseError}
    else:
        expected |= {"3024": DatabaseUnavailable, "4025": DatabaseError, "3101": Conflict}
    assert {code: type(error_of(lambda c=code: app.enqueue(c))) for code in expected} == expected


def test_a_value_that_cannot_be_stored_is_the_fault_of_its_statement(database, open_app):
    store = open_app(database).store
    table = "CREATE TABLE sample (number BIGINT NOT NULL CHECK (number > 0), words TEXT)"
    store.read(lambda db: db.execute(table))

    def insert(number, words):
        statement = "INSERT INTO sample VALUES (?, ?)"
        store.transact(lambda db: db.execute(statement, number, words))

    for row in (0, ""), (None, ""), (1 << 70, ""), (1, "Ren\udce9"):
        assert type(error_of(lambda row=row: insert(*row))) is DataRefused, row
    rows = [(1, "a"), (2, "Ren\udce9")]
    with pytest.raises(DataRefused):
        store.transact(lambda db: db.update("fusee_job", ["id", "error"], rows))
    insert(1, "fine")
    assert store.read(lambda db: db.column("SELECT words FROM sample")) == ["fine"]


def test_refused_data_fails_no_other_thread_s_share_of_a_commit():
    commits, go = SharedCommits(), Event()

    def run(work):
        return commits.run(work, lambda whole: whole(None), lambda whole: whole(None))

    def refused(db):
        raise DataRefused("too long")

    with ThreadPoolExecutor(4) as threads:
        futures = []
        for work in lambda db: go.wait(20), lambda db: "before", refused, lambda db: "after":
            futures.append(threads.submit(run, work))
            until(lambda: len(commits._line) == len(futures))
        go.set()
    assert (futures[1].result(), futures[3].result()) == ("before", "after")
    assert type(futures[2].exception()) is DataRefused


@mysql
def test_statements_fit_a_small_packet_limit_or_are_refused(server_database, set_default, open_app):
    set_default("max_allowed_packet", 1 << 18)
    app = open_app(server_database)
    work = app.task(lambda text: None, name="work")
    assert len(work.enqueue_many([{"text": f"{n}" + '"' * 500} for n in range(1000)])) == 1000
    error = error_of(lambda: work.enqueue("x" * 900_000))
    assert type(error) is DataRefused and "max_allowed_packet" in str(error)
    assert work.enqueue("small").state == "ready"


def test_a_statement_timeout_stores_nothing_and_ends_no_node(cluster, set_default):
    shop = cluster.load(SHOP)
    shop.work.enqueue("first")
    cluster.app.close()
    if cluster.database.startswith("postgres"):
        set_default("statement_timeout", 300)
    elif is_mariadb(cluster.database):
        set_default("max_statement_time", 0.3)
    else:
        set_default("max_execution_time", 300)  # which bounds only a SELECT
    node = cluster.start(workers=1)
    with jobs_locked(cluster.database):
        error = error_of(lambda: shop.work.enqueue("refused"))
        assert type(error) is DatabaseUnavailable and "cannot be reached" not in str(error)
        node.logged("waiting for the database")
    shop.work.enqueue("last")
    cluster.wait("ran", "last")
    assert not cluster.notes("ran", "refused")


def test_a_statement_timeout_spares_a_migration(server_database, set_default, open_app):
    if server_database.startswith("postgres"):
        set_default("statement_timeout", 200)
        slow = "SELECT 1 FROM pg_sleep(0.4)"
    else:
        if is_mariadb(server_database):
            set_default("max_statement_time", 0.2)
        else:
            set_default("max_execution_time", 200)
        slow = "SELECT 1 FROM fusee_meta WHERE SLEEP(0.4) = 0 LIMIT 1"

    def migrate(db):
        with db.schema_lock():
            return db.value(slow)

    store = open_app(server_database).store
    assert store.transact(migrate) == 1
    assert type(error_of(lambda: store.read(lambda db: db.value(slow)))) is DatabaseUnavailable


@postgres
def test_a_name_in_a_message_does_not_decide_what_it_means(server, make_user, open_app):
    url = make_user("CONNECTION LIMIT 0")
    role = urlsplit(url).username
    server.admin(f"ALTER ROLE {role} RENAME TO certificate_{role}")
    server.admin(f"ALTER ROLE certificate_{role} PASSWORD '{server.password}'")
    error = error_of(lambda: open_app(url.replace(role, f"certificate_{role}")).enqueue("work"))
    assert type(error) is DatabaseUnavailable and "too many connections" in str(error)


@postgres
def test_a_transaction_in_which_a_statement_failed_is_not_taken_for_committed(database, open_app):
    def work(db):
        with contextlib.suppress(DataRefused):
            db.query("SELECT 1 / 0")

    with pytest.raises(DatabaseError, match="nothing was stored"):
        open_app(database).store.transact(work)


@postgres
def test_text_is_not_cut_at_a_nul(database, open_app):
    with pytest.raises(DataRefused, match="NUL"):
        open_app(database).store.read(lambda db: db.value("SELECT ?::text", "a\0b"))


def test_a_read_only_spell_stores_nothing_and_ends_no_node(cluster, server, set_default):
    shop = cluster.load(SHOP)
    running = cluster.start(workers=1, lease=2)
    if isinstance(server, servers.Postgres):
        setting = "default_transaction_read_only"
    else:
        setting = "tx_read_only" if is_mariadb(cluster.database) else "transaction_read_only"
    set_default(setting, "ON")
    end_connections(server, cluster.database)
    starting = cluster.start(ready=False, workers=1)
    assert type(error_of(lambda: shop.work.enqueue("refused"))) is DatabaseUnavailable
    for node in running, starting:
        node.logged("waiting for the database")
    set_default(setting, "OFF")
    running.logged("the database is back")
    starting.logged("is ready")
    shop.work.enqueue("last")
    cluster.wait("ran", "last")


def test_a_starting_node_waits_for_a_free_connection(server_kind, make_user, make_project):
    url = make_user(
        "CONNECTION LIMIT 2" if server_kind == "postgres" else "WITH MAX_USER_CONNECTIONS 2"
    )
    project = make_project(url)
    shop = project.load(SHOP)
    with sql.connect(url), sql.connect(url):
        assert type(error_of(lambda: shop.work.enqueue("refused"))) is DatabaseUnavailable
        waiting, stopped = (project.start(ready=False, workers=1) for _ in range(2))
        for node in waiting, stopped:
            node.logged("waiting for the database")
        assert stopped.stop() == 0
    waiting.logged("is ready")


@pytest.mark.long
def test_a_detached_start_gives_up_with_the_cause(make_project):
    project = make_project(f"postgresql://user@{servers.HOST}:{servers.free_port()}/shop")
    project.write(SHOP)
    node = project.start(ready=False, detach=True)
    assert node.wait() == 1 and "cannot be reached" in node.log()


@postgres
def test_of_several_hosts_the_one_that_takes_writes_is_chosen(database, open_app):
    place = urlsplit(database)
    with servers.Postgres() as standby:
        standby.admin(f"CREATE DATABASE {place.path[1:]}")
        standby.admin(f"ALTER ROLE {servers.USER} PASSWORD '{place.password}'")
        standby.password = place.password
        standby.admin(f"ALTER DATABASE {place.path[1:]} SET default_transaction_read_only = on")
        both = database.replace("@", f"@{servers.HOST}:{standby.port},")
        assert open_app(both).enqueue("work").state == "ready"


def test_an_old_sqlite_is_refused_before_anything_is_stored(tmp_path, monkeypatch, open_app):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 32, 3))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.32.3")
    app = open_app(tmp_path / "store.db")
    work = app.task(lambda: None, name="work")
    with pytest.raises(DatabaseError, match=r"3\.32\.3.* 3\.33"):
        work.enqueue()
    assert not (tmp_path / "store.db").exists()
    with (
        contextlib.closing(sqlite3.connect(tmp_path / "store.db")) as connection,
        pytest.raises(DatabaseError, match=r"3\.33"),
    ):
        work.using(connection=connection).enqueue()
