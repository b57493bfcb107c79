"""The README's examples run, and the manual's links and lists are whole."""

import os
import re
import subprocess

import pytest
from support import state_diagram
from support.manual import ROOT, examples, page, path_with_fusee
from support.tools import need

import fusee
from fusee.model import limits
from fusee.store.db import schema
from fusee.store.jobs import rulebook
from fusee.timing import fluent

MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL]


@pytest.mark.skipif(os.name != "posix", reason="runs sh")
def test_the_readme_s_examples_run(tmp_path):
    [python], [line] = examples("README.md", "python"), examples("README.md", "crontab")
    (tmp_path / "shop.py").write_text(python)
    (tmp_path / "import.php").write_text('<?php echo "imported\\n";')
    (tmp_path / "crontab").write_text("#!/bin/sh\necho '0 3 1 1 * echo nightly'\n")
    (tmp_path / "crontab").chmod(0o755)
    script = "".join([*examples("README.md", "sh"), line.split(maxsplit=5)[5]])
    env = os.environ | {"PATH": path_with_fusee(tmp_path, os.path.dirname(need("php")))}
    try:
        done = subprocess.run(
            ["sh", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True
        )
    finally:
        subprocess.run(["fusee", "daemon", "stop"], cwd=tmp_path, env=env, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert "Hello, bob@example.com" in done.stdout and done.stdout.endswith("imported\n")
    assert re.search(r"echo-nightly\S*\s+ON", done.stdout)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_every_link_leads_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text("utf-8")):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_every_page_is_in_the_navigation_once():
    """The site's navigation is made from the first link of each item in the index."""
    listed = re.findall(r"^- \[.*?\]\(([\w-]+\.md)\)", page("index.md"), re.MULTILINE)
    assert sorted([*listed, "index.md"]) == [path.name for path in MANUAL]


def test_every_public_name_can_be_imported_and_is_in_the_reference_and_the_stub():
    assert all(hasattr(fusee, name) for name in fusee.__all__)
    assert set(fluent.__all__) <= set(fusee.__all__)
    names = set(fusee.__all__) - set(fluent.__all__)
    assert names <= set(re.findall(r"`(\w+)", page("python.md")))
    assert names == set(re.findall(r" as (\w+)", (ROOT / "src/fusee/__init__.pyi").read_text()))


def test_the_page_of_limits_has_the_value_of_every_limit():
    units = {"": 1, " KiB": 1 << 10, " MiB": 1 << 20}
    stated = {
        int(number.replace(",", "")) * units[unit]
        for number, unit in re.findall(r"(\d[\d,]*)( [KM]iB)?", page("limits.md"))
    }
    values = {name: value for name, value in vars(limits).items() if name.isupper()}
    assert {name: value for name, value in values.items() if value not in stated} == {}


def test_the_state_diagram_is_current():
    assert state_diagram.FILE.read_text("utf-8") == state_diagram.diagram(), "Run `make docs`."


@pytest.mark.parametrize("name", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_the_pages_about_the_source_name_real_files(name):
    paths = re.findall(r"`(\w+/[\w/]*(?:\.py|\.txt)?)`", (ROOT / name).read_text("utf-8"))
    assert len(paths) > 8
    missing = {path for path in paths if not (ROOT / "src/fusee" / path).exists()}
    assert {path for path in missing if not (ROOT / path).exists()} <= {"site/"}


def test_the_architecture_page_has_every_rule_and_table():
    text = page("architecture.md")
    rules = [rule.__module__.rpartition(".")[2] for rule in rulebook.RULES]
    tables = [table.name.removeprefix("fusee_") for table in schema.TABLES]
    assert [name for name in rules + tables if f"`{name}`" not in text] == []
