"""The due times that passed while nothing ran, found in bounded time however many they are."""

from collections.abc import Callable, Iterator
from itertools import islice

from fusee.timing.moments import SECOND

Next = Callable[[int], int | None]

EXACT_COUNT = 10_000
_PROBES = 1000
_CHUNK = 64
_GOLDEN = 0.6180339887498949  # its multiples fall evenly and keep in step with no calendar


def backlog(following: Next, cursor: int, now: int, keep: int) -> tuple[int, list[int]]:
    """How many due times lie from `cursor`, itself one, to `now`; and the last `keep` of them."""
    times = [cursor, *islice(_walk(following, cursor, now), EXACT_COUNT)]
    if len(times) <= EXACT_COUNT:
        return len(times), times[max(0, len(times) - keep) :]
    last = _last(following, cursor, now, keep)
    spacing = (times[-1] - times[1]) // (EXACT_COUNT - 1)
    return max(len(times) + _estimate(following, times[-1], now, spacing), len(last)), last


def _walk(following: Next, after: int, until: int) -> Iterator[int]:
    while (due := following(after)) is not None and due <= until:
        yield due
        after = due


def _estimate(following: Next, after: int, until: int, width: int) -> int:
    """Count in short probes all over the span: its first hours may not be typical."""
    starts = (after + int(probe * _GOLDEN % 1 * (until - after)) for probe in range(_PROBES))
    found = sum(1 for start in starts for _ in _walk(following, start, start + width))
    return found * (until - after) // (width * _PROBES)


def _last(following: Next, cursor: int, end: int, keep: int) -> list[int]:
    """Rules only step forward, so go back in stretches that grow while they hold few times."""
    newest_first: list[int] = []
    width = SECOND
    while len(newest_first) < keep and end > cursor:
        start = max(cursor, end - width)
        chunk = list(islice(_walk(following, start, end), _CHUNK))
        if len(chunk) == _CHUNK:
            width //= 2
            continue
        newest_first += reversed(chunk)
        end = start
        if len(chunk) < _CHUNK // 4:
            width *= 2
    return [*newest_first, cursor][:keep][::-1]
