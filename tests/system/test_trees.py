"""A tree's members are found although they are starting programs, forking or exiting meanwhile."""

import os
import subprocess
import sys

import pytest
from support.waiting import until

from fusee.system.processes import identity, tree

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these are races in /proc")
_PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}


def test_a_process_shows_its_marker_while_it_starts_another_program():
    script = '[ "$1" = 0 ] && exit; exec sh -c "$0" "$0" $(($1 - 1))'
    env = os.environ | {tree.MARKER: "mine"}
    with subprocess.Popen(["sh", "-c", script, script, "100000"], env=env) as process:
        seen = {identity.variable(process.pid, tree.MARKER) for _ in range(5000)}
        process.kill()
    assert seen == {"mine"}


@pytest.mark.parametrize("env", [{}, {"LARGE": "x" * 100_000, tree.MARKER: "mine"}], ids=len)
def test_an_environment_may_be_empty_or_large(env, monkeypatch):
    with subprocess.Popen(["/bin/sh", "-c", "echo; read line"], env=env, **_PIPES) as process:
        process.stdout.readline()
        with monkeypatch.context() as patch:
            patch.setattr("time.sleep", lambda seconds: pytest.fail("it waited for an exec"))
            assert identity.variable(process.pid, tree.MARKER) == env.get(tree.MARKER)


def test_a_daemon_is_found_although_its_parent_exits_during_the_search(monkeypatch):
    marker, read_table = os.urandom(8).hex(), tree._platform.table
    script = "exec 3<&0; read line; setsid cat <&3 & echo $!"
    with subprocess.Popen(
        ["sh", "-c", script], env=os.environ | {tree.MARKER: marker}, **_PIPES
    ) as parent:

        def table_that_is_soon_out_of_date():
            table = read_table()
            os.write(parent.stdin.fileno(), b"\n")
            until(lambda: identity.find(parent.pid) is None)
            return table

        monkeypatch.setattr(tree._platform, "table", table_that_is_soon_out_of_date)
        [found] = tree.members([tree.Tree(marker=marker)])
        assert [process.pid for process in found] == [int(parent.stdout.readline())]
