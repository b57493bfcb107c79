"""Finds what was changed in a value on its way through JSON."""

from datetime import datetime
from typing import Any


def difference(sent: Any, got: Any) -> tuple[Any, Any] | None:
    """The innermost value that did not arrive equal, and what it arrived as."""
    if sent == got:
        return None
    if isinstance(sent, datetime) and isinstance(got, datetime):
        # Python calls a time in a repeated hour unequal to every time in another zone.
        return None if sent.timestamp() == got.timestamp() else (sent, got)
    if type(sent) is type(got) and hasattr(sent, "__dataclass_fields__"):
        names = [name for name in sent.__dataclass_fields__ if hasattr(sent, name)]
        pairs = [(getattr(sent, name), getattr(got, name)) for name in names]
    elif type(sent) is type(got) and hasattr(sent, "__pydantic_private__"):
        held = ("__dict__", "__pydantic_extra__", "__pydantic_private__")
        pairs = [(getattr(sent, name), getattr(got, name)) for name in held]
    elif isinstance(sent, dict) and isinstance(got, dict) and len(sent) == len(got):
        pairs = [*zip(sent, got, strict=True), *zip(sent.values(), got.values(), strict=True)]
    elif isinstance(sent, list | tuple) and type(sent) is type(got) and len(sent) == len(got):
        pairs = list(zip(sent, got, strict=True))
    else:
        return sent, got
    for sent_part, got_part in pairs:
        if found := difference(sent_part, got_part):
            return found
    return None
