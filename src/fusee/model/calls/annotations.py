"""Reads the signature of a user's function, whatever its annotations name."""

import inspect
import sys
from collections.abc import Callable
from typing import Any


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Use this in place of `inspect.signature`.

    From Python 3.14 that evaluates the annotations, and so raises NameError for a name that is
    imported only for type checkers. Here such a name stays a forward reference.
    """
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)
