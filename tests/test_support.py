"""The servers and the proxy really cause the faults that other tests rely on."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import psutil
import pytest
from support.proxy import Proxy
from support.sql import connect, query
from support.tools import need
from support.waiting import until

LOST = "(?i)connection|gone away"


@pytest.fixture
def proxy():
    with Proxy() as proxy:
        yield proxy


def test_until_returns_the_value_or_says_what_it_waited_for():
    values = iter([None, 0, "ready"])
    assert until(lambda: next(values)) == "ready"
    with pytest.raises(AssertionError, match="for the moon"):
        until(list, timeout=0.01, what="the moon")


@pytest.mark.parametrize(("ci", "outcome"), [("true", pytest.fail), ("", pytest.skip)])
def test_a_missing_program_skips_except_in_ci(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as raised:
        need("no-such-program")
    assert raised.type is outcome.Exception


@pytest.mark.databases("pgbouncer")
def test_pgbouncer_shares_one_session_between_clients(database):
    with connect(database) as one, connect(database) as other:
        sessions = {c.execute("SELECT pg_backend_pid()").fetchone() for c in (one, other)}
    assert len(sessions) == 1


def test_data_survives_a_stop_and_a_crash(own_server):
    url = own_server.new_database()
    query(url, "CREATE TABLE t (n int)")
    for n, end in enumerate([own_server.stop, own_server.crash]):
        query(url, "INSERT INTO t VALUES (%s)", [n])
        end()
        with pytest.raises(Exception, match="refused"):
            connect(url)
        own_server.start()
    assert query(url, "SELECT n FROM t ORDER BY n") == [(0,), (1,)]


@pytest.mark.databases("postgres")
def test_a_server_does_not_outlive_a_killed_owner(server_database):
    code = "from support.servers import *; s = Postgres(); print(s.process.pid, s.folder); input()"
    with subprocess.Popen(
        [sys.executable, "-uc", code],
        cwd=Path(__file__).parent,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as owner:
        pid, folder = owner.stdout.readline().strip().split(" ", 1)
        server = psutil.Process(int(pid))
        owner.kill()
    until(lambda: not Path(folder).exists(), what="the data to be deleted")
    until(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE)


def test_a_cut_holds_traffic_until_it_is_mended(server_database, proxy):
    url = proxy.url_for(server_database)
    with connect(url) as connection, ThreadPoolExecutor() as pool:
        proxy.cut()
        old = pool.submit(connection.cursor().execute, "SELECT 1")
        new = pool.submit(query, url, "SELECT 2")
        answered = wait([old, new], timeout=0.3).done
        proxy.mend()
        assert not answered
        assert old.result(20)
        assert new.result(20) == [(2,)]


def test_a_reset_breaks_open_connections_only(server_database, proxy):
    url = proxy.url_for(server_database)
    connection = connect(url)
    proxy.reset()
    with pytest.raises(Exception, match=LOST):
        connection.cursor().execute("SELECT 1")
    assert query(url, "SELECT 1") == [(1,)]


def test_a_delay_is_added_to_each_round_trip(server_database, proxy):
    with connect(proxy.url_for(server_database)) as connection:
        proxy.delay = 0.1
        began = time.monotonic()
        connection.cursor().execute("SELECT 1")
        assert time.monotonic() - began >= 0.1


def test_a_commit_takes_effect_though_its_answer_is_dropped(server_database, proxy):
    def commit(sql):
        connection = connect(url)
        connection.cursor().execute("BEGIN")
        connection.cursor().execute(sql)
        connection.commit()
        connection.close()

    url = proxy.url_for(server_database)
    query(url, "CREATE TABLE t (n int)")
    dropped = proxy.drop_commit_answer(after=b"INSERT")
    commit("DELETE FROM t")
    assert not dropped.is_set()
    with pytest.raises(Exception, match=LOST):
        commit("INSERT INTO t VALUES (1)")
    assert dropped.is_set()
    commit("INSERT INTO t VALUES (2)")
    assert query(url, "SELECT n FROM t ORDER BY n") == [(1,), (2,)]
