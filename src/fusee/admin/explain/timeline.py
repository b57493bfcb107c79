"""When schedules will run in a day, if each takes as long as it last did, and where they meet."""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from fusee.model import options as opts
from fusee.store.schedules.schedule_rows import ScheduleRow
from fusee.store.tallies import MINUTE
from fusee.timing.moments import DAY
from fusee.timing.rule import Rule

SLOT = 5 * MINUTE
SLOTS = DAY // SLOT
_STRIDE = 30 * MINUTE  # runs closer than a sixth of this are drawn as one band


class Span(NamedTuple):
    start: int
    end: int
    share: float  # 1 for a run; for a band of frequent runs, the part of it that they fill


class Lane(NamedTuple):
    name: str
    length: int | None  # of its last run
    spans: list[Span]


class Pile(NamedTuple):
    at: int
    names: list[str]


class _Stretch(NamedTuple):
    """Frequent due times that are `gap` apart, or a single one, whose gap is 0."""

    start: int
    end: int
    gap: int


@lru_cache(maxsize=1024)
def _times(rule: Rule, start: int) -> list[_Stretch]:
    found: list[_Stretch] = []
    at = rule.next_micros(start - 1)
    while at is not None and at < start + DAY:
        following = rule.next_micros(at)
        if following is None or following - at > _STRIDE // 6:
            found.append(_Stretch(at, at, gap=0))
        else:
            gap = following - at
            end = (at // _STRIDE + 1) * _STRIDE
            if found and found[-1].gap == gap and at - found[-1].end <= gap:
                at = found.pop().start
            found.append(_Stretch(at, end, gap))
            following = rule.next_micros(end - 1)
        at = following
    return found


def lane(row: ScheduleRow, start: int) -> Lane:
    length = max(0, row.last_end - row.last_run) if row.last_run and row.last_end else None
    rule, spans = row.plan.rule_for(row.name), []
    overlaps = opts.get(row.plan.options, "overlap") == "allow"
    free_from = 0
    for at, end, gap in _times(rule, start) if rule else ():
        if gap:
            share = 1.0 if row.plan.loops else min(1.0, (length or 0) / gap)
            spans.append(Span(at, min(end, start + DAY), share))
        elif overlaps or at >= free_from:
            free_from = at + (length or 0)
            spans.append(Span(at, min(free_from, start + DAY), 1.0))
    return Lane(row.name, length, spans)


def crowding(lanes: list[Lane], start: int) -> list[list[str]]:
    """For each slot, the most schedules that run at one instant in it.

    A band counts only if its runs fill half of it or more: short and frequent ones meet everything.
    """
    edges = sorted(
        edge
        for one in lanes
        for span in one.spans
        if span.share >= 0.5
        for edge in ((span.start, 1, one.name), (max(span.end, span.start + 1), -1, one.name))
    )
    slots: list[list[str]] = [[] for _ in range(SLOTS)]
    running: list[str] = []
    for (at, change, name), (until, _, _) in pairwise(edges):
        running = [*running, name] if change > 0 else _without(running, name)
        for slot in range((at - start) // SLOT, min(SLOTS, (until - 1 - start) // SLOT + 1)):
            if until > at and len(running) > len(slots[slot]):
                slots[slot] = running
    return slots


def _without(names: list[str], name: str) -> list[str]:
    place = names.index(name)
    return names[:place] + names[place + 1 :]


def piles(slots: list[list[str]], start: int, limit: int = 5) -> list[Pile]:
    """The worst meetings, each set of schedules once, at the first slot that has it."""
    found: list[Pile] = []
    for slot, names in sorted(enumerate(slots), key=lambda pair: -len(pair[1])):
        if len(names) < 2 or len(found) == limit:
            break
        if not any(set(names) <= set(pile.names) for pile in found):
            found.append(Pile(start + slot * SLOT, sorted(names)))
    return found
