"""Retry policies: how often a failed job runs again, and after what wait."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from fusee.errors import UsageError
from fusee.timing.durations import Duration, seconds
from fusee.timing.typed import shown

_LONGEST_WAIT = 100 * 365 * 86400.0


class Policy:
    """`jitter` is the largest part of each wait, from 0 to 1, that is taken off at random."""

    def __init__(self, retries: int, delay: Duration, cap: Duration | None, jitter: float) -> None:
        if type(retries) is not int or not 0 <= retries <= 1_000_000:
            raise UsageError(f"retries is {shown(retries)}; give a whole number up to a million.")
        if not isinstance(jitter, int | float) or not 0 <= jitter <= 1:
            raise UsageError(f"jitter is {shown(jitter)}; give a fraction from 0 to 1, as 0.2.")
        self.retries = retries
        self.delay = seconds(delay, "delay")
        self.cap = None if cap is None else seconds(cap, "cap")
        self.jitter = float(jitter)

    def growth(self, n: int) -> float:
        """The wait before retry `n`, as a multiple of `delay`."""
        raise NotImplementedError

    def wait(self, n: int) -> timedelta:
        """The wait before retry `n`, counted from 1."""
        if n < 1:
            raise UsageError(f"There is no retry {n}; retries are counted from 1.")
        wait = min(self.delay * self.growth(min(n, 100)), _LONGEST_WAIT)
        if self.cap is not None:
            wait = min(wait, self.cap)
        if self.jitter:
            import random

            wait *= 1 - self.jitter * random.random()
        return timedelta(seconds=wait)

    def to_data(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if value is not None}
        return {"policy": type(self).__name__.lower(), **fields}

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


class Fibonacci(Policy):
    """Waits 0, 1, 2, 3, 5, 8 … times `delay`."""

    def __init__(
        self,
        retries: int = 40,
        *,
        delay: Duration = 10,
        cap: Duration | None = None,
        jitter: float = 0,
    ) -> None:
        super().__init__(retries, delay, cap, jitter)

    def growth(self, n: int) -> float:
        low, high = 1, 2
        for _ in range(n - 2):
            low, high = high, low + high
        return low if n > 1 else 0


class Exponential(Policy):
    """Waits `delay`, then `factor` times as long at each retry."""

    def __init__(
        self,
        retries: int = 10,
        *,
        delay: Duration = 1,
        factor: float = 2,
        cap: Duration | None = None,
        jitter: float = 0,
    ) -> None:
        super().__init__(retries, delay, cap, jitter)
        if not isinstance(factor, int | float) or not 1 <= factor <= 100:
            raise UsageError(f"factor is {shown(factor)}; give a number from 1 to 100.")
        self.factor = float(factor)

    def growth(self, n: int) -> float:
        return self.factor ** (n - 1)


class Fixed(Policy):
    """Waits `delay` before every retry."""

    def __init__(
        self,
        delay: Duration = 10,
        *,
        retries: int = 10,
        cap: Duration | None = None,
        jitter: float = 0,
    ) -> None:
        super().__init__(retries, delay, cap, jitter)

    def growth(self, n: int) -> float:
        return 1


POLICIES: dict[str, Callable[..., Policy]] = {
    "fibonacci": Fibonacci,
    "exponential": Exponential,
    "fixed": Fixed,
}
DEFAULT = Fibonacci(40, cap=86400)


def policy_from(value: object) -> Policy:
    """A policy from a policy, a number of retries, or the table that `to_data` writes."""
    if isinstance(value, Fibonacci | Exponential | Fixed):
        return value
    if type(value) is int:
        return Fibonacci(value, cap=DEFAULT.cap)
    if isinstance(value, dict):
        fields = dict(value)
        make_policy = POLICIES.get(str(fields.pop("policy", "fibonacci")).lower())
        if make_policy and fields.keys() <= vars(make_policy()).keys():
            return make_policy(**fields)
    raise UsageError(
        f"retry is {shown(value)}; give a number of retries (0 for none), or a policy: "
        "Fibonacci, Exponential or Fixed, with retries, delay, cap and jitter."
    )
