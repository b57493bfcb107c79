"""No input takes more than linear time.

A pattern or a loop that is worse shows it on a few pieces that are repeated many times, so each
parser gets all pairs of its pieces. Sizes that a parser refuses outright need no such test.
"""

import contextlib
import tempfile
import time
import timeit
from itertools import combinations_with_replacement, product
from pathlib import Path

import pytest

from fusee.config.crontab import specs
from fusee.config.toml.toml_file import TomlFile
from fusee.errors import UsageError
from fusee.model.calls.masks import Mask
from fusee.model.commands import error_lines, replies
from fusee.model.commands.poll_rows import PollRows
from fusee.model.commands.scanner import Scanner
from fusee.model.environment import env_files, secrets
from fusee.model.text.variables import without_values
from fusee.store.queries.text_search import TextSearch
from fusee.web.html.wording import on_terminal

pytestmark = pytest.mark.long  # It reads a clock, and so is no test for a busy machine.

TOKEN = "R" + "0" * 32
SMALL, LARGE = 4_000, 32_000
MOST_GROWTH = 3 * LARGE / SMALL  # Quadratic time would grow 64-fold.
NOTICEABLE = 0.02  # seconds


def crontab(text):
    specs.parse(text.encode(), "tab")


def env_file(text):
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(UsageError):
        (path := Path(folder, ".env")).write_text(f"# {folder} is in no cache\n{text}")
        secrets.among(env_files.read([str(path)], {"A": "a"}))


def reply(text):
    with contextlib.suppress(replies.BadReply):
        found = replies.parse(text.encode())
        found.outcome(), found.further_job()


def in_small_reads(reader):
    def read(text):
        feed, data = reader().feed, text.encode()
        for start in range(0, len(data), 100):
            feed(data[start : start + 100])
        feed(b"\n")

    return read


def searched(text):
    TextSearch("a").is_in(Mask(frozenset("a")).hide(text), without_values(text))


JSON = [*'{}[]"\\,:1 ', '\\"', '"a":']
PARSERS = {
    "crontab": (crontab, ["", "A=", "@daily ", "#", "* * * * * 1"], [*" \\%'=~1*a$:", "mon"]),
    "env file": (env_file, ["", "A=", 'KEY="'], [*" #'\\\na:@", "${A", ":-", "}", "://", "A="]),
    "reply": (reply, ["", '{"result":', '{"enqueue":{"task":"a","args":'], JSON),
    "output": (in_small_reads(lambda: Scanner(TOKEN)), [""], [TOKEN, "R0", " ", "\n", "+ echo "]),
    "poll": (in_small_reads(lambda: PollRows((), len)), ["", "{", "{" + "[]" * 101], JSON),
    "error line": (
        lambda text: error_lines.pick(text.encode()),
        [""],
        [*" a\n^1", "Next a", " in ", "Try '", "\x1b[", "error"],
    ),
    "TOML": (
        lambda text: TomlFile(text.encode(), "file"),
        ["", "a = '", 'a = """', "a = ["],
        [*"[]{}\"'\\\n#., a", "a=1\n"],
    ),
    "shown output": (on_terminal, [""], [*"\x1b[]1;m\r\n\ba", "\x1b[", "\x1b[1m", "://"]),
    "searched text": (searched, ["", "://"], [*JSON, "://", "a", "A=", "'", "key", "?pass"]),
}


@pytest.mark.parametrize("name", PARSERS)
def test_time_grows_no_faster_than_the_input(name):
    parse, starts, pieces = PARSERS[name]

    def cost(start, unit, size):
        text = start + unit * (size // len(unit)) + "x"
        return timeit.timeit(lambda: parse(text), timer=time.thread_time, number=1)

    def is_worse_than_linear(start, unit):
        large = cost(start, unit, LARGE)
        return large > NOTICEABLE and large > MOST_GROWTH * cost(start, unit, SMALL)

    units = ["".join(pair) for pair in combinations_with_replacement(pieces, 2)]
    suspects = [case for case in product(starts, units) if is_worse_than_linear(*case)]
    assert [case for case in suspects if is_worse_than_linear(*case)] == []
