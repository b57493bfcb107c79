"""One declared task with the code behind it: its function, its signature and its keys."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.calls import keys
from fusee.model.calls.keys import CallKeys
from fusee.model.declarations.tasks import TaskSpec
from fusee.model.jobs.gates import NO_KEY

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
        self.key = key
        self.retry_on = retry_on
        self.around = around

    @cached_property
    def signature(self) -> "Signature":
        from fusee.model.calls.signature import Signature

        return Signature(self.spec.name, *(self.parameters or ()))

    @cached_property
    def result_signature(self) -> "Signature":
        from fusee.model.calls.signature import Signature

        return Signature(self.spec.name, self.returned_by) if self.returned_by else self.signature

    @cached_property
    def _secret_names(self) -> set[str]:
        if "pydantic" not in sys.modules or self.function is None:
            return set()
        return self.signature.secret_names() | self.result_signature.secret_names()

    def full_spec(self) -> TaskSpec:
        """With what its annotations add. Those can be read only once its module is imported."""
        if not self._secret_names:
            return self.spec
        secret = [*self.spec.options.get("secret", ()), *sorted(self._secret_names)]
        return self.spec._replace(options=self.spec.options | {"secret": secret})

    def with_key(self, key: object) -> "Handler":
        """For `using(key=)`. The key is stored with the job, so no worker needs this function."""
        import copy

        if key is not None and not callable(key):
            raise UsageError(
                f"key is a {type(key).__name__}; give a function of the job's arguments."
            )
        changed = copy.copy(self)
        changed.key = key
        return changed

    def keys(
        self, app: str, options: Mapping[str, Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> CallKeys:
        """The keys of one call. Every way of adding a job gets them here, so they all agree."""
        spec, limit = self.spec, None
        if (self.key or spec.keyed) and spec.gate_for(options):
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
