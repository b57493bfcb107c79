"""What is wrong with a file of jobs."""

from collections.abc import Iterable
from dataclasses import dataclass

from fusee.errors import UsageError
from fusee.model.text.cleaning import printable

_MAX_SHOWN = 20


@dataclass(frozen=True)
class Problem:
    source: str
    line: int  # It is 0 for the file as a whole.
    cause: str

    def __str__(self) -> str:
        place = f"{self.source}, line {self.line}" if self.line else self.source
        return printable(f"{place}: {self.cause}")


def refuse(problems: Iterable[Problem]) -> None:
    """Raises UsageError, with a line for each problem, if there are any."""
    lines = [str(problem) for problem in problems]
    if len(lines) > _MAX_SHOWN:
        lines[_MAX_SHOWN:] = [
            f"There are {len(lines) - _MAX_SHOWN:,} more; `fusee check` lists them."
        ]
    if lines:
        raise UsageError("\n".join(lines))
