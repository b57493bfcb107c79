"""The database file is read-only, deleted, replaced, damaged or on the network."""

import contextlib
import os
import signal
import sqlite3
import sys
from pathlib import Path

import pytest
from support.project import alive
from support.waiting import until

posix = pytest.mark.skipif(os.name == "nt", reason="Windows lets nobody move an open file")


def copy(source, target):
    with contextlib.closing(sqlite3.connect(source)) as db:
        db.execute("VACUUM INTO ?", [str(target)])


def remove(database, suffixes=("", "-wal", "-shm")):
    for suffix in suffixes:
        os.unlink(database + suffix)


@pytest.mark.long
@pytest.mark.parametrize("what", ["file", "folder"])
def test_a_read_only_database_is_refused_and_keeps_its_jobs(site, what):
    site.shop.mark.enqueue("kept")
    site.become_plain_user()
    path = Path(site.project.database) if what == "file" else site.project.folder
    mode = path.stat().st_mode
    path.chmod(mode & ~0o222)
    site.assert_refuses_both("This user needs to write")
    path.chmod(mode)
    for log in site.project.folder.glob("store.db-[ws][ah][lm]"):  # made with the file's mode
        log.chmod(0o600)
    assert site.node("--drain", ready=False).wait() == 0
    assert site.ran() == ["kept"]


def test_a_running_node_records_its_jobs_in_a_file_that_turns_read_only(site):
    job = site.shop.slow.enqueue("a")
    site.become_plain_user()
    node = site.node()
    site.project.wait("start")
    os.chmod(site.project.database, 0o400)
    site.project.release("a")
    node.logged("slow done")
    assert node.stop() == 0
    assert job.state == "done"


@posix
def test_a_node_whose_database_is_deleted_ends_its_jobs_and_says_why(site):
    node = site.node()
    site.shop.slow.enqueue("a")
    [started] = site.project.wait("start")
    remove(site.project.database)
    site.assert_ends(node, "There is no database at")
    assert not alive(started.pid)
    assert not os.path.exists(site.project.database)


@posix
@pytest.mark.parametrize("suffixes", [[""], ["", "-wal", "-shm"]], ids=["alone", "with its log"])
def test_a_producer_never_writes_to_a_deleted_file(site, suffixes):
    site.shop.mark.enqueue("deleted")
    remove(site.project.database, suffixes)
    site.shop.mark.enqueue("after")
    assert site.node("--drain", ready=False).wait() == 0
    assert site.ran() == ["after"]


@posix
def test_a_backup_that_replaces_the_file_under_a_node_is_served(site):
    project, node = site.project, site.node()
    old = site.shop.slow.enqueue("a")
    project.wait("start")
    copy(project.database, backup := project.folder / "backup.db")
    project.release("a")
    old.result(30)
    site.shop.mark.enqueue("forgotten").result(30)
    node.process.send_signal(signal.SIGSTOP)  # or it may find no file, and end
    remove(project.database)
    backup.replace(project.database)
    node.process.send_signal(signal.SIGCONT)
    site.shop.mark.enqueue("after").result(30)
    until(lambda: project.app.job(old.id).state == "done", what="the restored job to finish")
    assert node.stop() == 0
    with contextlib.closing(sqlite3.connect(project.database)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert site.ran() == ["after", "forgotten"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"\xff" * 100 + data[100:], "is not a SQLite database"),
        (lambda data: data[:4096] + b"\xff" * (len(data) - 4096), "is damaged"),
        (lambda data: data[: len(data) // 2], "is damaged"),
    ],
    ids=["header", "pages", "cut short"],
)
def test_a_damaged_file_is_refused_and_left_as_it_is(site, damage, cause):
    site.shop.mark.enqueue("kept")
    site.project.app.close()
    file = Path(site.project.database)
    file.write_bytes(damaged := damage(file.read_bytes()))
    site.assert_refuses_both(cause)
    assert file.read_bytes() == damaged


@posix
def test_damage_under_a_running_node_ends_it_with_the_cause(site):
    node = site.node()
    site.shop.slow.enqueue("a")
    [started] = site.project.wait("start")
    site.project.app.close()
    with contextlib.closing(sqlite3.connect(site.project.database, timeout=60)) as db:
        until(lambda: db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0)
    with open(site.project.database, "r+b") as file:
        file.seek(4096)
        file.write(b"\xff" * (os.path.getsize(file.name) - 4096))
    # Another program's commit makes the node drop the pages that it has cached.
    with contextlib.closing(sqlite3.connect(site.project.database, timeout=60)) as db:
        db.execute("PRAGMA user_version = 1")
    site.assert_ends(node, "is damaged")
    assert not alive(started.pid)


@pytest.mark.skipif(sys.platform != "linux", reason="it stands in for Linux's mount table")
def test_a_network_file_system_is_refused_before_any_file_is_made(site):
    project = site.project
    table = project.folder / "mounts"
    table.write_text(f"/dev/vda / ext4 rw 0 0\nfiler:/x {project.folder} nfs4 rw 0 0\n")
    (project.folder / "sitecustomize.py").write_text(
        "import builtins, io\n"
        "builtins.open = lambda path, *args, **options: io.open(\n"
        f"    {str(table)!r} if path == '/proc/self/mounts' else path, *args, **options)\n"
    )
    site.prefix = ["env", f"PYTHONPATH={project.folder}"]
    site.assert_refuses_both("is on a network file system (nfs4)")
    assert not list(project.folder.glob("store.db*"))
