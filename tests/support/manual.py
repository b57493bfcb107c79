"""The examples in the README and the docs."""

import os
import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def page(name):
    return (ROOT / name if name == "README.md" else ROOT / "docs" / name).read_text("utf-8")


def examples(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.DOTALL | re.MULTILINE)


def path_with_fusee(*folders):
    """A PATH on which `fusee` is the one under test."""
    return os.pathsep.join([*map(str, folders), os.path.dirname(sys.executable), os.defpath])
