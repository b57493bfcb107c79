"""Every limit in the manual holds as it is written, under a cap on memory and CPU time."""

import os
import subprocess
import sys
from collections import defaultdict

import pytest
from support import manual

from at_limits import cases, table

OF_STORED_VALUES = ("jobs", "names", "kept", "durable", "commands")


def groups():
    """The cheap cases of one module share a test, which spares the start of a Python for each."""
    cheap = defaultdict(list)
    for name, case in cases.ALL.items():
        if case.is_long:
            yield pytest.param([name], id=name, marks=pytest.mark.timeout(600))
        else:
            cheap[case.module].append(name)
    for module, names in cheap.items():
        yield pytest.param(names, id=module)


def test_each_row_of_the_manual_has_a_case():
    assert set(table.rows()) == {case.row for case in cases.ALL.values()}


def run(names, folder, **variables):
    if sys.platform != "linux":
        pytest.skip("caps memory with an rlimit")
    path = os.pathsep.join([str(manual.ROOT / "tests"), *filter(None, [os.getenv("PYTHONPATH")])])
    env = os.environ | {"PYTHONPATH": path, **variables}
    assert subprocess.call([sys.executable, "-m", "at_limits", *names], cwd=folder, env=env) == 0


@pytest.mark.long
@pytest.mark.parametrize("names", list(groups()))
def test_a_limit_holds(names, tmp_path):
    run(names, tmp_path)


@pytest.mark.long
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "name", [name for name, case in cases.ALL.items() if case.module in OF_STORED_VALUES]
)
def test_a_server_stores_all_that_a_limit_allows(name, server_database, tmp_path):
    run([name], tmp_path, FUSEE_DB=server_database)
