"""`@app.batch`: each item is a job, and one call of the function serves many of them.

The call belongs to the batch's first job, its *leader*, whose claim lists the *followers*. So to a
worker and its keeper a batch is one job, and to the store it is many.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from fusee.errors import UsageError
from fusee.model.calls import keys
from fusee.model.jobs import flow
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Claim, Outcome

FOLLOWS = 0  # In `batch_ends`, this marks a running job whose leader holds their resources.
_OF_THE_CALL = (*flow.OPTIONS, "timeout", "stall", "grace", "at_most_once", "limit", "rate")


class Batching(NamedTuple):
    size: int
    wait: float  # in seconds

    def size_after(self, deaths: int) -> int:
        """Items that were near a crash go in smaller batches, and after a second one alone."""
        if deaths == 0:
            return self.size
        return math.ceil(math.sqrt(self.size)) if deaths == 1 else 1


@lru_cache(maxsize=4096)
def batch_id(app: str, task: str) -> int:
    """Stands for a batch task in the index of its waiting items."""
    return keys.number_for([app, task])


def check_options(task: str, options: Mapping[str, Any]) -> None:
    if stray := [name for name in ("ordered", "debounce") if options.get(name)]:
        raise UsageError(
            f"{task} is a batch, and with {stray[0]} each of its calls would have one item; "
            "leave it out."
        )


def check_item_options(task: str, given: Mapping[str, Any]) -> None:
    if stray := [name for name in _OF_THE_CALL if given.get(name) is not None]:
        raise UsageError(
            f"One item of {task} cannot have its own {stray[0]}, which holds for a whole batch; "
            "give it to @app.batch."
        )


def outcomes_of(leader: Claim, outcome: Outcome) -> list[Outcome]:
    """What the end of a batch's call means for each of its jobs."""
    if outcome.items is not None:
        return outcome.items
    count = len(leader.with_followers())
    if outcome.kind == kinds.CRASHED and count > 1:  # Nobody knows which item was the cause.
        outcome = Outcome(kinds.LOST, outcome.error)
    return [outcome] * count
