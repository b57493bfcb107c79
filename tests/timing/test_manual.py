import doctest
import re

from support.manual import ROOT

import fusee

PAGE = ROOT / "docs/time-rules.md"


def test_the_examples_print_what_the_page_shows():
    result = doctest.testfile(str(PAGE), module_relative=False)
    assert result.attempted and not result.failed


def test_each_chain_in_the_table_is_the_cron_text_beside_it():
    rows = re.findall(r"^\| `(\w+\(.*\))` \| `([^`]+)` \|$", PAGE.read_text(), re.MULTILINE)
    assert len(rows) > 20
    assert [
        (calls, eval(f"fusee.{calls}", {"fusee": fusee}).rule.cron) for calls, _ in rows
    ] == rows
