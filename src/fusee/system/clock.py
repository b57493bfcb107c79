"""Clocks that every process on the machine reads alike."""

import sys
import time


def ticks() -> int:
    """The slice clock: microseconds that stand still in suspend and never jump."""
    return time.perf_counter_ns() // 1000


if sys.platform == "linux":

    def lease_clock() -> float:
        """Seconds that run on through suspend, as a lease in a database does."""
        return time.clock_gettime(time.CLOCK_BOOTTIME)

elif sys.platform == "darwin":

    def lease_clock() -> float:
        return time.clock_gettime(time.CLOCK_MONOTONIC)  # here it is the one that counts sleep

else:

    def lease_clock() -> float:
        return time.monotonic()
