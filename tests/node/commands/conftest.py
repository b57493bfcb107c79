import sys
from pathlib import Path

import pytest

_PROGRAM = [sys.executable, "-S", str(Path(__file__).with_name("program.py"))]


@pytest.fixture
def declare():
    """Loads an app with `work`, a resident program.py, and `once`, an ordinary one."""

    def load(project, more=""):
        return project.load(
            f"PROGRAM = {_PROGRAM!r}\n"
            'work = app.command("work", PROGRAM, resident=True, retry=0, grace=1)\n'
            'once = app.command("once", [*PROGRAM, "--once"], retry=0, grace=1)\n' + more
        )

    return load
