"""One declared task with the code behind it: its function, its signature and its keys."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from fusee.errors import ArgumentError, UsageError, suggest
from fusee.model import options as opts
from fusee.model.calls import keys
from fusee.model.calls.keys import CallKeys
from fusee.model.declarations.tasks import COMMAND, TaskSpec
from fusee.model.jobs import flow
from fusee.model.jobs.gates import NO_KEY
from fusee.timing.typed import shown

if TYPE_CHECKING:
    from fusee.model.calls.signature import Signature

Function = Callable[..., Any]
Around = Callable[[Any], AbstractContextManager[Any]]


class Parameters(NamedTuple):
    """Names the callable whose parameters a job's arguments fill."""

    function: Any
    skip: int = 0  # This many leading parameters, such as `self`, are not the job's.


class Handler:
    def __init__(
        self,
        spec: TaskSpec,
        function: Function | None = None,
        *,
        parameters: Parameters | None = None,
        key: Function | None = None,
        retry_on: tuple[type[BaseException], ...] = (),
        around: Sequence[Around] = (),
    ) -> None:
        """`parameters` are by default those of `function`. A command has neither."""
        self.spec = spec
        self.function = function
        self.parameters = parameters or (Parameters(function) if function else None)
        self.returned_by: Function | None = None  # Another callable may annotate the result.
        self.key = self._key_function(spec.options.get("key") if spec.kind == COMMAND else key)
        self.retry_on = retry_on
        self.around = around

    @cached_property
    def signature(self) -> "Signature":
        from fusee.model.calls.signature import Signature

        if self.spec.batch and self.function:
            from fusee.model.calls.items import ItemSignature

            return ItemSignature(self.spec.name, self.function)
        return Signature(self.spec.name, *(self.parameters or ()))

    @cached_property
    def result_signature(self) -> "Signature":
        from fusee.model.calls.signature import Signature

        return Signature(self.spec.name, self.returned_by) if self.returned_by else self.signature

    @cached_property
    def _secret_names(self) -> set[str]:
        if "pydantic" not in sys.modules or self.function is None:
            return set()
        return self.signature.secret_names()

    def full_spec(self) -> TaskSpec:
        """With what its annotations add. Those can be read only once its module is imported."""
        if not self._secret_names:
            return self.spec
        secret = [*self.spec.options.get("secret", ()), *sorted(self._secret_names)]
        return self.spec._replace(options=self.spec.options | {"secret": secret})

    def with_key(self, key: object) -> "Handler":
        """For `using(key=)`. The key is stored with the job, so no worker needs this function."""
        import copy

        changed = copy.copy(self)
        changed.key = self._key_function(key)
        return changed

    def _key_function(self, key: object) -> Function | None:
        """`key` is a function of the job's arguments, or names some of them."""
        if key is None or callable(key):
            return key
        if not isinstance(key, str | list | tuple):
            raise UsageError(
                f"key is {shown(key)}; give a function of the job's arguments, or the name of one."
            )
        if not (names := opts.COMMAND["key"](key, "key")):
            return None
        if self.parameters is None:
            return partial(_command_key, self.spec.name, names)
        parameters = self.signature.parameter_names
        if unknown := [name for name in names if name not in parameters]:
            hint = suggest(unknown[0], parameters) or " Give a function of the job's arguments."
            raise UsageError(f"{self.spec.name} has no parameter {unknown[0]!r} for its key.{hint}")
        return lambda *args, **kwargs: self.signature.values_of(names, args, kwargs)

    def keys(
        self, app: str, options: Mapping[str, Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> CallKeys:
        """The keys of one call. Every way of adding a job gets them here, so they all agree."""
        spec, limit = self.spec, None
        has_use_for_key = self.key and (spec.batch or any(map(options.get, flow.BY_KEY)))
        if has_use_for_key or spec.needs_key(options):
            limit = keys.number_for(self.key(*args, **kwargs)) if self.key else NO_KEY
        unique = opts.get(options, "unique")
        if not unique:
            return CallKeys(limit)
        identity = self.signature.named(args, kwargs) if unique is True else unique
        return self.keys_for(app, identity, limit)

    def keys_for(self, app: str, identity: object, limit: int | None = None) -> CallKeys:
        """The keys of a call that is a duplicate of all others with this `identity`."""
        spec = self.spec
        former = tuple([keys.unique_key(app, alias, identity) for alias in spec.names[1:]])
        return CallKeys(limit, keys.unique_key(app, spec.own_name, identity), former)


def _command_key(task: str, names: list[str], /, *args: Any, **kwargs: Any) -> list[object]:
    if missing := [name for name in names if name not in kwargs]:
        raise ArgumentError(
            f"The key of {task} is its argument {missing[0]!r}, which this call lacks. "
            f'Pass the arguments by name, as {{"{missing[0]}": 7}}.'
        )
    # PHP and the shell write one id now as 7 and now as "7", and mean the same.
    return [str(value) if type(value) is int else value for value in map(kwargs.get, names)]
