"""Finds pydantic's types in an annotation. It imports nothing that the app has not imported."""

import dataclasses
import sys
import typing
from collections.abc import Iterator
from typing import Any, NamedTuple


class _Part(NamedTuple):
    kind: Any
    names: tuple[str, ...]  # The nearest field that holds it has these as its name and aliases.


def uses_pydantic(annotation: Any) -> bool:
    return "pydantic" in sys.modules and any(
        _is_pydantic(part.kind) for part in _parts(annotation, (), set())
    )


def secret_names(name: str, annotation: Any) -> set[str]:
    """The fields that hold a type such as SecretStr, or `name` if no field lies in between."""
    if "pydantic.types" not in sys.modules:
        return set()
    secret = secret_classes()
    return {
        found
        for kind, names in _parts(annotation, (name,), set())
        if isinstance(kind, type) and issubclass(kind, secret)
        for found in names
    }


def secret_classes() -> tuple[type[Any], ...]:
    from pydantic import Secret, SecretBytes, SecretStr

    return Secret, SecretBytes, SecretStr


def _is_pydantic(kind: Any) -> bool:
    owner = kind if isinstance(kind, type) else type(kind)
    return (
        hasattr(owner, "__get_pydantic_core_schema__")
        or hasattr(owner, "__pydantic_core_schema__")
        or owner.__module__.startswith(("pydantic.", "pydantic_core"))
    )


def _parts(annotation: Any, names: tuple[str, ...], seen: set[int]) -> Iterator[_Part]:
    """Every type and piece of metadata in it, down through fields."""
    kind = typing.get_origin(annotation) or annotation
    yield _Part(kind, names)
    for argument in typing.get_args(annotation):
        yield from _parts(argument, names, seen)
    if id(kind) in seen:  # A model may hold itself.
        return
    if type(kind).__name__ == "TypeAliasType":
        yield from _parts(kind.__value__, names, seen | {id(kind)})
    elif isinstance(kind, type) and getattr(kind, "__pydantic_root_model__", False):
        [(_, root)] = _fields(kind)
        yield from _parts(root, names, seen | {id(kind)})
    elif isinstance(kind, type):
        seen.add(id(kind))
        for field_names, field in _fields(kind):
            yield from _parts(field, field_names, seen)


def _fields(kind: Any) -> list[tuple[tuple[str, ...], Any]]:
    if fields := getattr(kind, "__pydantic_fields__", None):
        found = []
        for name, field in fields.items():
            aliases = (name, field.serialization_alias, field.validation_alias)
            found.append((tuple(one for one in aliases if isinstance(one, str)), field.annotation))
        return found
    if dataclasses.is_dataclass(kind) or issubclass(kind, dict | tuple):
        try:
            hints = typing.get_type_hints(kind, include_extras=True)
        except (NameError, AttributeError, TypeError):
            return []
        return [((name,), hint) for name, hint in hints.items()]
    return []
