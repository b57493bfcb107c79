"""Writes and reads a value whose annotation has a pydantic type in it, by pydantic's own rules.

No one way of dumping suits every model, so each is read back until one arrives equal. Most values
are stored as the JSON that a client would send: the fields that were set, under their aliases.
Where that would lose something, the JSON is wrapped together with what it lacks:

    {"$value": ..., "$unset": [[path of a model, names of its unset fields]], "$class": "Dog"}
"""

import dataclasses
import itertools
import types
import typing
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import msgspec
import pydantic
import pydantic_core

from fusee.model.calls import pydantic_types
from fusee.model.calls.differences import difference
from fusee.model.calls.masks import SECRET_RESULT

_Path = tuple[str | int, ...]  # Names of fields, and positions in lists and dicts.
_Unset = list[tuple[_Path, list[str]]]
_WRAPPED = b'{"$value":'
_SECRET = f'{{"{SECRET_RESULT}":'.encode()
_SCALARS = frozenset((str, int, float, bool, type(None)))
_EMPTY_FACTORIES = (None, list, dict, set, frozenset, tuple)
# Before 2.11 a model alone decides whether its fields can be given by name.
_CAN_READ_NAMES = tuple(map(int, pydantic.VERSION.split(".")[:2])) >= (2, 11)
_EITHER_KEY: dict[str, Any] = {"by_alias": True, "by_name": True} if _CAN_READ_NAMES else {}


class _Wrapped(msgspec.Struct, omit_defaults=True, rename=lambda name: f"${name.rstrip('_')}"):
    value: msgspec.Raw
    unset: _Unset = msgspec.field(default_factory=list)
    class_: str | None = None  # The member of a union, where its JSON fits another one too.


_unwrap = msgspec.json.Decoder(_Wrapped).decode


class Written(NamedTuple):
    data: bytes
    is_exact: bool  # It reads back as a value that is equal, down to which fields are set.


class Codec:
    """It has the `type` and `decode` of a msgspec decoder, so that it can stand in for one."""

    def __init__(self, annotation: Any) -> None:
        """Raises TypeError for an annotation that pydantic cannot handle."""
        self.type = annotation
        try:
            self._adapter = pydantic.TypeAdapter[Any](annotation)
            self._validate = self._adapter.validator.validate_json
        except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
            raise TypeError(str(error)) from None
        self.has_secrets = bool(pydantic_types.secret_names("", annotation))
        self._members = {member.__qualname__: member for member in _union_members(annotation)}

    def decode(self, text: str | bytes | msgspec.Raw) -> Any:
        data = text.encode() if isinstance(text, str) else bytes(text)
        if data.startswith(_SECRET):
            data = bytes(msgspec.json.decode(data, type=dict[str, msgspec.Raw])[SECRET_RESULT])
        try:
            if data.startswith(_WRAPPED):
                return self._restore(_unwrap(data))
            return self._validate(data, **_EITHER_KEY)
        except pydantic.ValidationError as error:
            raise msgspec.ValidationError(_without_inputs(error)) from None

    def _restore(self, wrapped: _Wrapped) -> Any:
        member = self._members.get(wrapped.class_ or "")
        value = (_codec_of(member) if member else self).decode(wrapped.value)
        if wrapped.unset:
            models = dict(_models_in(value, ()))
            for path, names in wrapped.unset:
                if path in models:  # The model may have changed since the job was enqueued.
                    models[path].model_fields_set.difference_update(names)
        return value

    def write(self, value: Any, *, whole: bool) -> Written:
        """The first JSON that is exact, or else the first of all. Raises ValueError for none.

        With `whole` it prefers to have the unset fields too, for readers that lack the model.
        """
        unset = _unset_in(value)
        first = None
        for data in self._forms(value, unset, whole=whole):
            first = first or data
            try:
                arrived = self.decode(data)
            except Exception:  # A validator may raise anything at a form that it does not expect.
                continue
            if not difference(value, arrived) and _unset_in(arrived) == unset:
                return Written(data, is_exact=True)
        assert first is not None
        return Written(first, is_exact=False)

    def _forms(self, value: Any, unset: _Unset, *, whole: bool) -> Iterator[bytes]:
        # A factory such as `date.today` gives the same value again now, and another one later.
        if not unset:
            ways = [True]
        elif _has_made_default(value):
            ways = [False]
        else:
            ways = [False, True] if whole else [True, False]
        name = type(value).__qualname__
        for class_ in (None, name) if name in self._members else (None,):
            codec = _codec_of(self._members[name]) if class_ else self
            for by_alias, exclude_unset in itertools.product((True, False), ways):
                data = codec._dump(value, by_alias=by_alias, exclude_unset=exclude_unset)
                yield _wrapped(data, [] if exclude_unset else unset, class_)

    def _dump(self, value: Any, **how: Any) -> bytes:
        adapter, how = self._adapter, {**how, "round_trip": True, "warnings": False}
        if not self.has_secrets:
            return adapter.dump_json(value, **how)
        starred = adapter.dump_python(value, mode="json", **how)
        return pydantic_core.to_json(_revealed(starred, adapter.dump_python(value, **how)))


_codec_of = cache(Codec)


def _wrapped(data: bytes, unset: _Unset, class_: str | None) -> bytes:
    if not (unset or class_):
        return data
    return msgspec.json.encode(_Wrapped(msgspec.Raw(data), unset, class_))


def _union_members(annotation: Any) -> Iterator[type]:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        yield from _union_members(arguments[0])
    elif origin in (typing.Union, types.UnionType):
        for member in arguments:
            if isinstance(member, type) and issubclass(member, pydantic.BaseModel):
                yield member
            yield from _union_members(member)


def _models_in(value: Any, path: _Path) -> Iterator[tuple[_Path, pydantic.BaseModel]]:
    parts: Iterable[tuple[Any, Any]]
    if isinstance(value, pydantic.BaseModel):
        yield path, value
        parts = vars(value).items()
    elif isinstance(value, list | tuple | deque):
        parts = enumerate(value)
    elif isinstance(value, dict):
        parts = enumerate(value.values())
    elif dataclasses.is_dataclass(value):
        parts = [(one.name, getattr(value, one.name, None)) for one in dataclasses.fields(value)]
    else:
        return
    for step, part in parts:
        if type(part) not in _SCALARS:
            yield from _models_in(part, (*path, step))


def _unset_names(model: pydantic.BaseModel) -> list[str]:
    return [name for name in type(model).model_fields if name not in model.model_fields_set]


def _unset_in(value: Any) -> _Unset:
    return [
        (path, names) for path, model in _models_in(value, ()) if (names := _unset_names(model))
    ]


def _has_made_default(value: Any) -> bool:
    return any(
        type(model).model_fields[name].default_factory not in _EMPTY_FACTORIES
        for _, model in _models_in(value, ())
        for name in _unset_names(model)
    )


def _revealed(starred: Any, original: Any) -> Any:
    """pydantic's JSON has stars for each secret. Its Python dump has the same shape, and them."""
    if isinstance(original, pydantic_types.secret_classes()):
        return pydantic_core.to_jsonable_python(original.get_secret_value())
    if isinstance(starred, dict) and isinstance(original, dict):
        return dict(zip(starred, map(_revealed, starred.values(), original.values()), strict=False))
    if isinstance(starred, list) and isinstance(original, list | tuple | set | frozenset | deque):
        return list(map(_revealed, starred, original))
    return starred


def _without_inputs(error: pydantic.ValidationError) -> str:
    """pydantic's own message quotes the values, and any of them may be a secret."""
    problems = []
    for problem in error.errors(include_input=False)[:5]:
        where = ".".join(map(str, problem["loc"]))
        problems.append(f"{where}: {problem['msg']}" if where else problem["msg"])
    return "; ".join(problems)
