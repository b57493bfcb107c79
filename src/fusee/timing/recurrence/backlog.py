"""The due times that passed while nothing ran, found in bounded time however many they are."""

from collections.abc import Callable, Iterator
from itertools import islice

from fusee.timing.moments import SECOND

NextDue = Callable[[int], int | None]

EXACT_COUNT = 10_000
_PROBES = 1000
_CHUNK = 64
# The multiples of the golden ratio fall evenly, and keep in step with no calendar.
_GOLDEN = 0.6180339887498949


def backlog(next_due: NextDue, cursor: int, now: int, keep: int) -> tuple[int, list[int]]:
    """How many due times lie from `cursor`, itself one, to `now`; and the last `keep` of them."""
    times = [cursor, *islice(_walk(next_due, cursor, now), EXACT_COUNT)]
    if len(times) <= EXACT_COUNT:
        return len(times), times[max(0, len(times) - keep) :]
    last = _last(next_due, cursor, now, keep)
    spacing = (times[-1] - times[1]) // (EXACT_COUNT - 1)
    estimate = len(times) + _estimate(next_due, times[-1], now, spacing)
    return max(estimate, len(last)), last


def _walk(next_due: NextDue, after: int, until: int) -> Iterator[int]:
    while (due := next_due(after)) is not None and due <= until:
        yield due
        after = due


def _estimate(next_due: NextDue, after: int, until: int, width: int) -> int:
    """Count in short probes all over the span: its first hours may not be typical."""
    starts = (after + int(probe * _GOLDEN % 1 * (until - after)) for probe in range(_PROBES))
    found = sum(1 for start in starts for _ in _walk(next_due, start, start + width))
    return found * (until - after) // (width * _PROBES)


def _last(next_due: NextDue, cursor: int, end: int, keep: int) -> list[int]:
    """Rules only step forward, so go back in stretches that grow while they hold few times."""
    newest_first: list[int] = []
    width = SECOND
    while len(newest_first) < keep and end > cursor:
        start = max(cursor, end - width)
        chunk = list(islice(_walk(next_due, start, end), _CHUNK))
        if len(chunk) == _CHUNK:
            width //= 2
            continue
        newest_first += reversed(chunk)
        end = start
        if len(chunk) < _CHUNK // 4:
            width *= 2
    newest_first.append(cursor)
    return list(reversed(newest_first[:keep]))
