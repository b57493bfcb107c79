import multiprocessing
import os
import signal
import sys

import pytest

posix = pytest.mark.skipif(os.name != "posix", reason="needs symlinks or signals")

SCRIPT = """
import sys
from fusee.locks.local.single_instance import single_instance
single_instance(replace="replace" in sys.argv)
single_instance()
print("in", flush=True)
sys.stdin.read()
"""


def write(path, text=SCRIPT):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def start(run):
    def start(*argv, cwd=None):
        env = os.environ | ({"PWD": str(cwd)} if cwd else {})
        return run.start(sys.executable, *argv, cwd=cwd, env=env)

    return start


@posix
def test_it_holds_however_the_script_is_started(start, tmp_path):
    script = write(tmp_path / "app" / "job.py")
    (tmp_path / "alias").symlink_to("app/job.py")
    first = start(script)
    assert first.line() == "in"
    for cwd, *argv in [
        (script.parent, "job.py"),
        (script.parent, "../app/./job.py"),
        (script.parent, "-m", "job"),
        (tmp_path, "alias"),
    ]:
        second = start(*argv, cwd=cwd)
        assert (second.finish(), second.out, second.err.count("\n")) == (75, "", 1)
        assert f"PID {first.pid} " in second.err
    first.finish()
    again = start(script)
    assert (again.finish(), again.err) == (0, "")


@posix
@pytest.mark.parametrize("first_way", range(3))
def test_it_holds_across_a_new_release_behind_the_same_path(start, tmp_path, first_way):
    for release in "12":
        write(tmp_path / release / "job.py")
    (current := tmp_path / "current").symlink_to("1")
    (tmp_path / "alias").symlink_to("current/job.py")
    ways = [(current / "job.py", None), ("job.py", current), (tmp_path / "alias", None)]
    path, cwd = ways[first_way]
    assert start(path, cwd=cwd).line() == "in"
    current.unlink()
    current.symlink_to("2")
    assert [start(path, cwd=cwd).finish() for path, cwd in ways] == [75] * 3


@pytest.mark.parametrize("way", [["job.py"], ["-m", "job"]])
def test_a_profiled_run_counts_as_the_script_and_not_as_the_profiler(start, tmp_path, way):
    script, other = write(tmp_path / "job.py"), write(tmp_path / "other.py")
    assert start("-m", "cProfile", *way, cwd=tmp_path).line() == "in"
    assert start(script).finish() == 75
    assert start("-m", "cProfile", other).line() == "in"


def test_it_holds_when_the_file_is_replaced(start, tmp_path):
    assert start(write(tmp_path / "job.py")).line() == "in"
    write(tmp_path / "new.py").replace(tmp_path / "job.py")
    assert start(tmp_path / "job.py").finish() == 75


def test_two_scripts_of_one_base_name_both_run(start, tmp_path):
    for project in "ab":
        write(tmp_path / project / "job.py")
        assert start("job.py", cwd=tmp_path / project).line() == "in"


@posix
@pytest.mark.parametrize("death", ["SIGINT", "SIGKILL"])
def test_an_abrupt_death_is_reported_once(start, tmp_path, death):
    (alias := tmp_path / "alias").symlink_to(write(tmp_path / "job.py"))
    first = start(alias)
    first.line()
    first.send_signal(getattr(signal, death))
    first.stdin.close()  # Python notices a signal that comes just before a read only after it.
    first.wait()
    second = start(alias)
    assert second.finish() == 0
    assert second.err.count(f"died abruptly: PID {first.pid} ") == 1


@posix
def test_replace_ends_the_earlier_run(start, tmp_path):
    first = start(script := write(tmp_path / "job.py"))
    first.line()
    assert start(script, "replace").line() == "in"
    assert first.poll() == -signal.SIGTERM


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_the_scripts_own_children_run_and_the_lock_outlasts_them(start, tmp_path, method):
    script = f"""
import multiprocessing, sys
from fusee.locks.local.single_instance import single_instance
single_instance(replace="replace" in sys.argv)
def double(number):
    single_instance()
    return number * 2
if __name__ == "__main__":
    with multiprocessing.get_context({method!r}).Pool(2) as pool:
        print(pool.map(double, [1, 2]), flush=True)
    sys.stdin.read()
"""
    first = start(write(tmp_path / "job.py", script), "replace")
    assert first.line() == "[2, 4]"
    assert start(tmp_path / "job.py").finish() == 75
    assert (first.finish(), first.err) == (0, "")


def test_the_lock_lasts_through_earlier_exit_handlers(start, tmp_path):
    script = """
import atexit, sys
atexit.register(lambda: print("leaving", flush=True) or sys.stdin.read())
from fusee.locks.local.single_instance import single_instance
single_instance()
"""
    assert start(write(tmp_path / "job.py", script)).line() == "leaving"
    assert start(tmp_path / "job.py").finish() == 75


def test_a_program_with_no_file_is_told_to_name_its_lock(run):
    child = run.python("single_instance()")
    assert child.finish() == 1
    assert "fusee.lock(" in child.err
