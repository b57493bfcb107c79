"""Fusee's machine-wide lock, looked up by name each time."""

import fusee


def lock():
    return fusee.lock("bench")
