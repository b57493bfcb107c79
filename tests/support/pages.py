"""Reads the Python examples of a page in docs/."""

import re
from collections import defaultdict
from pathlib import Path


def examples(page):
    """The code by the file that its block's title names. Blocks with no title are under ""."""
    text = (Path(__file__).parents[2] / "docs" / f"{page}.md").read_text(encoding="utf-8")
    found = defaultdict(str)
    for title, code in re.findall(r'```python(?: title="(.*?)")?\n(.*?)```', text, re.DOTALL):
        found[title] += code
    return dict(found)


def write_files(page, folder):
    for name, code in examples(page).items():
        if name:
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(code, encoding="utf-8")
