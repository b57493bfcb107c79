"""Whose process this is."""

import os
import sys


def own_name() -> str | None:
    """The name for the effective user id. LOGNAME will not do: `su` and containers leave it wrong.

    Returns None for an id without a name, and on Windows, where a node cannot switch users.
    """
    if sys.platform == "win32":
        return None
    import pwd

    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return None
