"""What a job's options say about its place among the other jobs of its task."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fusee.errors import UsageError
from fusee.timing.durations import format_duration
from fusee.timing.moments import SECOND

OPTIONS = ("uses", "ordered", "fair", "debounce", "debounce_max")
# These hold for each key, if the task has a `key`.
BY_KEY = ("limit", "rate", "ordered", "fair", "debounce")
_DEBOUNCE_MAX_FACTOR = 10


class Flow(NamedTuple):
    uses: tuple[str, ...] = ()
    is_ordered: bool = False
    is_strict: bool = False  # A job that has failed for good keeps its place in the order.
    is_fair: bool = False
    debounce: int = 0  # These two are in microseconds.
    debounce_max: int = 0


NO_FLOW = Flow()


def flow_of(options: Mapping[str, Any]) -> Flow:
    if options.keys().isdisjoint(OPTIONS):
        return NO_FLOW
    debounce = options.get("debounce", 0)
    longest = options.get("debounce_max", _DEBOUNCE_MAX_FACTOR * debounce) if debounce else 0
    return Flow(
        uses=tuple(options.get("uses", ())),
        is_ordered=bool(options.get("ordered")),
        is_strict=options.get("ordered") == "strict",
        is_fair=bool(options.get("fair")),
        debounce=int(debounce * SECOND),
        debounce_max=int(longest * SECOND),
    )


def check_job(name: str, options: Mapping[str, Any]) -> None:
    """Refuses options that contradict each other, for a task or for one of its jobs."""
    if not (debounce := options.get("debounce")):
        return
    if options.get("unique"):
        raise UsageError(
            f"{name} has both debounce and unique. With unique the first call's arguments win, and "
            "with debounce the last one's; keep one of them."
        )
    if options.get("debounce_max", debounce) < debounce:
        raise UsageError(
            f"{name} has debounce_max={format_duration(options['debounce_max'])}, which is less "
            f"than its debounce of {format_duration(debounce)}; give at least that."
        )


def check_task(
    name: str, options: Mapping[str, Any], *, has_key: bool, is_batch: bool = False
) -> None:
    check_job(name, options)
    if "debounce_max" in options and "debounce" not in options:
        raise UsageError(f"{name} has debounce_max but no debounce; add that, as '2s'.")
    if options.get("fair") and not has_key:
        raise UsageError(f"{name} is fair but has no key; add one that says whose job each is.")
    if has_key and not is_batch and not any(options.get(option) for option in BY_KEY):
        raise UsageError(
            f"{name} has a key but nothing to apply it to; add one of {', '.join(BY_KEY)}."
        )
