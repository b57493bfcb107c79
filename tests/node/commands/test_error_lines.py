"""A failed command's error is the line that a person would pick, from real interpreters."""

import sys

import pytest
from support.tools import need

import fusee

_THROW = 'throw new LogicException("stock file is empty");'
_WRAP = (
    f'try {{ {_THROW} }} catch (Exception $e) {{ throw new RuntimeException("no import", 0, $e); }}'
)
_PYTHON = "import atexit; atexit.register(print, 'bye'); raise OSError('disk\\nis full')"

CASES = [
    ("php", f"<?php echo 'start'; {_THROW}", "Uncaught LogicException: stock file is empty in "),
    ("php", f"<?php {_WRAP}", "RuntimeException: no import in "),
    ("php", "<?php ini_set('memory_limit', '2M'); str_repeat('x', 1 << 24);", "Allowed memory"),
    ("php", "<?php echo 1 2;", "syntax error, unexpected"),
    ("php", '<?php echo $nothing; echo "no such order\\n"; exit(1);', "no such order"),
    ("python", _PYTHON, "OSError: disk"),
    ("python", "raise ExceptionGroup('two failed', [KeyError(1)])", "ExceptionGroup: two failed"),
    ("python", "def f(:", "SyntaxError: "),
    ("node", "throw Object.assign(new TypeError('no price'), {code: 7})", "TypeError: no price"),
    ("node", "require('fs').readFileSync('missing')", "Error: ENOENT: no such file"),
    ("node", "Promise.reject(new Error('too late'))", "Error: too late"),
    ("node", "console.error(new Error('caught')); process.exit(1)", "Error: caught"),
    ("sh", "set -e; trap 'echo cleaning up' EXIT; cat missing", "cat: missing: No such file"),
    (
        "sh",
        "echo 'error: once'; seq 20; printf '\\033[31mgave up\\033[0m\\r\\n\\n'; exit 1",
        "gave up",
    ),
]


@pytest.mark.skipif(sys.platform == "win32", reason="runs sh")
@pytest.mark.parametrize(("language", "source", "expected"), CASES, ids=[case[2] for case in CASES])
def test_the_error_is_the_telling_line(tmp_path, language, source, expected):
    (tmp_path / "script").write_text(source)
    program = sys.executable if language == "python" else need(language)
    app = fusee.App(tmp_path / "store.db", durability="process")
    task = app.command("fail", [program, "script"], retry=0, cwd=tmp_path, env={"LC_ALL": "C"})
    job = task.enqueue()
    app.drain()
    assert job.error.partition(": ")[2].startswith(expected), job.history[0].output
    app.close()
