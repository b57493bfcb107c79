"""The rows of the manual's tables of limits, and the case that tries each."""

import re
from collections.abc import Callable
from typing import NamedTuple

from support import manual

import fusee

HUGE = 30_000_000  # characters or bytes
MANY = 300_000  # items

_NUMBER = re.compile(r"([0-9](?:,?[0-9])*)(?: (KiB|MiB))?")
_UNITS = {"": 1, "KiB": 1 << 10, "MiB": 1 << 20}


class Case(NamedTuple):
    row: str
    run: Callable[..., None]
    is_long: bool

    @property
    def module(self):
        return self.run.__module__.rpartition(".")[2]


CASES: dict[str, Case] = {}  # by the name of the function


def rows():
    """The numbers in each row's limit, by the text of its first column."""
    text = manual.page("limits.md") + manual.page("time-rules.md").partition("\n## Limits\n")[2]
    cells = re.findall(r"(?m)^\| (?!What \|)(.+?) \| (.+?) \|", text)
    return {
        what: [
            int(digits.replace(",", "")) * _UNITS[unit] for digits, unit in _NUMBER.findall(limit)
        ]
        for what, limit in cells
    }


def case(row, *, long=False):
    """The function gets an empty app and the row's numbers, so the manual says what is tried."""

    def register(function):
        assert function.__name__ not in CASES
        CASES[function.__name__] = Case(row, function, long)
        return function

    return register


def assert_names_limit(message, limit):
    spellings = [f"{limit:,}", str(limit), f"{limit >> 10} KiB", f"{limit >> 20} MiB"]
    is_named = any(
        re.search(rf"(?<![0-9]){spelling}(?!,?[0-9])", message) for spelling in spellings
    )
    assert is_named and len(message) < 1000, message[:2000]


def refusal(attempt, size):
    try:
        attempt(size)
    except fusee.UsageError as error:
        return str(error)
    raise AssertionError("it was not refused")


def refused_past(app, limit, attempt, far=HUGE):
    """The attempt works at the limit. Past it, it is refused by name and stores no job."""
    attempt(limit)
    jobs = len(app.jobs())
    for size in limit + 1, far:
        assert_names_limit(refusal(attempt, size), limit)
    assert len(app.jobs()) == jobs


def fails_past(app, limit, enqueue, far=HUGE):
    """The job is done at the limit. Past it, it fails with an error that names the limit."""
    within, *beyond = [enqueue(size) for size in (limit, limit + 1, far)]
    app.drain()
    assert within.state == "done", within.error
    for job in beyond:
        assert job.state == "failed"
        assert_names_limit(job.error.partition("\n")[0], limit)


def text_of(size, around=""):
    """Text whose JSON takes `size` bytes, together with what stands around it."""
    return "x" * (size - len('""') - len(around))
