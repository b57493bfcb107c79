import os
import signal
import time

import psutil
import pytest
from support.tools import need
from support.waiting import until

from fusee.locks.common.holder import LockError, LockHeld
from fusee.locks.local.machine_lock import lock

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses flock(1) and sh")

PHP = """$file = fopen($argv[1], "c");
if (!flock($file, LOCK_EX | LOCK_NB)) exit(1);
echo "in\\n"; fgets(STDIN);"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "job.lock"


@pytest.fixture(params=["flock", "php"])
def other(request, run, path):
    """Starts another program that says "in" and holds the lock, or exits 1."""
    if request.param == "php":
        return lambda: run.start(need("php"), "-r", PHP, path)
    return lambda: run.start(need("flock"), "-n", path, "sh", "-c", "echo in; cat")


def test_other_programs_and_fusee_exclude_each_other(run, path, other):
    with lock(path):
        assert other().finish() == 1
    wrapper = run.wrapped(path)
    assert other().finish() == 1
    wrapper.finish()
    holder = other()
    assert holder.line() == "in"
    with pytest.raises(LockHeld) as refusal:
        lock(path).acquire()
    assert refusal.value.holder.pid == holder.pid
    assert run.lock("-n", "-E", "9", path, "-c", "true").returncode == 9
    assert run.lock("--replace", path, "-c", "true").returncode == 0
    assert holder.poll() in (-signal.SIGTERM, 128 + signal.SIGTERM)


def test_shared_locks_agree_with_flock(run, path):
    run.wrapped("-s", path)
    assert run.start(need("flock"), "-sn", path, "true").finish() == 0
    assert run.start(need("flock"), "-xn", path, "true").finish() == 1
    assert [run.lock(mode, path, "true").returncode for mode in ("-s", "-x")] == [0, 75]


def test_the_file_is_never_written_or_removed(run, path, folder):
    path.write_text("mine")
    before = path.stat().st_mtime_ns
    with lock(path):
        pass
    assert run.lock(path, "true").returncode == 0
    assert (path.read_text(), path.stat().st_mtime_ns) == ("mine", before)
    assert not os.listdir(folder)


def test_a_folder_can_be_locked_and_a_missing_one_is_named(tmp_path):
    with lock(tmp_path), pytest.raises(LockHeld):
        lock(tmp_path).acquire()
    with pytest.raises(LockError, match=r"nowhere.*No such file"):
        lock(tmp_path / "nowhere" / "x").acquire()


def test_a_dangling_symlink_creates_nothing(path, tmp_path):
    path.symlink_to(tmp_path / "target")
    with pytest.raises(LockError):
        lock(path).acquire()
    assert not (tmp_path / "target").exists()


def test_a_waiter_follows_a_lock_file_that_its_holder_removes(run, path):
    with lock(path):
        waiter = run.wrapper("-v", "--wait", path, "-c", "echo in; cat")
        waiter.stderr.readline()
        time.sleep(0.05)  # makes it likely to be blocked on the old file; either way must pass
        path.unlink()
    assert waiter.line() == "in"
    with pytest.raises(LockHeld):
        lock(path).acquire()


def test_a_pid_file_exists_while_the_command_runs(run, tmp_path):
    done = run.lock("--pidfile", "job.pid", "x", "cat", "job.pid", cwd=tmp_path)
    assert done.out == f"{done.pid}\n"
    assert not os.listdir(tmp_path)


def test_a_pid_file_names_the_command_once_the_wrapper_is_killed(run, path):

    holder = run.wrapped("--pidfile", path, "x")
    until(lambda: len(psutil.Process(holder.pid).children()) == 2)
    holder.kill()
    until(lambda: path.read_text() == f"{holder.command_pid}\n")


@pytest.mark.parametrize("form", ["{}", "{}\n", "\ufeff {}\r\n"])
def test_a_live_older_script_keeps_its_turn_and_is_never_signalled(run, path, folder, form):
    old = run.start("cat")
    path.write_text(form.format(old.pid))
    refused = run.lock("--replace", "--pidfile", path, "x", "true")
    assert (refused.returncode, old.poll()) == (75, None)
    assert f"PID {old.pid} (cat)" in refused.err
    assert path.exists()
    assert not os.listdir(folder)
    waiter = run.wrapper("--wait", "--pidfile", path, "x", "true")
    old.finish()
    assert waiter.finish() == 0


@pytest.mark.parametrize("content", ["{}", "", "junk", "0", "-1", "9" * 30])
def test_a_reused_or_senseless_pid_does_not_block(run, path, content):
    path.write_text(content.format(run.start("cat").pid))
    os.utime(path, (time.time() - 60,) * 2)
    assert run.lock("--pidfile", path, "x", "true").returncode == 0


def test_a_pid_file_does_not_replace_something_else(run, path, tmp_path):
    (data := tmp_path / "data").write_text("x" * 5000)
    path.symlink_to(data)
    for pidfile in path, data, tmp_path:
        refused = run.lock("--pidfile", pidfile, "x", "true")
        assert (refused.returncode, refused.err.count("\n")) == (1, 1)
    assert path.read_text() == "x" * 5000
