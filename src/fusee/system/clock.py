"""Clocks that every process on the machine reads alike, and that nobody can set."""

import sys
import time


def ticks() -> int:
    """The node's clock, in microseconds, for its deadlines. It stands still during suspend."""
    return time.perf_counter_ns() // 1000


if sys.platform == "linux":

    def lease_clock() -> float:
        """The time in seconds. It runs on during suspend, as a lease in a database does."""
        return time.clock_gettime(time.CLOCK_BOOTTIME)

elif sys.platform == "darwin":

    def lease_clock() -> float:
        # On macOS this clock counts suspend, while `time.monotonic` does not.
        return time.clock_gettime(time.CLOCK_MONOTONIC)

else:

    def lease_clock() -> float:
        return time.monotonic()
