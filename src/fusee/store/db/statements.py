"""What passes between the store and a caller's asynchronous connection."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple


class Statement(NamedTuple):
    sql: str
    values: Sequence[Any]
    is_many: bool = False  # `values` has one row for each time that it is to run.


class Answer(NamedTuple):
    rows: list[Any]
    row_count: int = -1
    last_id: int | None = None


@lru_cache(maxsize=1024)
def with_numbered_marks(sql: str) -> str:
    """PostgreSQL itself takes `$1` and `$2` where the store writes `?`."""
    first, *rest = sql.split("?")
    return first + "".join(f"${number}{text}" for number, text in enumerate(rest, 1))
