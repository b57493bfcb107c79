"""What passes between the store and a caller's asynchronous connection."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Statement(NamedTuple):
    sql: str
    values: Sequence[Any]
    is_many: bool = False  # `values` has one row for each time that it is to run.


class Answer(NamedTuple):
    rows: list[Any]
    row_count: int = -1
    last_id: int | None = None
