"""Has mypy check the dicts of `enqueue_many` against the task's parameters.

No annotation can say that. Name this module under `plugins` in mypy's settings.
"""

from collections.abc import Callable
from typing import Any

from mypy.nodes import DictExpr, GeneratorExpr, ListComprehension, ListExpr, StrExpr, TupleExpr
from mypy.plugin import Plugin
from mypy.types import Parameters, TypedDictType, get_proper_type

_BULK_METHODS = ("fusee.api.task.Task.enqueue_many", "fusee.api.task.Task.aenqueue_many")


def _with_typed_calls(context: Any) -> Any:
    signature = context.default_signature
    parameters = get_proper_type(context.type.args[0]) if context.type.args else None
    if not isinstance(parameters, Parameters) or parameters.kw_arg():
        return signature
    # Only a dict that is written out at the call can be checked against a TypedDict.
    if not all(_is_written_out(calls) for calls in context.args[0]):
        return signature
    named = [one for one in parameters.formal_arguments() if one.name is not None]
    call = TypedDictType(
        {one.name: one.typ for one in named},
        {one.name for one in named if one.required},
        set(),
        context.api.named_generic_type("typing._TypedDict", []),
    )
    calls = context.api.named_generic_type("typing.Iterable", [call])
    return signature.copy_modified(arg_types=[calls])


def _is_written_out(calls: Any) -> bool:
    if isinstance(calls, ListComprehension):
        calls = calls.generator
    if isinstance(calls, GeneratorExpr):
        items = [calls.left_expr]
    elif isinstance(calls, ListExpr | TupleExpr):
        items = calls.items
    else:
        return False
    return all(
        isinstance(item, DictExpr) and all(isinstance(key, StrExpr) for key, _ in item.items)
        for item in items
    )


class _BulkCalls(Plugin):  # type: ignore[misc]
    def get_method_signature_hook(self, fullname: str) -> Callable[[Any], Any] | None:
        return _with_typed_calls if fullname in _BULK_METHODS else None


def plugin(version: str) -> type[Any]:
    return _BulkCalls
