"""Runs the examples in docs/locks.md."""

import os
import re
import sys
from pathlib import Path

import pytest
from support.tools import need

MANUAL = (Path(__file__).parents[2] / "docs" / "locks.md").read_text()


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


@pytest.mark.skipif(os.name != "posix", reason="runs sh")
def test_the_shell_examples_run(run, tmp_path):
    (tmp_path / "import.php").write_text('<?php echo "imported\\n";')
    folders = os.path.dirname(sys.executable), os.path.dirname(need("php")), os.defpath
    env = os.environ | {"PATH": os.pathsep.join(folders)}
    shell = run.start("sh", "-ec", "".join(examples("sh")), cwd=tmp_path, env=env)
    assert (shell.finish(), shell.out, shell.err) == (0, "imported\n" * 3 + "[]\nimported\n", "")
    assert (tmp_path / "import.log").read_text() == "imported\n"


@pytest.mark.parametrize("code", examples("python"), ids=["lock", "single_instance", "cluster"])
def test_the_python_examples_run(run, tmp_path, code):
    (script := tmp_path / "example.py").write_text(code)
    child = run.start(sys.executable, script)
    assert (child.finish(), child.err) == (0, "")
