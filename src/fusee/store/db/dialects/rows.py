"""Shapes Python's rows for bulk statements."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from msgspec import json, msgpack

from fusee.errors import DataRefused

T = TypeVar("T")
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
    if len(rows) == 1:
        return dict(zip(columns[1:], rows[0][1:], strict=True)), [columns[0]], [rows[0][:1]]
    shared = {}
    varying = {}
    for name, values in zip(columns, zip(*rows, strict=True), strict=True):
        if name != columns[0] and values.count(values[0]) == len(rows):
            shared[name] = values[0]
        else:
            varying[name] = values
    return shared, list(varying), list(zip(*varying.values(), strict=True))


def batches(rows: Sequence[Row], most: int, size: int) -> Iterator[Sequence[Row]]:
    """Runs of at most `most` rows, and of about `size` bytes unless one row is larger."""
    for start in range(0, len(rows), most):
        yield from _halves(rows[start : start + most], size)


def _halves(rows: Sequence[Row], size: int) -> Iterator[Sequence[Row]]:
    if len(rows) > 1 and _bytes_in(rows) > size:
        yield from _halves(rows[: len(rows) // 2], size)
        yield from _halves(rows[len(rows) // 2 :], size)
    else:
        yield rows


def _bytes_in(rows: Sequence[Row]) -> int:
    try:
        return len(msgpack.encode(rows))
    except UnicodeEncodeError as error:
        raise invalid_text(error) from None
    except OverflowError:
        raise DataRefused("A number is too large for the database.") from None


def as_json(values: Sequence[Any]) -> str:
    """Many values as one, which the database takes apart again."""
    try:
        return json.encode(values).decode()
    except UnicodeEncodeError as error:
        raise invalid_text(error) from None


def from_json(arrays: str, kind: type[T]) -> list[T]:
    """Structs, from JSON arrays with commas between them."""
    return json.decode(f"[{arrays}]", type=list[kind])  # type: ignore[valid-type]


def invalid_text(error: UnicodeEncodeError) -> DataRefused:
    character = error.object[error.start]
    return DataRefused(f"Text with {character!r} cannot be stored, since it is not valid Unicode.")


def tuples(rows: Sequence[Any]) -> list[Any]:
    """A caller's connection may be set to return dicts."""
    if rows and isinstance(rows[0], Mapping):
        return [tuple(row.values()) for row in rows]
    return list(rows)


class Front(NamedTuple):
    """A query that an index answers for one key at a time."""

    table: str
    id: str  # the column that it gives, which is the table's primary key
    rest: str  # from the index hint to the order, with `{}` for the key

    def sql(self, key: str, limit: str) -> str:
        return f"SELECT {self.id} FROM {self.table} {self.rest.format(key)} LIMIT {limit}"
