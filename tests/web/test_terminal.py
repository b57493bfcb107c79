"""A job's output, as a terminal would show it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fusee.web.html import terminal


def text_of(output):
    return "".join(run.text for run in terminal.runs(output))


@pytest.mark.parametrize(
    ("output", "shown"),
    [
        ("10%\r50%\r100%", "100%"),
        ("100%\r", "100%"),
        ("downloading\rok", "okwnloading"),
        ("downloading\r\x1b[Kok\n", "ok\n"),
        ("a: 1\nb: 1\n\x1b[2A\x1b[2Ka: 2\n\x1b[2Kb: 2\n", "a: 2\nb: 2\n"),
        ("|\b/\b-", "-"),
        ("\x1b[?25l\x1b]0;title\x07\x1b]8;;http://x\x1b\\link\x1b]8;;\x1b\\", "link"),
    ],
)
def test_lines_are_redrawn(output, shown):
    assert text_of(output) == shown


def test_colours_last_until_they_are_reset():
    assert terminal.runs("\x1b[1;31mred\x1b[22m \x1b[38;2;0;200;0mgreen\x1b[0m plain") == [
        ("red", "ansi-bold ansi-text-1"),
        (" ", "ansi-text-1"),
        ("green", "ansi-text-2"),
        (" plain", ""),
    ]


PIECES = ["\x1b", "[", "]", ";", "38", "5", "2", "999999", "\r", "\n", "\b", "\x07", *"mABCDGK?x²"]


@settings(derandomize=True, max_examples=300)
@given(st.lists(st.sampled_from([*PIECES, "\x1b["]), max_size=30).map("".join))
def test_no_output_breaks_it_or_asks_for_a_huge_screen(output):
    assert len(text_of(output)) <= 70 * len(output)
