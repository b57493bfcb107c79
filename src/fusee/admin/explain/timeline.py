"""When schedules will run in a day, if each takes as long as it last did, and where they meet."""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from fusee.admin.explain.forecast import Forecast, UnderWay
from fusee.model import states
from fusee.store.catalog import Catalog
from fusee.store.database import Database
from fusee.store.db.dialects.base import Session
from fusee.store.queries import schedule_search
from fusee.store.queries.schedule_search import Longest
from fusee.store.schedules.schedule_rows import ScheduleRow
from fusee.store.tallies import MINUTE
from fusee.timing.moments import DAY, from_micros, to_micros
from fusee.timing.rule import Rule

LAST_DAY = 366
_LANES = 40
_MOST_PILES = 5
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
    """Schedules that run at the same time."""

    at: int
    names: list[str]


class Day(NamedTuple):
    start: int
    lanes: list[Lane]
    slots: list[list[str]]
    piles: list[Pile]
    active: int  # schedules that are on, of which only the longest have a lane
    never_ran: int  # so nobody knows what they will meet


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


def day_of(database: Database, day: int, search: str) -> Day:
    """The 24 hours from the start of this hour, so many days from now."""
    app = database.app

    def read(db: Session) -> tuple[int, Longest, list[Lane]]:
        found = schedule_search.longest(db, app, schedule_search.matching(db, app, search), _LANES)
        now = db.now()
        hour = from_micros(now).astimezone().replace(minute=0, second=0, microsecond=0)
        start = to_micros(hour) + day * DAY
        return start, found, _lanes(db, Catalog(app), found.rows, now, start)

    start, found, lanes = database.read(read)
    slots = crowding(lanes, start)
    return Day(start, lanes, slots, piles(slots, start), found.active, found.never_ran)


def _under_way(db: Session, rows: list[ScheduleRow]) -> dict[int, UnderWay]:
    found = {row.id: UnderWay([], []) for row in rows}
    for schedule, state, started, due in schedule_search.unfinished_runs(db, list(found)):
        if state == states.RUNNING:
            found[schedule].started.append(started)
        else:
            found[schedule].waiting.append(due)
    return found


def _length(row: ScheduleRow) -> int | None:
    return max(0, row.last_end - row.last_run) if row.last_run and row.last_end else None


def _lanes(
    db: Session, catalog: Catalog, rows: list[ScheduleRow], now: int, start: int
) -> list[Lane]:
    under_way = _under_way(db, rows)
    # For a later day, it begins early enough to meet the runs that reach into that day.
    lead = min(DAY, 2 * max([0, *(_length(row) or 0 for row in rows)]))
    since = max(now, start - lead)
    forecast, runs, bands = Forecast(since), {}, {}
    for row in rows:
        bands[row.id] = _bands(row, start, since)
        if bands[row.id] is not None:
            continue
        if since == now:
            cursor, jobs = row.next_run, under_way[row.id]
        else:
            is_put_off = row.next_run is None or row.next_run >= since
            cursor = row.next_run if is_put_off else row.plan.next_after(row.name, since - 1)
            jobs = UnderWay([], [])
        if row.is_data:
            terms = catalog.terms(db, row.task_name, row.call_options)
        else:
            terms = catalog.terms(db, row.name, row.plan.job_options)
        runs[row.id] = forecast.add(row, terms, _length(row) or 0, cursor, jobs)
    forecast.play(start + DAY)

    lanes = []
    for row in rows:
        spans = bands[row.id] or [Span(run.start, run.end, 1.0) for run in runs.get(row.id, ())]
        if row.last_run and row.last_end and all(span.start >= row.last_end for span in spans):
            spans.insert(0, Span(row.last_run, row.last_end, 1.0))
        spans = [
            Span(max(span.start, start), min(span.end, start + DAY), span.share)
            for span in spans
            if span.end > start or span.start == start
        ]
        lanes.append(Lane(row.name, _length(row), spans))
    return lanes


def _bands(row: ScheduleRow, start: int, since: int) -> list[Span] | None:
    """For a schedule whose runs are too many to draw one by one, or too slight to matter."""
    rule, length = row.plan.rule_for(row.name), _length(row) or 0
    stretches = _times(rule, start) if rule else []
    if not any(one.gap and (one.gap < MINUTE or length < one.gap / 2) for one in stretches):
        return None
    first = max(since, row.next_run or 0)
    spans = []
    for at, end, gap in stretches:
        if gap and end > first:
            spans.append(
                Span(max(at, first), end, 1.0 if row.plan.loops else min(1.0, length / gap))
            )
        elif not gap and at >= first:
            spans.append(Span(at, at + length, 1.0))
    return spans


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
    running: list[str] = []  # A schedule that overlaps itself is in it more than once.
    for (at, change, name), (until, _, _) in pairwise(edges):
        running = [*running, name] if change > 0 else _without(running, name)
        for slot in range((at - start) // SLOT, min(SLOTS, (until - 1 - start) // SLOT + 1)):
            if until > at and len(running) > len(slots[slot]):
                slots[slot] = running
    return slots


def _without(names: list[str], name: str) -> list[str]:
    place = names.index(name)
    return names[:place] + names[place + 1 :]


def piles(slots: list[list[str]], start: int) -> list[Pile]:
    """The worst meetings, each set of schedules once, at the first slot that has it."""
    found: list[Pile] = []
    for slot, names in sorted(enumerate(slots), key=lambda pair: -len(pair[1])):
        if len(names) < 2 or len(found) == _MOST_PILES:
            break
        if not any(set(names) <= set(pile.names) for pile in found):
            found.append(Pile(start + slot * SLOT, sorted(names)))
    return found
