"""Wait for something to happen, rather than for a guessed time."""

import time


def until(condition, timeout=20, what=None):
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            what = what or getattr(condition, "__qualname__", condition)
            raise AssertionError(f"waited {timeout} s for {what}; last saw {value!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value
