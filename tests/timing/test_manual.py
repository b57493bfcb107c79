import doctest
import re
from pathlib import Path

import fusee

PAGE = Path(__file__).parents[2] / "docs/time-rules.md"


def test_the_examples_print_what_the_page_shows():
    result = doctest.testfile(str(PAGE), module_relative=False)
    assert result.attempted and not result.failed


def test_each_chain_in_the_table_is_the_cron_text_beside_it():
    rows = re.findall(r"^\| `(\w+\(.*\))` \| `([^`]+)` \|$", PAGE.read_text(), re.MULTILINE)
    assert len(rows) > 20
    assert [
        (calls, eval(f"fusee.{calls}", {"fusee": fusee}).rule.cron) for calls, _ in rows
    ] == rows
