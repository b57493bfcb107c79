"""How long to wait for a lock."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fusee.timing.durations import Duration

FOREVER = float("inf")
GRACE = 5.0  # A process has this long between TERM and KILL.
LEASE = 15.0  # This is the default lease of a cluster lock.
# A limited wait polls: flock has no time limit, and a thread blocked in it cannot be recalled.
POLL = 0.002


def patience(wait: bool | Duration, what: str = "wait") -> float:
    """The seconds to wait, from a duration or from True, which means for ever."""
    if wait is True or wait == FOREVER:
        return FOREVER
    if wait == 0:
        return 0.0
    from fusee.timing.durations import seconds

    return seconds(wait, what)


def pause(deadline: float) -> float:
    """How long to sleep before the next try: 0 once the time is up."""
    return max(0.0, min(POLL, deadline - time.monotonic()))
