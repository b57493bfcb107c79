"""Plays the scheduler forward: when runs will start, if each takes as long as the last one did.

What becomes of a due time is decided by `due.fire`, as it is in a node.
"""

import heapq
from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from fusee.model import options as opts
from fusee.model.jobs.gates import Gate
from fusee.model.schedules import due
from fusee.store.catalog import Terms
from fusee.store.schedules.schedule_rows import ScheduleRow


@dataclass
class Run:
    start: int
    end: int


class UnderWay(NamedTuple):
    """A schedule's unfinished jobs."""

    started: list[int]  # when each running one did
    waiting: list[int]  # when each of the others is due


class _Event(IntEnum):
    END = 0
    READY = 1
    DUE = 2


@dataclass
class _Schedule:
    row: ScheduleRow
    length: int
    limits: dict[Gate | str, int]  # of its gate and, by name, of its resources
    shared: set[str]  # Its own runs do not count against it in these resources.
    runs: list[Run] = field(default_factory=list)
    running: list[Run] = field(default_factory=list)
    waiting: int = 0


class Forecast:
    def __init__(self, since: int) -> None:
        self._since = since
        self._schedules: list[_Schedule] = []
        self._events: list[tuple[int, _Event, int]] = []  # a heap; the last is a schedule's index
        self._queue: list[int] = []  # the schedules of the runs that wait for a place, in order
        self._taken: Counter[Gate | str] = Counter()

    def add(
        self, row: ScheduleRow, terms: Terms, length: int, cursor: int | None, under_way: UnderWay
    ) -> list[Run]:
        """Gives the list that `play` fills with its runs."""
        index = len(self._schedules)
        limits: dict[Gate | str, int] = {
            one.name: one.limit for one in terms.resources if one.limit is not None
        }
        if terms.gate and terms.gate.limit:
            limits[terms.gate] = terms.gate.limit
        shared = {one.name for one in terms.resources if one.shared_by}
        schedule = _Schedule(row, length, limits, shared, waiting=len(under_way.waiting))
        self._schedules.append(schedule)
        for started in under_way.started:
            self._start(index, Run(started, max(started + length, self._since)))
        for moment in under_way.waiting:
            heapq.heappush(self._events, (max(moment, self._since), _Event.READY, index))
        if cursor is not None:
            heapq.heappush(self._events, (cursor, _Event.DUE, index))
        return schedule.runs

    def play(self, until: int) -> None:
        events = self._events
        while events and (moment := events[0][0]) < until:
            now, cursors = max(moment, self._since), {}
            while events and events[0][0] <= now:
                time, event, index = heapq.heappop(events)
                if event is _Event.DUE:
                    cursors[index] = time
                elif event is _Event.READY:
                    self._queue.append(index)
                else:
                    self._end_runs(self._schedules[index], now)
            self._start_waiting(now)
            # A node fires in one turn all that are due, so none of them sees the others' new runs.
            busy = {index: self._busy(self._schedules[index], now) for index in cursors}
            for index, cursor in cursors.items():
                self._fire(index, cursor, now, busy[index])
            self._start_waiting(now)

    def _busy(self, schedule: _Schedule, now: int) -> due.Busy:
        running = len(schedule.running)
        any_job = 1 if running or schedule.waiting else 0
        busy = due.Busy(running, schedule.waiting, oldest=any_job, since=now)
        if limit := schedule.limits.get(group := schedule.row.plan.options.get("group", "")):
            waiting = sum(group in self._schedules[index].limits for index in self._queue)
            if self._taken[group] + waiting >= limit:
                return busy.in_group(due.Busy(self._taken[group], waiting, oldest=1, since=now))
        return busy

    def _fire(self, index: int, cursor: int, now: int, busy: due.Busy) -> None:
        schedule = self._schedules[index]
        row = schedule.row
        firing = due.fire(row.name, row.plan, cursor, now, busy, row.backoff)
        if firing.runs and opts.get(row.plan.options, "overlap") == "replace":
            for run in schedule.running:
                run.end = now
            self._end_runs(schedule, now)
            schedule.waiting -= self._queue.count(index)
            self._queue = [other for other in self._queue if other != index]
        schedule.waiting += len(firing.runs)
        self._queue += [index] * len(firing.runs)
        if firing.next_run is not None:
            heapq.heappush(self._events, (firing.next_run, _Event.DUE, index))

    def _end_runs(self, schedule: _Schedule, now: int) -> None:
        for run in [run for run in schedule.running if run.end <= now]:
            schedule.running.remove(run)
            self._taken.subtract(schedule.limits.keys())

    def _start_waiting(self, now: int) -> None:
        for index in dict.fromkeys(self._queue):
            schedule = self._schedules[index]
            while index in self._queue and self._has_room(schedule):
                self._queue.remove(index)
                schedule.waiting -= 1
                self._start(index, Run(now, now + schedule.length))

    def _has_room(self, schedule: _Schedule) -> bool:
        own = len(schedule.running)
        return all(
            self._taken[place] - (own if place in schedule.shared else 0) < limit
            for place, limit in schedule.limits.items()
        )

    def _start(self, index: int, run: Run) -> None:
        schedule = self._schedules[index]
        schedule.runs.append(run)
        schedule.running.append(run)
        self._taken.update(schedule.limits.keys())
        heapq.heappush(self._events, (run.end, _Event.END, index))
