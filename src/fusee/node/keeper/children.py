"""The keeper's children, and how each is ended."""

import contextlib
from collections.abc import Iterator

from fusee.model import outcome as kinds
from fusee.model.deadlines import Deadline
from fusee.model.messages import Exited
from fusee.model.outcome import Outcome
from fusee.system.clock import lease_clock, ticks
from fusee.system.processes import ledger, tree
from fusee.system.processes.spawn import Lifeline
from fusee.timing.moments import SECOND

_RECHECK = 20_000  # between looks at a tree that is dying


class Child:
    def __init__(self, serial: int, index: int, slot: "memoryview[float]", is_worker: bool) -> None:
        self.serial = serial
        self.index = index
        self.slot = slot
        self.is_worker = is_worker
        self.lifeline = Lifeline()
        self.code: int | None = None
        self.finished = 0
        self.outcome: Outcome | None = None
        self.culprit = 0
        self.kill_at: int | None = None  # set once its whole tree must end
        self.asked = False
        slot[ledger.SERIAL] = serial  # before it starts, so that recovery knows its marker


class Children:
    def __init__(self, key: str, book: ledger.Ledger) -> None:
        self.key = key
        self.ledger = book
        self.by_serial: dict[int, Child] = {}
        self._free = list(range(ledger.SLOTS - 1, 0, -1))
        self._next_look = 0

    def add(self, serial: int, is_worker: bool) -> Child:
        index = self._free[-1]
        child = self.by_serial[serial] = Child(serial, index, self.ledger.slot(index), is_worker)
        self._free.pop()
        return child

    def trees(self, children: list[Child] | None = None) -> list[tree.Tree]:
        chosen = self.by_serial.values() if children is None else children
        return [ledger.tree_of(self.key, child.slot) for child in chosen]

    def note_exits(self, exits: list[tuple[int, int]]) -> None:
        codes = dict(exits)
        for child in self.by_serial.values():
            if child.code is None and (code := codes.get(int(child.slot[ledger.PID]))) is not None:
                child.code, child.finished = code, ticks()
                # What a job leaves behind on a normal exit is left on purpose.
                cut_short = code != 0 or child.slot[ledger.JOB] if child.is_worker else code < 0
                if cut_short and child.kill_at is None:
                    child.kill_at, child.asked = 0, True
                self._next_look = 0

    def terminate(self, child: Child, outcome: Outcome, grace: float, culprit: int = 0) -> None:
        """TERM now and KILL after the grace. A second call can only bring the KILL forward."""
        kill_at = ticks() + int(grace * SECOND)
        if child.kill_at is None and child.code is None:
            child.outcome, child.culprit, child.kill_at = outcome, culprit, kill_at
        elif child.kill_at is not None:
            child.kill_at = min(child.kill_at, kill_at)
        self._next_look = 0

    def check_deadlines(self) -> float | None:
        """Seconds until the next one."""
        now, soonest = ledger.job_clock(self.ledger.keeper), None  # the clock first; see the worker
        for child in self.by_serial.values():
            slot = child.slot
            if ends := slot[ledger.LOCK_ENDS]:
                if (left := ends - lease_clock()) <= 0:
                    lost = Outcome(
                        kinds.INTERRUPTED, "ended: a lock that it held could not be renewed"
                    )
                    self.terminate(child, lost, 0)
                else:
                    soonest = min(soonest or left, left)
            if child.kill_at is not None or not (at := slot[ledger.DEADLINE]):
                continue
            if at < now:
                outcome = Deadline(at, bool(slot[ledger.STALLS]), slot[ledger.LENGTH]).outcome()
                culprit = int(slot[ledger.CULPRIT] or slot[ledger.JOB])
                self.terminate(child, outcome, slot[ledger.GRACE], culprit)
            else:
                soonest = min(soonest or at, (at - now) / SECOND + 0.001)
        return soonest

    def finish(self) -> Iterator[Exited]:
        """Signals those that must end, and yields each child that is wholly dead."""
        now, everyone = ticks(), list(self.by_serial.values())
        over = [child for child in everyone if child.code is not None and child.kill_at is None]
        dying = [
            child
            for child in everyone
            if child.kill_at is not None
            and (
                not child.asked
                or child.code is not None
                or child.kill_at <= now
                or not child.slot[ledger.PID]
            )
        ]
        if dying and now >= self._next_look:
            with contextlib.suppress(OSError):  # no descriptor to read the process table with
                over += self._press(dying, now)
            self._next_look = ticks() + _RECHECK
        for child in over:
            job = int(child.slot[ledger.JOB])
            yield Exited(
                child.serial, child.code, child.finished or now, child.outcome, child.culprit, job
            )
            self.remove(child)

    def _press(self, dying: list[Child], now: int) -> list[Child]:
        if overdue := [child for child in dying if (child.kill_at or 0) <= now]:
            tree.kill(self.trees(overdue), 0.02)
        dead = []
        for child, alive in zip(dying, tree.members(self.trees(dying)), strict=True):
            if not child.asked:
                child.asked = True
                tree.ask_to_end(alive)
            if not alive and (child.code is not None or not child.slot[ledger.PID]):
                dead.append(child)
        return dead

    def next_look(self) -> float | None:
        """Seconds until `finish` has something to do."""
        waits = [
            _RECHECK
            if child.code is not None or not child.asked
            else max(_RECHECK, child.kill_at - ticks())
            for child in self.by_serial.values()
            if child.kill_at is not None
        ]
        return min(waits) / SECOND if waits else None

    def remove(self, child: Child) -> None:
        del self.by_serial[child.serial]
        child.lifeline.release()
        ledger.clear(child.slot)
        # Last in line: a worker that never started may yet write here.
        self._free.insert(0, child.index)
