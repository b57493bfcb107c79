"""A failure's text is Python's own traceback, though its frames are formatted only once."""

import traceback

import pytest

from fusee.worker.failures import describe


def plain(n):
    raise ValueError(f"order {n}")


def one_line_two_places(n):
    return 1 / (n % 2) + 1 / ((n + 1) % 2)


def caused(n):
    try:
        plain(n)
    except ValueError as error:
        error.add_note(f"note {n}")
        raise KeyError(n) from (error if n % 2 else None)


def while_handling(n):
    try:
        plain(n)
    finally:
        one_line_two_places(n)


def grouped(n):
    raise ExceptionGroup("several", [caught(body, n + 1) for body in (caused, while_handling)])


def circular(n):
    first, second = caught(plain, n), caught(caused, n)
    first.__cause__, second.__cause__ = second, first
    raise first


def endless(n):
    endless(n)


def caught(body, n):
    try:
        body(n)
    except Exception as error:
        return error


@pytest.mark.parametrize(
    "body", [plain, one_line_two_places, caused, while_handling, grouped, circular, endless]
)
def test_it_reads_as_python_prints_it_each_time(body):
    for n in range(4):
        error = caught(body, n)
        line, _, trace = describe(error).partition("\n")
        assert line == f"{type(error).__name__}: {error}"
        assert trace == "".join(traceback.format_exception(error))
