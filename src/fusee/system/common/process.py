"""What is known of one process."""

from typing import NamedTuple


class Process(NamedTuple):
    pid: int
    parent: int
    session: int
    started: float  # on the clock of `process_clock`
