"""What both sides of `fusee.system` must do alike, where no node's behaviour would show it."""

import contextlib
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.waiting import until

from fusee.system.files import access
from fusee.system.ipc import doorbell
from fusee.system.ipc.channel import Channel, channel_pair, close_handles, open_handle
from fusee.system.ipc.pipes import PipeWriter, pipe, wait_for
from fusee.system.processes import identity, tree


@pytest.fixture
def echo():
    """A process that answers each line."""
    code = "import sys\nfor line in sys.stdin: print(end=line, flush=True)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-S", "-c", code], **pipes) as process:
        yield process
        process.kill()


def test_a_frozen_process_does_nothing_until_it_is_thawed(echo):
    echo.stdin.write(b"awake\n")
    assert echo.stdout.readline().strip() == b"awake"
    frozen = tree.freeze([tree.Tree(echo.pid, identity.start_time(echo.pid))])
    with ThreadPoolExecutor(1) as thread:
        try:
            echo.stdin.write(b"again\n")
            answer = thread.submit(echo.stdout.readline)
            with pytest.raises(TimeoutError):
                answer.result(0.5)
        finally:
            tree.thaw(frozen)
        assert answer.result(20).strip() == b"again"


def test_a_pid_with_another_start_time_is_another_process(echo):
    started = identity.start_time(echo.pid)
    tree.kill_one(echo.pid, started - 1)
    assert tree.kill([tree.Tree(echo.pid, started - 1)]) and identity.is_alive(echo.pid, started)
    assert tree.kill([tree.Tree(echo.pid, started)], 20)
    assert identity.find(echo.pid) is None  # though nobody has waited for it yet


def test_handles_keep_their_messages_through_a_full_channel():
    ours, theirs = channel_pair()
    sender, receiver = Channel(ours, None), Channel(open_handle(theirs), bytes)
    readers = []
    for _ in range(20):
        reader, writer = pipe()
        readers.append(reader)
        sender.send(bytes(300_000), [writer])
    for number, reader in enumerate(readers):
        while not (handles := receiver.take_handles(1)):
            sender.flush()
            assert wait_for(receiver.fileno(), 20)
            receiver.receive()
        with contextlib.closing(PipeWriter(handles[0], lambda: None)) as end:
            end.write(b"%d" % number)
        assert reader.read() == b"%d" % number  # its writer is gone, and nothing is lost
        reader.close()
    sender.close(), receiver.close()


def test_a_pipe_wakes_its_reader_at_its_end():
    reader, writer = pipe()
    assert not wait_for(reader.fileno(), 0)
    close_handles([writer])
    assert wait_for(reader.fileno(), 20) and reader.read() == b"" and reader.ended
    reader.close()


def test_a_doorbell_rings_for_every_node_and_leaves_no_file(tmp_path):
    bells = [doorbell.Doorbell(str(tmp_path), os.urandom(8).hex()) for _ in range(2)]
    assert not any(wait_for(bell.fileno(), 0) for bell in bells)
    doorbell.ring(str(tmp_path))
    for bell in bells:
        assert wait_for(bell.fileno(), 20)
        bell.clear()
        assert not wait_for(bell.fileno(), 0)
        bell.close()
    assert not list(tmp_path.iterdir())


def let_everyone_write(path):
    if os.name != "nt":
        return os.chmod(path, 0o777)
    import ctypes

    api, rights = ctypes.windll.advapi32, ctypes.c_void_p()
    parse = api.ConvertStringSecurityDescriptorToSecurityDescriptorW
    assert parse("D:(A;;FA;;;WD)", 1, ctypes.byref(rights), None)
    assert api.SetFileSecurityW(path, 4, rights)


@pytest.mark.parametrize("opened", ["store.db", ""], ids=["file", "folder"])
def test_a_database_that_others_can_write_is_not_trusted(tmp_path, opened):
    access.create_private(path := str(tmp_path / "store.db"))
    assert access.is_ours(path) and not access.others_can_write(path)
    let_everyone_write(str(tmp_path / opened))
    assert access.others_can_write(path)


def test_a_node_leaves_no_file_of_its_own_or_of_a_dead_one(local):
    local.load("""
        @app.task
        def nothing(): ...
    """)
    node = local.start()
    keeper = node.keeper
    node.kill()
    until(lambda: identity.find(keeper.pid) is None)
    assert local.start().stop() == 0
    assert os.listdir(local.database + "-run") == ["write.lock"]


def test_a_file_is_replaced_once_its_reader_has_let_go(tmp_path):
    (old := tmp_path / "state").write_text("old")
    (new := tmp_path / "draft").write_text("new")
    threading.Timer(0.05, old.open().close).start()
    access.replace(str(new), str(old))
    assert old.read_text() == "new"


def test_a_log_is_rotated_while_someone_follows_it(tmp_path):
    (log := tmp_path / "log").write_text("old")
    with log.open():
        access.rotate(str(log), str(tmp_path / "log.1"))
    with log.open("a") as file:
        file.write("new")
    assert (log.read_text(), (tmp_path / "log.1").read_text()) == ("new", "old")


@pytest.mark.skipif(sys.platform != "linux", reason="compares with /proc")
def test_the_process_table_of_macos_agrees_with_linux_s(echo):
    from fusee.system.posix import bsd as portable

    found = portable.find(echo.pid)
    assert found[:3] == identity.find(echo.pid)[:3] and found == portable.find(echo.pid)
    assert found.started >= portable.find(os.getpid()).started > 0
    assert portable.variable(echo.pid, "FUSEE_LOCK_DIR") == os.environ["FUSEE_LOCK_DIR"]
    echo.kill()
    until(lambda: portable.find(echo.pid) is None)


def test_the_restarter_runs_a_command_again_after_a_crash_and_not_after_a_clean_exit(tmp_path):
    crash_once = "import sys; runs = open('runs', 'a'); sys.exit(runs.write('x') == runs.tell())"
    restarter = [sys.executable, "-m", "fusee.system.services.restart"]
    subprocess.run([*restarter, sys.executable, "-c", crash_once], cwd=tmp_path, check=True)
    assert (tmp_path / "runs").read_text() == "xx"


def test_a_tree_s_root_comes_before_its_children_though_all_have_its_marker():
    """A shell that outlived its child's SIGTERM, even for an instant, would run its next line."""
    child = [sys.executable, "-S", "-c", "print(flush=True); input()"]
    command = [sys.executable, "-S", "-c", f"import subprocess; subprocess.run({child!r})"]
    marker = os.urandom(8).hex()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | {tree.MARKER: marker}, **pipes) as root:
        root.stdout.readline()
        [found] = tree.members([tree.Tree(root.pid, identity.start_time(root.pid), marker)])
        root.communicate(b"\n")
    assert len(found) > 1 and found[0].pid == root.pid
