"""Reads the signature of a user's function, whatever its annotations name."""

import inspect
import re
import sys
from collections.abc import Callable
from typing import Annotated, Any, get_args, get_origin


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Use this in place of `inspect.signature`.

    From Python 3.14 that evaluates the annotations, and so raises NameError for a name that is
    imported only for type checkers. Here such a name stays a forward reference.
    """
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def annotation_text(parameter: inspect.Parameter) -> str:
    """For people to read. It is the same in every process, so it holds no object's address."""
    annotation = parameter.annotation
    if annotation is parameter.empty:
        return ""
    if get_origin(annotation) is Annotated:
        annotation = get_args(annotation)[0]
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    return re.sub(r" at 0x\w+|\b(?:\w+\.)+(?=[A-Za-z_])", "", text)[:100]
