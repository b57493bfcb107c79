"""Whose process this is."""

import os
import sys


def own_name() -> str | None:
    """From the kernel's number, since `su` and containers leave LOGNAME wrong.

    None for a number without a name, and on Windows, where a node cannot switch users.
    """
    if sys.platform == "win32":
        return None
    import pwd

    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return None
