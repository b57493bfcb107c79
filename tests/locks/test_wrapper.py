import json
import os
import re
import signal
import sys
from datetime import datetime

import psutil
import pytest
from support.waiting import until

from fusee.locks.common.holder import LockHeld
from fusee.locks.local.listing import held_locks
from fusee.locks.local.machine_lock import lock
from fusee.system.processes.identity import find

pytestmark = pytest.mark.skipif(os.name != "posix", reason="runs sh and sends signals")


def test_streams_and_exit_code_pass_through_and_nothing_is_added(run, folder):
    wrapper = run.wrapper("x", "--", "sh", "-c", "cat; echo oops >&2; exit 3")
    assert (wrapper.finish("hello"), wrapper.out, wrapper.err) == (3, "hello", "oops\n")
    assert not os.listdir(folder)


def test_verbose_reports_acquired_and_released(run):
    done = run.lock("-v", "x", "--", "true")
    assert done.err == "fusee: lock 'x' acquired\nfusee: lock 'x' released\n"


def test_a_held_lock_gives_one_line_and_exit_75(run):
    holder = run.wrapped("x")
    refused = run.lock("x", "--", "echo", "ran")
    assert (refused.returncode, refused.out) == (75, "")
    line = rf"fusee: lock 'x' is already in progress: held by PID {holder.pid} \(.*getpid.*\), "
    assert re.fullmatch(line + r"started \S+s ago\n", refused.err)
    quiet = run.lock("-qE0", "-w0.05", "x", "--", "echo", "ran")
    assert (quiet.returncode, quiet.out, quiet.err) == (0, "", "")


@pytest.mark.parametrize("option", ["--wait", "-w1m"])
def test_a_waiting_wrapper_runs_after_the_holder(run, option):
    with lock("x"):
        waiter = run.wrapper("-v", option, "x", "--", "echo", "ran")
        assert waiter.stderr.readline().endswith("waiting\n")
    assert (waiter.finish(), waiter.out) == (0, "ran\n")


def test_ctrl_c_ends_a_wait_without_a_traceback(run):
    with lock("x"):
        waiter = run.wrapper("-v", "--wait", "x", "--", "true")
        waiter.stderr.readline()
        waiter.send_signal(signal.SIGINT)
        assert (waiter.finish(), waiter.err) == (130, "")


@pytest.mark.parametrize("name", ["TERM", "HUP", "INT", "USR1"])
def test_signals_reach_the_command(run, name):
    script = f"trap 'exit 9' {name}; echo ready; while :; do sleep 0.02; done"
    wrapper = run.wrapper("x", "--", "sh", "-c", script)
    wrapper.line()
    wrapper.send_signal(getattr(signal, f"SIG{name}"))
    assert wrapper.wait() == 9


def test_a_typed_ctrl_c_reaches_the_command_once_and_is_an_abrupt_death(run):
    command = """
import os, signal
signal.signal(signal.SIGINT, signal.SIG_DFL)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("ready", flush=True)
signal.sigwait([signal.SIGINT])
if signal.sigtimedwait([signal.SIGINT], 0.2) is None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    signal.raise_signal(signal.SIGINT)
"""
    terminal = run.python(
        """
        pid, keys = os.forkpty()
        if not pid:
            python = sys.executable
            os.execl(python, python, "-m", "fusee", "lock", "x", python, "-c", sys.argv[1])
        os.read(keys, 100)
        os.write(keys, b"\\x03")
        print(pid, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        """,
        command,
    )
    pid, code = map(int, terminal.line().split())
    assert code == -signal.SIGINT
    assert f"died abruptly: PID {pid} " in run.lock("x", "--", "true").err


@pytest.mark.parametrize("kind", ["name", "path"])
@pytest.mark.parametrize("death", ["SIGINT", "SIGKILL"])
def test_the_next_run_reports_an_abrupt_death_and_proceeds(run, tmp_path, kind, death):
    name = "x" if kind == "name" else tmp_path / "x.lock"
    holder = run.wrapped(name)
    os.killpg(holder.pid, getattr(signal, death))
    holder.wait()
    after = run.lock("-w5", name, "--", "echo", "ran")
    assert (after.returncode, after.out) == (0, "ran\n")
    assert f"died abruptly: PID {holder.pid} " in after.err
    assert run.lock(name, "--", "true").err == ""


@pytest.mark.parametrize("options", [[], ["--close"]])
def test_killing_the_wrapper_alone_keeps_the_lock_until_the_command_ends(run, options):
    holder = run.wrapped(*options, "x")
    until(lambda: len(children(holder.pid)) == 2)
    holder.kill()
    holder.wait()
    with pytest.raises(LockHeld) as refusal:
        lock("x", wait=0.1).acquire()
    assert options or refusal.value.holder.pid == holder.command_pid
    holder.finish()
    with lock("x", wait=20) as held:
        assert held.previous.pid == holder.pid


def children(pid):

    return psutil.Process(pid).children()


def test_the_command_keeps_the_lock_when_all_of_fusee_is_killed(run):
    holder = run.wrapped("x")
    until(lambda: len(children(holder.pid)) == 2)
    for child in children(holder.pid):
        if child.pid != holder.command_pid:
            child.kill()
    holder.kill()
    holder.wait()
    assert [held.pid for held in held_locks()] == [holder.command_pid]
    assert run.lock("x", "--", "true").returncode == 75


@pytest.mark.parametrize("wrapper_is_killed", [False, True])
def test_a_daemon_left_behind_lives_and_does_not_keep_the_lock(run, strays, wrapper_is_killed):
    holder = run.wrapper("x", "-c", "sleep 60 >/dev/null 2>&1 & echo $!; read line")
    daemon = strays(holder.line())
    if wrapper_is_killed:
        until(lambda: len(children(holder.pid)) == 2)
        holder.kill()
    holder.finish()
    with lock("x", wait=20):
        assert find(daemon)


def test_the_step_of_a_killed_shell_is_ended_before_the_lock_is_freed(run, strays):
    holder = run.wrapper("x", "--", "sh", "-c", "sh -c 'echo $$; exec sleep 60'; echo never")
    step = strays(holder.line())
    holder.terminate()
    with lock("x", wait=20):
        assert not find(step)
    assert holder.finish() == 128 + signal.SIGTERM


STUBBORN = """
import os, signal, time
def note(*_):
    os.write(1, b"term\\n")
signal.signal(signal.SIGTERM, note)
if not os.fork():
    os.setsid()
    if os.fork():
        os._exit(0)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.closerange(3, 100)
    print(os.getpid(), flush=True)
time.sleep(60)
"""


def test_a_timeout_ends_the_whole_tree_with_term_then_kill(run, strays):
    wrapper = run.wrapper("--timeout=1", "--grace=0.1", "x", sys.executable, "-c", STUBBORN)
    orphan = strays(wrapper.line())
    assert wrapper.wait() == 124
    assert not find(orphan)
    assert wrapper.line() == "term"
    assert "timed out after 1s" in wrapper.stderr.read()


def test_a_timeout_holds_after_the_wrapper_is_killed(run):
    holder = run.wrapped("--timeout", "1s", "x")
    until(lambda: len(children(holder.pid)) == 2)
    holder.kill()
    with lock("x", wait=20):
        assert not find(holder.command_pid)


def test_replace_starts_only_once_the_whole_tree_is_dead(run, strays):
    old = run.wrapper("x", sys.executable, "-c", STUBBORN)
    orphan = strays(old.line())
    check = (
        f"from fusee.system.processes.identity import find; print(find({orphan}), find({old.pid}))"
    )
    new = run.lock("--replace", "--grace=0.2", "x", sys.executable, "-c", check)
    assert (new.returncode, new.out) == (0, "None None\n")
    assert f"replaced the previous holder: PID {old.pid} " in new.err
    assert "abruptly" not in new.err
    assert old.stdout.read() == "term\n"


def test_replace_in_python_ends_the_holder_and_its_children(run, strays):
    old = run.python("""
        import subprocess
        with lock("x"):
            print(subprocess.Popen(["sleep", "60"], start_new_session=True).pid)
            sys.stdin.read()
    """)
    child = strays(old.line())
    with lock("x", replace=True):
        assert (old.poll(), find(child)) == (-signal.SIGTERM, None)


def test_replace_never_ends_its_own_process(run):
    child = run.python("with lock('x'), lock('x', replace=True): pass")
    assert child.finish() == 1
    assert "cannot be replaced" in child.err


def test_the_command_is_dead_by_the_deadline_of_another_kind_of_lock(run):
    child = run.python("""
        from fusee.locks.local.wrapper import Wrapper
        class Lease:
            def acquire(self, until): self.end = time.monotonic() + 1.5
            def release(self, abrupt): print("in time:", time.monotonic() < self.end + 1)
            def descriptors(self): return []
            def variables(self): return {}
            lost = False
            def deadline(self): return self.end
        sys.exit(Wrapper([Lease()], ["sh", "-c", "trap '' TERM; sleep 60"]).run(0))
    """)
    assert (child.finish(), child.out) == (1, "in time: True\n")
    assert "could not be kept" in child.err


def test_a_command_that_cannot_start_exits_as_in_a_shell(run, tmp_path, folder):
    script = tmp_path / "job"
    assert run.lock("x", "--", script).returncode == 127
    script.write_text('echo no shebang "$1"')
    assert run.lock("x", "--", script).returncode == 126
    script.chmod(0o755)
    assert run.lock("x", "--", script, "a b").out == "no shebang a b\n"
    assert not os.listdir(folder)


def test_the_command_sees_none_of_pythons_own_settings(run, folder):
    script = 'echo "locale=$LC_CTYPE"; yes | head -1'
    done = run.lock("x", "-c", script, env={"FUSEE_LOCK_DIR": str(folder)})
    assert (done.out, done.err) == ("locale=\ny\n", "")


def test_closed_standard_streams_do_not_become_the_lock_file(run):
    inner = f"{sys.executable} -m fusee lock x -- sh -c 'cat; echo -; kill -9 $$' <&- >&- 2>&-"
    run.start("sh", "-c", inner).finish()
    with lock("x") as held:
        assert "kill -9" in held.previous.command


def test_the_wrapper_imports_nothing_heavy(run):
    argv = "-X", "importtime", "-m", "fusee", "-A", "shop.py", "--db=x.db", "lock", "x", "true"
    child = run.start(sys.executable, *argv)
    assert child.finish() == 0
    imported = {line.rpartition("|")[2].strip() for line in child.err.splitlines()}
    assert "fusee.locks.local.wrapper" in imported
    heavy = {"click", "msgspec", "rich", "logging", "subprocess", "asyncio", "sqlite3", "inspect"}
    assert not imported & heavy


def test_locks_lists_live_holders_and_lets_no_escape_through(run, tmp_path):
    assert json.loads(run.fusee("locks", "--json").out) == []
    named, path, dead = run.wrapped("a\x1b[2J\n"), run.wrapped(tmp_path / "p"), run.holder("dead")
    dead.kill()
    dead.wait()
    rows = json.loads(run.fusee("locks", "--json").out)
    assert [(row["name"], row["pid"]) for row in rows] == [
        (str(tmp_path / "p"), path.pid),
        ("a\x1b[2J\n", named.pid),
    ]
    assert datetime.fromisoformat(rows[0]["since"]).tzinfo
    table = run.fusee("locks").out
    assert r"a\x1b[2J\n" in table
    assert "\x1b" not in table
