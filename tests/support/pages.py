"""Reads the Python examples of a page in docs/."""

import re
from collections import defaultdict

from support import manual


def examples(page):
    """The code by the file that its block's title names. Blocks with no title are under ""."""
    text = manual.page(f"{page}.md")
    found = defaultdict(str)
    for title, code in re.findall(r'```python(?: title="(.*?)")?\n(.*?)```', text, re.DOTALL):
        found[title] += code
    return dict(found)


def write_files(page, folder):
    for name, code in examples(page).items():
        if name:
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(code, encoding="utf-8")
