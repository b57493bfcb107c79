"""Sphinx's settings for `make site`.

The pages are plain Markdown, with nothing in them that only Sphinx can read. What the site needs
besides is added here as each page is read. The navigation is made from the lists of index.md.
"""

import re
from pathlib import Path

from pygments.lexers.special import TextLexer

project = html_title = "Fusee"
extensions = ["myst_parser"]

# The source folder is the repository, so that links to the changelog and the examples work.
root_doc = "docs/index"
include_patterns = ["docs/*.md", "CHANGELOG.md", "CONTRIBUTING.md", "examples/service/README.md"]
exclude_patterns = [".*", "site", "src", "tests"]

myst_heading_anchors = 4
smartquotes = False  # It would turn the `--` of a flag into a dash.
suppress_warnings = ["misc.highlighting_failure"]  # Examples leave parts out, as `…`.

html_theme = "furo"
html_copy_source = html_use_index = html_show_copyright = False

_FIRST_LINK = re.compile(r"^- \[(.*?)\]\((.*?)\.md\)", re.MULTILINE)
_LINK_OUT_OF_DOCS = re.compile(r"\[([^\]]*)\]\((\.\./[^)#]*)\)")
_TITLED_CODE = re.compile(r'^```(\w+) title="(.*)"$', re.MULTILINE)


def navigation(index: str) -> str:
    """One part of the sidebar for each section of the index."""
    parts = []
    for section in index.split("\n## ")[1:]:
        caption = section.partition("\n")[0]
        entries = "".join(f"{title} <{page}>\n" for title, page in _FIRST_LINK.findall(section))
        parts.append(f'\n```{{toctree}}\n:hidden:\n:caption: "{caption}"\n\n{entries}```\n')
    return "".join(parts)


def adapt_page(app, name: str, source: list[str]) -> None:
    folder = Path(app.srcdir, name).parent

    def unless_a_folder(link: re.Match[str]) -> str:  # A site has no page for a folder.
        return link[1] if (folder / link[2]).is_dir() else link[0]

    text = _LINK_OUT_OF_DOCS.sub(unless_a_folder, source[0])
    text = _TITLED_CODE.sub(r"```{code-block} \1\n:caption: \2\n", text)
    source[0] = text + navigation(text) if name == root_doc else text


def setup(app) -> None:
    app.connect("source-read", adapt_page)
    for language in "crontab", "dotenv":
        app.add_lexer(language, TextLexer)
