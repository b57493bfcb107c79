"""What is known of one process."""

from typing import NamedTuple


class Process(NamedTuple):
    pid: int
    parent: int
    session: int
    started: float  # This is a time on the clock of `identity.process_clock`.
