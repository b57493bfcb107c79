"""Runs the examples in docs/locks.md."""

import os
import sys

import pytest
from support.manual import examples, path_with_fusee
from support.tools import need


@pytest.mark.skipif(os.name != "posix", reason="runs sh")
def test_the_shell_examples_run(run, tmp_path):
    (tmp_path / "import.php").write_text('<?php echo "imported\\n";')
    env = os.environ | {"PATH": path_with_fusee(os.path.dirname(need("php")))}
    shell = run.start("sh", "-ec", "".join(examples("locks.md", "sh")), cwd=tmp_path, env=env)
    assert (shell.finish(), shell.out, shell.err) == (0, "imported\n" * 3 + "[]\nimported\n", "")
    assert (tmp_path / "import.log").read_text() == "imported\n"


@pytest.mark.parametrize(
    "code", examples("locks.md", "python"), ids=["lock", "single_instance", "cluster"]
)
def test_the_python_examples_run(run, tmp_path, code):
    (script := tmp_path / "example.py").write_text(code)
    child = run.start(sys.executable, script)
    assert (child.finish(), child.err) == (0, "")
