"""Plans one turn's work: which job goes to which worker. It changes nothing until dispatched."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from itertools import islice

from fusee.model import keys
from fusee.model.outcome import Claim
from fusee.model.tasks import ASYNC, COMMAND, JobRules, TaskSpec
from fusee.node.dispatch.costs import Costs
from fusee.node.dispatch.workers import Worker
from fusee.node.settings import Settings
from fusee.store.jobs.claims import SOLO

TURN_JOBS = 2000
_EXPRESS_READ = 500
_BYTES_A_MICROSECOND = 200  # what carrying a payload costs


class Seat:
    __slots__ = ("claims", "cost", "express", "is_async", "shared", "worker")

    def __init__(self, worker: Worker, express: bool, is_async: bool, shared: bool) -> None:
        self.worker = worker
        self.express = express
        self.is_async = is_async
        self.shared = shared
        self.claims: list[Claim] = []
        self.cost = 0.0


class Seating:
    def __init__(
        self,
        workers: Collection[Worker],
        known: Mapping[str, TaskSpec],
        rules: Callable[[str, str | None], JobRules],
        costs: Costs,
        settings: Settings,
        command_room: tuple[int, int],
        has_suspect: Callable[[], bool],
    ) -> None:
        """`command_room` is for enqueued commands, and for all commands."""
        self._known, self._rules, self._costs, self._settings = known, rules, costs, settings
        self._has_suspect = has_suspect
        self._budget = costs.budget
        self._queued_commands, self._commands = command_room
        usable = [worker for worker in workers if worker.usable]
        # The one that worked last comes first, so that spare ones stay idle and can leave.
        self._idle = sorted((w for w in usable if not w.busy), key=lambda w: w.idle_since)
        self.pool_room = settings.workers - sum(w.busy and not w.express for w in workers)
        self._behind = [w for w in usable if len(w.slices) == 1 and w.quick and not w.express]
        self._loops = [
            Seat(w, w.express, True, True) for w in usable if w.tasks and not w.exclusive
        ]
        self._open: dict[bool, Seat | None] = {False: None, True: None}
        self._jobs_left = TURN_JOBS
        self._full: set[str] = set()
        self._suspect_given = False
        self.seats: list[Seat] = list(self._loops)
        self.commands: list[tuple[Claim, bool]] = []
        self.unseated: Counter[str] = Counter()  # what lacked a worker: "queue", "slow" or "quick"

    def may_start_suspect(self) -> bool:
        allowed, self._suspect_given = not self._suspect_given and not self._has_suspect(), True
        return allowed

    def wanted(self, lane: str) -> int:
        kind = lane[0]
        if self._jobs_left <= 0 or kind in self._full:
            return 0
        if kind != keys.WORKERS:
            room = (
                _EXPRESS_READ
                if kind == keys.SCHEDULES
                else min(self._queued_commands, self._commands)
            )
            return max(0, min(room, self._jobs_left))
        seats = max(0, min(len(self._idle), self.pool_room)) + len(self._behind) * (
            self.pool_room <= 0
        )
        time = seats * self._budget + (
            self._budget - seat.cost if (seat := self._open[False]) else 0
        )
        in_loops = sum(self._loop_room(seat) for seat in self._loops if not seat.express)
        if not (time or in_loops):
            self.unseated["queue"] += 1
            return 0
        jobs = max(seats, int(time / self._costs.of_lane.get(lane, self._budget))) + in_loops + 1
        return min(jobs, self._jobs_left)

    def place(self, lane: str, claims: list[Claim]) -> list[Claim]:
        express = lane[0] == keys.SCHEDULES
        sorts = {(claim.task, claim.options) for claim in claims}
        base = {sort: self._sharing_cost(*sort) for sort in sorts}
        placed: list[Claim] = []
        spent, place = 0.0, 0
        while place < len(claims):
            claim = claims[place]
            cost = base[claim.task, claim.options]
            cost += cost and claim.size / _BYTES_A_MICROSECOND
            before, seat = place, self._open[express]
            if seat and cost:
                spent -= seat.cost
                place = self._fill(seat, claims, place, base)
                spent += seat.cost
            if place == before:
                place += 1
                if self._seat(claim, express, cost):
                    spent += min(cost or self._budget, self._budget)
                elif express:  # a command behind it needs no worker
                    continue
                else:
                    self._full.add(lane[0])
                    break
            placed += claims[before:place]
        if placed:
            self._costs.of_lane[lane] = spent / len(placed)
        self._jobs_left -= len(placed)
        return placed

    def _fill(
        self, seat: Seat, claims: list[Claim], start: int, base: dict[tuple[str, str | None], float]
    ) -> int:
        """Adds jobs to a slice for as long as they fit. Returns the place of the next one."""
        room, end = self._budget - seat.cost, start
        same = next(iter(base.values())) if len(base) == 1 else None
        for claim in islice(claims, start, None):
            rest = same or base[claim.task, claim.options]
            cost = rest + claim.size / _BYTES_A_MICROSECOND
            if cost > room or not rest or claim.suspect:
                break
            room -= cost
            end += 1
        seat.claims += claims[start:end]
        seat.cost = self._budget - room
        return end

    def _sharing_cost(self, task: str, options: str | None) -> float:
        """The job's cost in a slice, or 0 if it cannot be in one with others."""
        if self._known[task].kind in (ASYNC, COMMAND) or self._rules(task, options).at_most_once:
            return 0
        return self._costs.of.get(task, self._costs.stranger)

    def _seat(self, claim: Claim, express: bool, cost: float) -> bool:
        kind = self._known[claim.task].kind
        if kind == COMMAND:
            return self._seat_command(claim, express)
        if kind == ASYNC:
            shared = (
                claim.suspect < SOLO and not self._rules(claim.task, claim.options).at_most_once
            )
            loops = (
                s for s in self._loops if shared and s.express == express and self._loop_room(s)
            )
            if seat := next(loops, None):
                seat.claims.append(claim)
                return True
        else:
            shared = bool(cost) and not claim.suspect
        if self._idle and (express or self.pool_room > 0):
            worker = self._idle.pop()
            self.pool_room -= not express
        elif self._behind and shared and kind != ASYNC and not express and self.pool_room <= 0:
            worker = self._behind.pop()
        else:
            slow = kind != ASYNC and (
                not shared or self._costs.of.get(claim.task, 0) > self._budget
            )
            self.unseated["queue" if not express else "slow" if slow else "quick"] += 1
            return False
        seat = Seat(worker, express, kind == ASYNC, shared)
        seat.claims.append(claim)
        seat.cost = cost
        self.seats.append(seat)
        if shared and kind == ASYNC:
            self._loops.append(seat)
        elif shared:
            self._open[express] = seat if cost < self._budget else None
        return True

    def _seat_command(self, claim: Claim, express: bool) -> bool:
        if self._commands <= 0 or not (express or self._queued_commands > 0):
            return False
        self._commands -= 1
        self._queued_commands -= not express
        self.commands.append((claim, express))
        return True

    def _loop_room(self, seat: Seat) -> int:
        return max(0, self._settings.concurrency - len(seat.worker.tasks) - len(seat.claims))
