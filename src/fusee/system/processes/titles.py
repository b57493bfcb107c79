"""What `ps` shows for a process of ours."""

import os
import sys
from collections.abc import Callable
from functools import cache


@cache
def _setter() -> Callable[[str], None]:
    if sys.platform != "linux":  # Windows has no titles, and macOS takes milliseconds to set one.
        return lambda title: None
    # The library would make room by wiping the environment that the process began with, where
    # recovery reads our marker. Without that, a title is cut to the length of the command line.
    os.environ["SPT_NOENV"] = "1"
    try:
        from setproctitle import getproctitle, setproctitle

        getproctitle()  # The first call reads the variable.
    finally:
        del os.environ["SPT_NOENV"]
    return setproctitle


def show(doing: str) -> None:
    _setter()(f"fusee {doing}")
