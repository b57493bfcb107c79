"""Every limit in the manual holds as it is written, under a cap on memory and CPU time."""

import os
import subprocess
import sys
from collections import defaultdict

import pytest
from support import manual

from at_limits import cases, table


def groups():
    """The cheap cases of one module share a test, which spares the start of a Python for each."""
    cheap = defaultdict(list)
    for name, case in cases.ALL.items():
        if case.is_long:
            yield pytest.param([name], id=name, marks=[pytest.mark.long, pytest.mark.timeout(600)])
        else:
            cheap[case.run.__module__.rpartition(".")[2]].append(name)
    for module, names in cheap.items():
        yield pytest.param(names, id=module)


def test_each_row_of_the_manual_has_a_case():
    assert set(table.rows()) == {case.row for case in cases.ALL.values()}


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with an rlimit")
@pytest.mark.parametrize("names", list(groups()))
def test_a_limit_holds(names, tmp_path):
    path = os.pathsep.join([str(manual.ROOT / "tests"), *filter(None, [os.getenv("PYTHONPATH")])])
    command = [sys.executable, "-m", "at_limits", *names]
    assert subprocess.call(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}) == 0
