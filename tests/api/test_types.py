"""mypy and pyright catch the typical mistakes, and accept correct code."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

SERVICE = Path(__file__).parent / "typed" / "service.py"

# No public annotation names these packages, and reading them would take most of the time.
MYPY_SETTINGS = """
[mypy]
strict = True
plugins = fusee.contrib.mypy_plugin
follow_imports = silent

[mypy-fusee.store.*,fusee.node.*,fusee.daemon.*,fusee.locks.*,fusee.system.*,msgspec.*]
follow_imports = skip
"""


def marked(*marks):
    lines = SERVICE.read_text().splitlines()
    return {number for number, line in enumerate(lines, 1) if line.endswith(marks)}


def check(tool, *arguments, folder):
    pytest.importorskip(tool)
    command = [sys.executable, "-m", tool, *arguments, str(SERVICE)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


def test_mypy_refuses_the_mistakes_and_nothing_else(tmp_path):
    (tmp_path / "mypy.ini").write_text(MYPY_SETTINGS)
    said = check("mypy", folder=tmp_path)
    refused = {int(line) for line in re.findall(r"service\.py:(\d+): error", said)}
    assert refused == marked("# refused", "# refused by mypy"), said


def test_pyright_refuses_the_mistakes_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("PYRIGHT_PYTHON_IGNORE_WARNINGS", "1")  # It would look for a newer release.
    said = check("pyright", "--outputjson", "--pythonpath", sys.executable, folder=tmp_path)
    found = json.loads(said)["generalDiagnostics"]
    refused = {one["range"]["start"]["line"] + 1 for one in found if one["severity"] == "error"}
    assert refused == marked("# refused"), said
