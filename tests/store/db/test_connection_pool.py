"""Threads share a few connections to a server, and wait their turn for one."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.waiting import until

from fusee.errors import DatabaseError, DatabaseUnavailable
from fusee.store.database import Database
from fusee.store.db import connection_pool
from fusee.store.db.connection_pool import SERVER_CONNECTIONS

postgres = pytest.mark.databases("postgres")


def connection_id(db):
    function = "pg_backend_pid" if db.dialect.name == "postgres" else "CONNECTION_ID"
    return db.value(f"SELECT {function}()")


@pytest.fixture
def store(server_database):
    store = Database(server_database, patience=2)
    yield store
    store.close()


@pytest.fixture
def threads():
    with ThreadPoolExecutor(40) as threads:
        yield threads


def occupy(store, threads, count=SERVER_CONNECTIONS):
    """Keeps connections in use. Each release of the returned semaphore frees one."""
    taken, freed = threading.Barrier(count + 1), threading.Semaphore(0)
    for _ in range(count):
        threads.submit(store.read, lambda db: (taken.wait(20), freed.acquire(timeout=20)))
    taken.wait(20)
    return freed


def wait_in_line(store, count):
    until(lambda: len(store._sessions._line) == count, what=f"{count} threads to wait")


def test_many_threads_use_few_connections(store, threads):
    together = threading.Barrier(40)

    def use(_):
        together.wait(20)
        return {store.transact(connection_id) for _ in range(10)}

    assert len(set().union(*threads.map(use, range(40)))) <= SERVER_CONNECTIONS


@postgres
def test_threads_are_served_in_the_order_of_their_arrival(store, threads):
    freed, served = occupy(store, threads), []
    for number in range(6):
        threads.submit(store.read, lambda db, number=number: served.append(number))
        wait_in_line(store, number + 1)
    freed.release()
    store.read(lambda db: served.append("late"))
    freed.release(SERVER_CONNECTIONS)
    assert served == [*range(6), "late"]


@postgres
def test_a_thread_gives_up_if_no_connection_comes_back(store, threads):
    freed = occupy(store, threads)
    with pytest.raises(DatabaseUnavailable, match="in use"):
        store.read(connection_id)
    freed.release(SERVER_CONNECTIONS)
    assert store.read(connection_id)


@postgres
def test_nested_use_of_a_full_pool_does_not_wait(store, threads):
    full = threading.Barrier(SERVER_CONNECTIONS)

    def outer(db):
        full.wait(20)
        return store.read(connection_id) != connection_id(db)

    assert all(threads.map(store.read, [outer] * SERVER_CONNECTIONS))
    assert len(store._sessions._idle) <= SERVER_CONNECTIONS


@postgres
def test_a_failed_connection_frees_its_place(server_database):
    store = Database(f"{server_database}_missing", patience=1)
    for _ in range(SERVER_CONNECTIONS + 1):
        with pytest.raises(DatabaseError, match="refused the connection"):
            store.read(connection_id)


@postgres
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_does_not_wait_behind_its_parent_s_threads(store, threads):
    freed = occupy(store, threads)
    waiting = [threads.submit(store.read, connection_id) for _ in range(3)]
    wait_in_line(store, 3)

    def free_once_the_fork_waits():
        until(lambda: connection_pool._forking)
        freed.release(SERVER_CONNECTIONS)

    threads.submit(free_once_the_fork_waits)
    if not (child := os.fork()):
        try:
            os._exit(0 if store.read(connection_id) else 1)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert all(thread.result(20) for thread in waiting)
