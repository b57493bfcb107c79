"""The signature of one item's job, from that of a function which takes a list of items."""

import functools
import inspect
import operator
import types
import typing
from typing import Any

from fusee.model.calls.signature import Signature


class ItemSignature(Signature):
    def __init__(self, task: str, function: Any, skip: int = 0) -> None:
        super().__init__(task, function, skip)
        items = next(iter(self._signature.parameters.values()))
        item = inspect.Parameter("item", items.POSITIONAL_OR_KEYWORD, annotation=items.annotation)
        self._signature = self._signature.replace(parameters=[item])

    def _hint(self, annotation: Any) -> Any:
        """From `list[Row]` it gives `Row`, and from `list[int | Exception] | None`, `int`."""
        lists = [one for one in _choices(super()._hint(annotation)) if typing.get_args(one)]
        if len(lists) != 1:
            return Any
        values = [
            one
            for one in _choices(typing.get_args(lists[0])[0])
            if not (isinstance(one, type) and issubclass(one, BaseException))
        ]
        return functools.reduce(operator.or_, values) if values else Any


def _choices(hint: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    return typing.get_args(hint) if is_union else (hint,)
