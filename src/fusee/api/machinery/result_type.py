"""The type of a job's result, which makes `Job` and `Step` generic."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    # With a default, a bare `Job` passes a strict check. Python's own TypeVar has one from 3.13.
    from typing_extensions import TypeVar

    Result = TypeVar("Result", covariant=True, default=Any)
else:
    from typing import TypeVar

    Result = TypeVar("Result", covariant=True)
