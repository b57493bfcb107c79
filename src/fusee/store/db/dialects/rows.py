"""Shapes Python's rows for bulk statements."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.msgpack import encode

Row = Sequence[Any]
ONE_STATEMENT = 1000  # every dialect inserts this many small rows with a single statement


class Joined(NamedTuple):
    """Python's rows as a table `v`, to be joined to a table `t` by its id."""

    source: str
    on: str
    columns: dict[str, str]  # the SQL for each column's value
    values: list[Any]  # for the marks in `source`, and then for those in `on`


def split_shared(
    columns: Sequence[str], rows: Sequence[Row]
) -> tuple[dict[str, Any], list[str], Sequence[Row]]:
    """Takes out the columns, past the first, that are the same in every row: most of them are."""
    if len(columns) == 1:
        return {}, list(columns), rows
    first, *rest = zip(columns, zip(*rows, strict=True), strict=True)
    shared = {name: values[0] for name, values in rest if values.count(values[0]) == len(rows)}
    own = dict([first, *(column for column in rest if column[0] not in shared)])
    return shared, list(own), list(zip(*own.values(), strict=True))


def batches(rows: Sequence[Row], most: int, size: int) -> Iterator[Sequence[Row]]:
    """Runs of at most `most` rows, and of about `size` bytes unless one row is larger."""
    for start in range(0, len(rows), most):
        yield from _halves(rows[start : start + most], size)


def _halves(rows: Sequence[Row], size: int) -> Iterator[Sequence[Row]]:
    if len(rows) > 1 and len(encode(rows)) > size:
        yield from _halves(rows[: len(rows) // 2], size)
        yield from _halves(rows[len(rows) // 2 :], size)
    else:
        yield rows


def tuples(rows: Sequence[Any]) -> list[Any]:
    """A caller's connection may be set to return dicts."""
    if rows and isinstance(rows[0], Mapping):
        return [tuple(row.values()) for row in rows]
    return list(rows)
