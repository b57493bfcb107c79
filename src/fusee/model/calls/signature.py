"""Turns a call into JSON and back into the types that its function's annotations name."""

import contextlib
import inspect
import os
import typing
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypedDict

import msgspec
from msgspec import Raw

from fusee.errors import ArgumentError
from fusee.model.calls import payload, pydantic_types
from fusee.model.calls.annotations import signature_of
from fusee.model.calls.differences import difference
from fusee.model.calls.payload import STAR, Decoder
from fusee.model.text.variables import HIDDEN, looks_secret
from fusee.timing.typed import shown

Call = tuple[list[Any], dict[str, Any]]
_Reader = tuple[str, Decoder]

_split = msgspec.json.Decoder(list[Raw] | dict[str, Raw]).decode
_split_list = msgspec.json.Decoder(list[Raw]).decode


class UnknownArgument(ArgumentError):
    """A call has an argument that this version of its task has no parameter for."""


class _LastCall(NamedTuple):
    names: set[str] | None
    decoder: Decoder | None


def _anything(*args: Any, **kwargs: Any) -> Any:
    """The signature of a command, and of a task that is known by name only."""


class Signature:
    def __init__(self, task: str, function: Any = _anything, skip: int = 0) -> None:
        """`skip` leading parameters, such as `self`, are not the job's to fill."""
        self.task = task
        self._what = f"The arguments of {task}"
        self._function = function
        whole = signature_of(function)
        self._signature = whole.replace(parameters=list(whole.parameters.values())[skip:])
        self._readers: dict[tuple[Any, ...], list[_Reader]] = {}
        self._decoders: dict[str, Decoder] = {}  # Each parameter has one.
        self._uses_pydantic = False  # One of those decoders is pydantic's.
        # `encode_named` keeps the names of its last call, and a decoder for all such calls.
        self._last = _LastCall(names=None, decoder=None)

    def encode(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        """The payload of a call, refused unless every value would arrive equal."""
        if STAR in kwargs:
            raise ArgumentError(f"{self.task} cannot take an argument named {STAR!r}; rename it.")
        readers = self._readers_of(len(args), kwargs)
        try:
            if self._uses_pydantic:
                return self._encode_with_models(args, kwargs, readers)
            text = payload.encode(_as_one_value(args, kwargs), self._what)
            got_args, got_kwargs = self.decode(text)
        except ArgumentError as error:
            raise self._unstorable_class(readers) or error from None
        if got_kwargs != kwargs or (args and got_args != list(args)):
            sent, got = [*args, *kwargs.values()], [*got_args, *got_kwargs.values()]
            for (name, _), before, after in zip(readers, sent, got, strict=True):
                self._compare(name, before, after)
        return text

    def _encode_with_models(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], readers: list[_Reader]
    ) -> str:
        written = []
        for (name, reader), value in zip(readers, [*args, *kwargs.values()], strict=True):
            part, is_exact = value, False
            if payload.is_pydantic(reader):
                part, is_exact = payload.written_for(reader, value, self._what)
            if not is_exact:
                text = payload.encode(part, self._what)
                try:
                    self._compare(name, value, reader.decode(text))
                except payload.BAD_JSON as error:
                    raise self._unfit(name, error) from None
                if part is not value:
                    raise ArgumentError(
                        f"Argument {name!r} of {self.task} would not arrive equal: a validator of "
                        "its model changes which fields count as set. Pass plain data."
                    )
            written.append(part)
        named = dict(zip(kwargs, written[len(args) :], strict=True))
        return payload.encode(_as_one_value(written[: len(args)], named), self._what)

    def encode_named(self, kwargs: dict[str, Any]) -> str:
        """Like `encode`, and faster for a call that has the same keywords as the last one."""
        names, whole = self._last
        if whole:
            text = payload.encode(kwargs, self._what)
            try:
                if whole.decode(text) == kwargs:
                    return text
            except payload.BAD_JSON:  # `encode` says what is wrong, if anything is.
                pass
        text = self.encode((), kwargs)
        if kwargs.keys() != names:  # Making a decoder pays only where calls are alike.
            self._last = _LastCall(set(kwargs), decoder=None)
        elif not whole and not self._uses_pydantic:
            readers = self._readers_of(0, kwargs)
            fields = {name: read.type for name, read in readers}
            decoder = payload.decoder(TypedDict("Call", fields))  # type: ignore[operator]
            self._last = _LastCall(names, decoder)
        return text

    def decode(self, text: str) -> Call:
        try:
            parts = _split(text)
            if isinstance(parts, list):
                args, kwargs = parts, {}
            else:
                args = _split_list(parts.pop(STAR)) if STAR in parts else []
                kwargs = parts
        except payload.BAD_JSON as error:
            raise ArgumentError(f"{self._what} must be a JSON object or array: {error}.") from None
        count = len(args)
        readers = self._readers_of(count, kwargs)
        try:
            for place, (name, read) in enumerate(readers):
                if place < count:
                    args[place] = read.decode(args[place])
                else:
                    kwargs[name] = read.decode(kwargs[name])
        except payload.BAD_JSON as error:
            raise self._unstorable_class(readers) or self._unfit(name, error) from None
        return args, kwargs

    def _unfit(self, name: str, error: Exception) -> ArgumentError:
        return ArgumentError(
            f"Argument {name!r} of {self.task} does not fit its annotation: {error}. "
            "Pass a value of that type, or change the annotation."
        )

    def _unstorable_class(self, readers: list[_Reader]) -> ArgumentError | None:
        """For a parameter such as an ORM's object, which takes neither the object nor its id."""
        for name, reader in readers:
            if not payload.is_pydantic(reader) and (kind := _class_without_json(reader.type)):
                return ArgumentError(
                    f"The parameter {name!r} of {self.task} takes {kind.__name__}, which has no "
                    "JSON form. Pass the object's key, annotate the parameter with the key's type, "
                    f"as `{name}: int`, and load the object in the job."
                )
        return None

    def secret_names(self) -> set[str]:
        """The parameters and fields whose type says that they are secret."""
        hints = {name: self._hint(p.annotation) for name, p in self._signature.parameters.items()}
        found = (pydantic_types.secret_names(name, hint) for name, hint in hints.items())
        return set().union(*found)

    def warm_up(self) -> None:
        """Does now what the first call would, so that this is not taken for the task's run time."""
        with contextlib.suppress(ArgumentError):
            self._fit(0, list(self._signature.parameters))

    def named(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The same for every way of writing one call. Defaults are left out, since an object
        among them can read differently in each process."""
        given = self._signature.bind(*args, **kwargs).arguments
        parameters = self._signature.parameters
        return {name: value for name, value in given.items() if value != parameters[name].default}

    @cached_property
    def result_reader(self) -> Decoder:
        return payload.decoder(self._hint(self._signature.return_annotation))

    def write_result(self, value: object) -> str:
        return payload.encode_result(value, self.result_reader)

    @property
    def parameter_names(self) -> list[str]:
        return list(self._signature.parameters)

    def values_of(self, names: list[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """What one call gives to these parameters: one value, or a list for several names."""
        call = self._signature.bind(*args, **kwargs)
        call.apply_defaults()
        values = [call.arguments[name] for name in names]
        return values[0] if len(values) == 1 else values

    def read_result(self, text: str) -> Any:
        reader = self.result_reader
        try:
            return reader.decode(
                text if payload.is_pydantic(reader) else payload.plain_result(text)
            )
        except msgspec.ValidationError:  # The function did not keep to its own annotation.
            return msgspec.json.decode(payload.plain_result(text))

    def _readers_of(self, count: int, kwargs: Mapping[str, Any]) -> list[_Reader]:
        found = self._readers.get((count, *kwargs))
        return self._fit(count, list(kwargs)) if found is None else found

    def _fit(self, count: int, names: list[str]) -> list[_Reader]:
        """Checks one shape of call, once, and finds the type of each value in it."""
        try:
            self._signature.bind(*range(count), **dict.fromkeys(names))
        except TypeError as error:
            kind = ArgumentError if self._has_room(count, names) else UnknownArgument
            raise kind(f"{self.task}{self._signature} was called wrongly: {error}.") from None
        every = list(self._signature.parameters.values())
        in_order = [p for p in every if p.kind <= p.VAR_POSITIONAL]
        by_name = {p.name: p for p in every if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        placed = [in_order[min(place, len(in_order) - 1)] for place in range(count)]
        found = [(p.name, p) for p in placed] + [(n, by_name.get(n, every[-1])) for n in names]
        decoders = self._decoders
        decoders |= {p.name: self._reader(p) for _, p in found if p.name not in decoders}
        self._uses_pydantic = any(map(payload.is_pydantic, decoders.values()))
        if len(self._readers) > 1000:  # A function with **kwargs can be called in ever new shapes.
            self._readers.clear()
        readers = self._readers[count, *names] = [(name, decoders[p.name]) for name, p in found]
        return readers

    def _has_room(self, count: int, names: list[str]) -> bool:
        """Whether there is a parameter for each argument, though some may get none."""
        try:
            self._signature.bind_partial(*range(count), **dict.fromkeys(names))
        except TypeError:
            return False
        return True

    def _reader(self, parameter: inspect.Parameter) -> Decoder:
        hint = self._hint(parameter.annotation)
        optional = parameter.default is None and hint is not Any
        return payload.decoder(typing.Optional[hint] if optional else hint)  # noqa: UP045

    def _hint(self, annotation: Any) -> Any:
        if annotation is inspect.Parameter.empty:
            return Any
        function = inspect.unwrap(self._function)
        scope = getattr(function, "__globals__", None) or vars(inspect.getmodule(function))
        holder = type("Holder", (), {"__annotations__": {"value": annotation}})
        try:
            return typing.get_type_hints(holder, scope, scope, include_extras=True)["value"]
        # The name is imported only for type checkers.
        except (NameError, AttributeError, TypeError, SyntaxError):
            return Any

    def _compare(self, name: str, sent: Any, got: Any) -> None:
        if found := difference(sent, got):
            is_secret = looks_secret(name)
            before, after = (
                f"{HIDDEN if is_secret else shown(value)} ({type(value).__name__})"
                for value in found
            )
            raise ArgumentError(
                f"{self._what} would not arrive equal: JSON turns {before} into {after}. "
                + self._way_out(name)
            )

    def _way_out(self, name: str) -> str:
        parameters = self._signature.parameters
        # A name that has no parameter of its own goes to the last one, **kwargs.
        parameter = parameters.get(name) or list(parameters.values())[-1]
        if payload.is_pydantic(self._decoders[parameter.name]):
            return (
                "Pass the very type that the annotation names. A model must read back what it "
                "dumps, which an excluded field, a private attribute or a validator can prevent."
            )
        try:
            msgspec.json.Decoder(self._hint(parameter.annotation))
        except (TypeError, NameError) as error:
            return (
                f"The annotation of {name!r} cannot restore it: {str(error).rstrip('.')}. "
                "Change that type, or pass plain JSON data."
            )
        return "Annotate the parameter with its type, or pass plain JSON data."


def _as_one_value(args: Sequence[Any], kwargs: Mapping[str, Any]) -> object:
    if not args:
        return kwargs
    return {STAR: args, **kwargs} if kwargs else args


def _class_without_json(annotation: Any) -> type | None:
    from msgspec.inspect import CustomType, type_info

    found = type_info(annotation)
    if isinstance(found, CustomType) and not issubclass(found.cls, os.PathLike):
        return found.cls
    return None
