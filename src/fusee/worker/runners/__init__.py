"""The ways of running a job's function.

`slices.py` runs plain functions one after another, and `concurrent.py` runs async and threaded ones
side by side. A worker uses one runner at a time.
"""

from collections import deque
from typing import Protocol

from fusee.model.nodes.messages import Order


class Runner(Protocol):
    """It reports each attempt through the worker's link, once all of that attempt has ended."""

    def run(self, inbox: deque[Order]) -> None:
        """Follows the first order, and any further ones of its kind. Returns when it has no job."""

    def interrupt(self) -> None:
        """Ends the jobs in hand. The handler of TERM calls it, so it may come between any lines."""
