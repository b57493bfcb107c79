"""The lock folder is open to every user, so nothing in it is trusted."""

import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.tools import unavailable

import fusee
from fusee.locks.common.holder import LockError, LockHeld
from fusee.locks.local.files import named, record
from fusee.locks.local.listing import held_locks
from fusee.locks.local.machine_lock import lock

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and other users")

NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}


@pytest.fixture
def open_folder(run, monkeypatch):
    """A lock folder, a copy of Fusee in the current folder and a Python that all users can use."""
    if os.getuid():
        pytest.skip("only root can act as another user")
    with tempfile.TemporaryDirectory() as path:
        shutil.copytree(os.path.dirname(fusee.__file__), f"{path}/fusee")
        os.mkdir(f"{path}/locks")
        subprocess.run(["chmod", "-R", "a+rX", path], check=True)
        os.chmod(f"{path}/locks", 0o1777)
        monkeypatch.chdir(path)
        monkeypatch.setenv("FUSEE_LOCK_DIR", f"{path}/locks")
        run.interpreter = next(filter(serves_nobody, [sys.executable, "/usr/bin/python3"]), None)
        if not run.interpreter:
            unavailable("no Python 3.11 that another user can run")
        yield f"{path}/locks"


def serves_nobody(python):
    try:
        return subprocess.run([python, "-c", "from fusee import lock"], **NOBODY).returncode == 0
    except OSError:
        return False


@pytest.mark.parametrize(("first", "second"), [({}, NOBODY), (NOBODY, {})])
def test_root_and_another_user_exclude_each_other(run, open_folder, first, second):
    holder = run.holder("x", umask=0o077, **first)
    refused = run.lock("x", "true", **second)
    assert refused.returncode == 75
    assert f"PID {holder.pid} " in refused.err
    holder.kill()
    holder.wait()
    assert f"died abruptly: PID {holder.pid} " in run.lock("x", "true", **second).err
    assert run.lock("x", "true", **second).err == run.lock("x", "true", **first).err == ""
    assert not os.listdir(open_folder)


def test_crons_empty_environment_and_a_login_shell_share_the_default_folder(
    run, open_folder, monkeypatch
):
    monkeypatch.delenv("FUSEE_LOCK_DIR")
    login = os.environ | dict.fromkeys(["HOME", "TMPDIR", "XDG_RUNTIME_DIR"], open_folder)
    name = f"test-{uuid.uuid4()}"
    for first, second in ({}, NOBODY), (NOBODY, {}):
        holder = run.holder(name, env=login, **first)
        assert run.lock(name, "true", env={}, **second).returncode == 75
        holder.finish()
        assert run.lock(name, "true", env={}, **second).returncode == 0


@pytest.fixture
def red_hat(tmp_path, monkeypatch):
    """/run/lock is root's alone. It gives a function that chooses the folder for /var/tmp."""
    from fusee.system.posix import lockfolder as posix_folders

    monkeypatch.delenv("FUSEE_LOCK_DIR")
    for name, mode in ("lock", 0o755), ("shm", 0o1777), ("tmp", 0o1777), ("private", 0o1777):
        (tmp_path / name).mkdir()
        (tmp_path / name).chmod(mode)
    monkeypatch.setattr(posix_folders, "_LOCK_FOLDERS", [str(tmp_path / "lock")])
    monkeypatch.setattr(posix_folders, "_SHARED_MEMORY", str(tmp_path / "shm"))

    def see(name):
        monkeypatch.setattr(posix_folders, "_TEMPORARY", str(tmp_path / name))
        named._folders.cache_clear()

    yield see
    named._folders.cache_clear()


def test_a_service_with_its_own_var_tmp_is_excluded_too(red_hat, tmp_path):
    red_hat("tmp")
    with ThreadPoolExecutor() as threads, lock("x"):
        red_hat("private")
        with pytest.raises(LockHeld) as refused:
            lock("x").acquire()
        assert refused.value.holder.pid == os.getpid()
        assert [held.name for held in held_locks()] == ["x"]
        waiter = threads.submit(lock("x", wait=True).acquire)
    waiter.result().release()
    assert not list(tmp_path.glob("*/fusee-*"))


def test_a_program_that_knows_only_var_tmp_excludes_and_is_excluded(red_hat, run, tmp_path):
    red_hat("tmp")
    older = os.environ | {"FUSEE_LOCK_DIR": str(tmp_path / "tmp")}
    with lock("x"):
        assert run.lock("x", "true", env=older).returncode == 75
    holder = run.holder("x", env=older)
    with pytest.raises(LockHeld, match=f"PID {holder.pid} "):
        lock("x").acquire()


def test_a_user_cannot_replace_root(run, open_folder):
    holder = run.holder("x")
    refused = run.lock("--replace", "x", "true", **NOBODY)
    assert (refused.returncode, holder.poll()) == (75, None)
    assert "cannot be replaced" in refused.err


def test_a_file_that_a_user_can_only_read_still_locks(run, open_folder, lock_file):
    lock_file("x").touch(0o644)
    holder = run.holder("x", **NOBODY)
    with pytest.raises(LockHeld) as refusal:
        lock("x").acquire()
    assert refusal.value.holder.pid == holder.pid


@pytest.mark.parametrize("trap", ["symlink", "dangling symlink", "hard link", "fifo", "folder"])
def test_a_planted_entry_is_refused_and_nothing_is_written(tmp_path, lock_file, trap):
    (victim := tmp_path / "victim").write_text("precious")
    victim.chmod(0o600)
    {
        "symlink": lambda path: path.symlink_to(victim),
        "dangling symlink": lambda path: path.symlink_to(tmp_path / "new"),
        "hard link": lambda path: path.hardlink_to(victim),
        "fifo": os.mkfifo,
        "folder": os.mkdir,
    }[trap](lock_file("x"))
    with pytest.raises(LockError, match=lock_file("x").name):
        lock("x", wait=True, replace=True).acquire()
    assert held_locks() == []
    assert os.listdir(tmp_path) == ["victim"]
    assert (victim.read_text(), victim.stat().st_mode & 0o777) == ("precious", 0o600)


@pytest.mark.parametrize("held", [True, False])
def test_a_false_pid_is_neither_believed_nor_signalled(run, lock_file, held):
    holder = run.holder("x")
    # The bystander holds another lock and has this one's file open, and its record is genuine.
    bystander = run.python(
        "with lock('y'), open(sys.argv[1]): print('in'); sys.stdin.read()", lock_file("x")
    )
    bystander.line()
    if not held:
        holder.kill()
        holder.wait()
    lock_file("x").write_bytes(lock_file("y").read_bytes())
    expected = {bystander.pid, holder.pid} if held else {bystander.pid}
    assert sorted(each.pid for each in held_locks()) == sorted(expected)
    assert run.lock("--replace", "x", "true").returncode == 0
    assert holder.poll() is not None
    assert bystander.finish() == 0


FIELDS = st.sampled_from([b"1", b"-1", b"nan", b"9" * 400, b"", b"\xc3"]) | st.binary(max_size=9)


@settings(derandomize=True, deadline=None)
@given(st.lists(FIELDS, min_size=6, max_size=9))
def test_any_bytes_read_as_a_printable_holder_or_as_none(fields):
    found = record.parse(b"H" + b"\xff".join(fields))
    assert found is None or str(found.holder()).isprintable()
