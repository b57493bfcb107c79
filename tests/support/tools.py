"""Find the installed programs that tests rely on."""

import os
import shutil
from pathlib import Path


class MissingProgram(Exception):
    pass


def program(*names):
    """The path of the first of these programs that is installed."""
    # Debian keeps servers off a plain user's PATH.
    postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [*os.get_exec_path(), "/usr/local/sbin", "/usr/sbin", *map(str, postgres)]
    for name in names:
        if path := shutil.which(name, path=os.pathsep.join(folders)):
            return path
    raise MissingProgram(f"{names[0]} is not installed")


def unavailable(reason):
    """Skip the test, except in CI, where a skip would hide a broken installation."""
    import pytest  # the benchmark uses this module without pytest

    if os.environ.get("CI") == "true":
        pytest.fail(f"{reason}, and CI must run every test", pytrace=False)
    pytest.skip(reason)


def need(*names):
    """The path of a program that the current test cannot do without."""
    try:
        return program(*names)
    except MissingProgram as missing:
        unavailable(str(missing))
