"""A batch task: each item is enqueued by itself, and the function gets many at once."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, overload

from fusee.api.task import Task

if TYPE_CHECKING:
    from fusee.api.job import Job

Item = TypeVar("Item")
R = TypeVar("R")


class BatchTask(Task[[Item], R], Generic[Item, R]):
    def __call__(self, items: list[Item], /) -> Any:  # type: ignore[override]
        """Calls the function here and now."""
        return super().__call__(items)  # type: ignore[arg-type]

    def enqueue_many(self, items: Iterable[Item]) -> list[Job[R]]:  # type: ignore[override]
        """One job for each item: all of them, or none."""
        return super().enqueue_many({"item": item} for item in items)

    async def aenqueue_many(self, items: Iterable[Item]) -> list[Job[R]]:  # type: ignore[override]
        return await super().aenqueue_many({"item": item} for item in items)


class BatchDecorator(Protocol):
    @overload
    def __call__(
        self, target: Callable[[list[Item]], Awaitable[None] | None], /
    ) -> BatchTask[Item, None]: ...
    @overload
    def __call__(
        self, target: Callable[[list[Item]], Sequence[R | Exception] | None], /
    ) -> BatchTask[Item, R]: ...
    @overload
    def __call__(
        self, target: Callable[[list[Item]], Awaitable[Sequence[R | Exception] | None]], /
    ) -> BatchTask[Item, R]: ...
