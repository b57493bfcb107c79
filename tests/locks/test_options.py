import os
import subprocess
import sys

import pytest

from fusee.cli.lock_options import Options
from fusee.errors import UsageError


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("x -- a -n", {"name": "x", "argv": ["a", "-n"], "wait": 0, "held_code": 75}),
        ("x git log -- file", {"argv": ["git", "log", "--", "file"]}),
        ("-xn /f -c a", {"name": "/f", "text": "a", "shared": False}),
        ("-sw.5 -E 1 x a", {"shared": True, "wait": 0.5, "held_code": 1}),
        ("-s -x x a", {"shared": False}),
        ("-n -w 5 x a", {"wait": 0}),
        ("x --wait --timeout 2m -- a", {"wait": float("inf"), "timeout": 120}),
        ("--nonblock --conflict-exit-code=0 x a", {"held_code": 0}),
        ("-- -x -- a", {"name": "-x", "argv": ["a"]}),
        ("x -- a --help", {"help": False}),
        ("--help", {"help": True}),
    ],
)
def test_options_are_read_as_flock_reads_them(line, expected):
    options = Options(line.split())
    assert {name: getattr(options, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "no name"),
        ("-- php job.php", "no name"),
        ("x --", "no command"),
        ("x -c a b", "quotes"),
        ("--replase x a", "Did you mean '--replace'"),
        ("-w soon x a", "not a duration"),
        ("-w -1 x a", "negative"),
        ("--wait 5 x -- a", "Write -w 5"),
        ("-E 256 x a", "0 to 255"),
        ("--timeout 0 x a", "no time"),
        ("-s --pidfile p x a", "one process"),
    ],
)
def test_a_mistake_is_refused_with_the_way_out(line, message):
    with pytest.raises(UsageError, match=message):
        Options(line.split())


def test_wrong_usage_exits_2_with_one_line(run):
    done = run.lock("x")
    assert (done.returncode, done.err.count("\n")) == (2, 1)


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot remove the current folder")
def test_a_current_folder_that_is_gone_gives_one_line(tmp_path):
    (gone := tmp_path / "gone").mkdir()
    command = [sys.executable, "-P", "-m", "fusee", "lock", "--pidfile", "p", "x", "true"]
    done = subprocess.run(command, cwd=gone, preexec_fn=gone.rmdir, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
