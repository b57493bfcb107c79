"""Many users of an empty database at once, and what goes wrong before the first job."""

import os
import subprocess
import sys
import time

import pytest
from support import servers

import fusee
from fusee.errors import DatabaseError, DatabaseUnavailable, UsageError

posix = pytest.mark.skipif(os.name != "posix", reason="forks")

CROWD = """
    from concurrent.futures import ThreadPoolExecutor

    @app.task
    def work(who):
        note("ran", who)

    def produce(name):
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(work.enqueue, [f"{name}.{n}" for n in range(8)]))

    def in_children(count, call):
        children = []
        for number in range(count):
            if not (pid := os.fork()):
                call(number)
                os._exit(0)
            children.append(pid)
        assert not any(os.waitpid(pid, 0)[1] for pid in children)
"""


def script(project, code):
    return project.spawn([sys.executable, "-c", f"from {project.name} import *\n{code}"])


@posix
def test_nodes_processes_and_threads_all_set_up_one_empty_database(project):
    project.load(CROWD)
    nodes = [project.start(ready=False, workers=1) for _ in range(2)]
    crowd = script(project, "app.store; in_children(6, produce)")
    assert crowd.wait() == 0, crowd.log()
    ran = [note.words[1] for note in project.wait("ran", count=48)]
    assert sorted(ran) == sorted(f"{child}.{n}" for child in range(6) for n in range(8))
    for node in nodes:
        node.logged("is ready")


@posix
@pytest.mark.databases("sqlite", "postgres", "mysql")
def test_a_server_may_fork_while_its_threads_enqueue(project):
    project.load(CROWD)
    code = """
import threading
work.enqueue("before")
busy = threading.Thread(target=lambda: [work.enqueue(f"busy{n}") for n in range(100)])
busy.start()
in_children(4, produce)
busy.join()
work.enqueue("after")
"""
    server = script(project, code)
    assert server.wait() == 0, server.log()
    assert len(project.app.jobs(state="ready")) == 1 + 100 + 32 + 1


@pytest.mark.parametrize(
    ("scheme", "driver", "extra"),
    [("postgresql", "psycopg", "postgres"), ("mysql", "pymysql", "mysql")],
)
def test_a_missing_driver_names_its_install_command(scheme, driver, extra):
    code = f"import sys; sys.modules[{driver!r}] = None\nfrom fusee.cli.entry import main\n"
    url = f"{scheme}://u:secret@127.0.0.1:{servers.free_port()}/shop"
    command = [sys.executable, "-c", f"{code}sys.exit(main())", "--db", url, "migrate"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert f"pip install 'fusee[{extra}]'" in done.stderr
    assert "Traceback" not in done.stderr and "secret" not in done.stderr


def test_a_wrong_password_or_database_is_refused_and_not_retried(server_database):
    login, _, place = server_database.rpartition("@")
    for url in f"{login}wrong@{place}", f"{server_database}_missing":
        with pytest.raises(DatabaseError, match="refused the connection") as error:
            fusee.App(url).enqueue("work")
        assert not isinstance(error.value, DatabaseUnavailable)
        assert login.rpartition(":")[2] not in str(error.value)


def test_a_malformed_url_is_explained_without_its_password(server_database):
    with pytest.raises(UsageError, match="percent-encoded") as error:
        fusee.App(f"{server_database}?colour=red").enqueue("work")
    assert ":***@" in str(error.value)


@pytest.mark.long
def test_enqueue_gives_up_on_a_silent_server(server_database, proxy):
    app = fusee.App(proxy.url_for(server_database))
    proxy.cut()
    began = time.monotonic()
    with pytest.raises(DatabaseUnavailable, match="cannot be reached"):
        app.enqueue("work")
    assert time.monotonic() - began < 30
    proxy.mend()
    assert app.enqueue("work").state == "ready"
    app.close()
