"""Fixtures for every test: an empty store on each database, and a private environment."""

import compileall
import os
import signal
import zlib
from collections import defaultdict

import pytest
from support import servers
from support.tools import MissingProgram, unavailable

import fusee

DATABASES = ("sqlite", "postgres", "mysql", "pgbouncer")
KIND_FIXTURES = ("database_kind", "server_kind")

# Elsewhere a pooler changes nothing but the time taken, so it is used only when asked for by name.
POOLER_FOLDERS = ("tests/node/", "tests/store/db/", "tests/store/migrations/", "tests/model_test/")
SQL_FOLDERS = ("tests/store/", "tests/model_test/")

pytest_plugins = ["support.project"]


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # as an install would: the tests start many processes
        compileall.compile_dir(os.path.dirname(fusee.__file__), quiet=1)
    config.addinivalue_line("markers", "databases(*kinds): run only on these kinds of database")
    config.addinivalue_line("markers", "long: run only with FUSEE_TEST_LONG=1, by `make test-long`")
    # `&` and nohup ignore these, and every process that a test signals would inherit that.
    for name in "SIGINT", "SIGQUIT", "SIGHUP":
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(
                number, signal.default_int_handler if name == "SIGINT" else signal.SIG_DFL
            )


def pytest_collection_modifyitems(config, items):
    """Leave out the databases that a test's marker, or FUSEE_TEST_DATABASES, does not name.

    Unless they are asked for, long tests are left out too, and many tests get one database.
    """
    is_long_run = bool(os.environ.get("FUSEE_TEST_LONG"))
    setting = os.environ.get("FUSEE_TEST_DATABASES", "").replace(",", " ").split()
    wanted = _kinds(setting or DATABASES)
    kept = []
    for item in items:
        marker = item.get_closest_marker("databases")
        allowed = wanted & _kinds(marker.args) if marker else wanted
        if not setting and not item.nodeid.startswith(POOLER_FOLDERS):
            allowed = allowed - {"pgbouncer"}
        is_too_long = item.get_closest_marker("long") and not is_long_run
        if _databases_of(item) <= allowed and not is_too_long:
            kept.append(item)
    if not setting and not is_long_run:
        kept = _without_spare_databases(kept)
    config.hook.pytest_deselected(items=list(set(items) - set(kept)))
    items[:] = kept


def _databases_of(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    return {params[name] for name in KIND_FIXTURES if name in params}


def _without_spare_databases(items):
    copies = defaultdict(list)  # of each case, on its several databases
    for item in items:
        if _databases_of(item) and not _needs_every_database(item):
            # An id has the database's name as one of its parts, as in "sqlite-everything".
            parts = [part for part in item.callspec.id.split("-") if part not in DATABASES]
            copies[f"{item.parent.nodeid} {item.originalname} {parts}"].append(item)
    spared = set()
    for case, on_each_database in copies.items():
        # The name decides, so that the same commit always runs the same tests.
        chosen = on_each_database[zlib.crc32(case.encode()) % len(on_each_database)]
        spared.update(item for item in on_each_database if item is not chosen)
    return [item for item in items if item not in spared]


def _needs_every_database(item):
    """Whether it tests the SQL, and does so without nodes, which take most of the suite's time."""
    calls_node = not {"start", "drain"}.isdisjoint(item.function.__code__.co_names)
    runs_nodes = "make_project" in item.fixturenames and calls_node
    return item.nodeid.startswith(SQL_FOLDERS) and not runs_nodes


def _kinds(names):
    if unknown := set(names) - set(DATABASES):
        raise pytest.UsageError(f"unknown database {min(unknown)!r}: use {', '.join(DATABASES)}")
    return set(names)


@pytest.fixture(autouse=True)
def private_environment(tmp_path_factory, monkeypatch):
    """Keep each test away from the user's own locks, state and database."""
    home = tmp_path_factory.mktemp("env")
    folders = {"FUSEE_LOCK_DIR": "locks", "FUSEE_STATE_DIR": "state", "XDG_DATA_HOME": "data"}
    for variable, name in folders.items():
        (home / name).mkdir()
        monkeypatch.setenv(variable, str(home / name))
    for variable in "FUSEE_DB", "FUSEE_APP":
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture(autouse=True)
def unchanged_signal_mask():
    """Processes inherit blocked signals, so a test that left one would make later tests hang."""
    if os.name != "posix":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    yield
    after = signal.pthread_sigmask(signal.SIG_SETMASK, before)
    assert after == before, "the test changed the signal mask of pytest's own process"


@pytest.fixture(params=DATABASES)
def database_kind(request):
    return request.param


@pytest.fixture(params=list(servers.KINDS))
def server_kind(request):
    return request.param


@pytest.fixture
def database(database_kind, tmp_path):
    """The URL of an empty store; for SQLite, the path of a file that does not exist yet."""
    if database_kind == "sqlite":
        yield str(tmp_path / "store.db")
    else:
        yield from _empty_database(database_kind)


@pytest.fixture
def server_database(server_kind):
    """The URL of an empty database on PostgreSQL, then on MySQL."""
    yield from _empty_database(server_kind)


@pytest.fixture
def own_server(server_kind):
    """A PostgreSQL, then a MySQL server that this test alone uses, and may stop or crash."""
    with _started(servers.KINDS[server_kind]) as server:
        yield server


def _empty_database(kind):
    server = _started(servers.shared, kind)
    url = server.new_database()
    yield url
    server.drop_database(url)


def _started(start, *args):
    if os.name == "nt":
        pytest.skip("throwaway database servers need a POSIX system")
    try:
        return start(*args)
    except MissingProgram as missing:
        unavailable(str(missing))
