"""The keeper's children, and how each is ended.

A child that succeeds is reported at once, and what it leaves running is left alone. A child that
fails, crashes or is terminated is reported only when its whole process tree is dead. A worker whose
job unwinds at a timeout or a cancel, and leaves nothing behind, gets a reprieve and lives on.
"""

import contextlib
from collections.abc import Iterator

from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.deadlines import Deadline
from fusee.model.jobs.outcome import Outcome
from fusee.model.nodes.messages import Exited, Unkillable
from fusee.system.clock import lease_clock, ticks
from fusee.system.processes import ledger, tree
from fusee.system.processes.identity import Process
from fusee.system.processes.ledger import Reprieve
from fusee.system.processes.spawn import Lifeline
from fusee.timing.moments import SECOND

# Reading the process table is slow, so it is read at most this often.
_DYING_SCAN_INTERVAL = SECOND // 50
_RUNNING_SCAN_INTERVAL = SECOND
_UNKILLABLE_AFTER = SECOND
_OFFERS = {
    kinds.TIMEOUT: Reprieve.OFFERED_AT_DEADLINE,
    kinds.STALLED: Reprieve.OFFERED_AT_DEADLINE,
    kinds.CANCELLED: Reprieve.OFFERED_AT_CANCEL,
}


class Child:
    def __init__(
        self, serial: int, index: int, slot: "memoryview[float]", *, is_worker: bool
    ) -> None:
        self.serial = serial
        self.index = index  # This is the number of its slot in the ledger.
        self.slot = slot
        self.is_worker = is_worker
        self.lifeline = Lifeline()
        self.exit_code: int | None = None
        self.exited_at = 0
        self.outcome: Outcome | None = None  # Why the keeper ended it, if it did.
        self.culprit = 0  # The job that this outcome is about.
        self.kill_at: int | None = None  # It is set once the child's whole tree must end.
        self.term_sent = False
        self.may_stay = False  # It was offered a reprieve.
        self.killed_at = 0  # When its tree first got KILL.
        self.unkillable: list[int] = []  # The PIDs that the supervisor has been told of.
        # What a failed command leaves running has this many seconds between TERM and KILL.
        self.grace = 0.0
        self.seen: list[Process] = []  # The members of its tree at the last scan.
        # The serial is written before the child starts, so that recovery can find it by its marker.
        slot[ledger.SERIAL] = serial

    @property
    def pid(self) -> int:
        """It is 0 until the process has started."""
        return int(self.slot[ledger.PID])

    @property
    def job(self) -> int:
        return int(self.slot[ledger.JOB])

    @property
    def has_exited(self) -> bool:
        return self.exit_code is not None

    def is_running(self, job: int) -> bool:
        return self.job == job and self.slot[ledger.REPRIEVE] != Reprieve.GRANTED

    def must_be_killed(self, now: int) -> bool:
        return self.kill_at is not None and self.kill_at <= now

    def needs_scan(self, now: int) -> bool:
        """A dying child needs none while it has had its TERM and is still using its grace."""
        if self.kill_at is None:
            return False
        if self.slot[ledger.REPRIEVE] == Reprieve.ASKED:
            return True
        return not self.term_sent or self.has_exited or self.must_be_killed(now) or not self.pid

    @property
    def is_alone(self) -> bool:
        return [process.pid for process in self.seen] == [self.pid]

    def offer_reprieve(self) -> None:
        """Not if TERM goes to other processes too, which the app may count on for later jobs."""
        offer = _OFFERS.get(self.outcome.kind) if self.outcome else None
        if offer and self.is_worker and self.culprit == self.job and self.is_alone:
            self.slot[ledger.REPRIEVE] = offer
            self.may_stay = True

    def answer_reprieve(self, now: int) -> None:
        if self.may_stay and self.is_alone and not self.must_be_killed(now):
            self.outcome, self.culprit, self.kill_at = None, 0, None
            self.term_sent = False
            self.slot[ledger.REPRIEVE] = Reprieve.GRANTED
        else:
            self.slot[ledger.REPRIEVE] = Reprieve.NONE
        self.may_stay = False


class Children:
    def __init__(self, key: str, node_ledger: ledger.Ledger) -> None:
        self.key = key
        self.ledger = node_ledger
        self.by_serial: dict[int, Child] = {}
        self._free_slots = list(range(ledger.SLOTS - 1, 0, -1))  # The last one is used next.
        self._next_dying_scan = 0
        self._next_running_scan = 0

    def add(self, serial: int, is_worker: bool) -> Child:
        index = self._free_slots[-1]
        child = Child(serial, index, self.ledger.slot(index), is_worker=is_worker)
        self._free_slots.pop()  # This comes second, since making a child can raise OSError.
        self.by_serial[serial] = child
        return child

    def trees(self, children: list[Child] | None = None) -> list[tree.Tree]:
        chosen = self.by_serial.values() if children is None else children
        return [ledger.tree_of(self.key, child.slot)._replace(seen=child.seen) for child in chosen]

    def note_exits(self, exits: list[tuple[int, int]]) -> list[Child]:
        """Takes the PID and the exit code of each process that has ended. Returns the children."""
        codes, exited = dict(exits), []
        for child in self.by_serial.values() if codes else ():
            code = codes.get(int(child.slot[ledger.PID]))
            if code is None or child.has_exited:
                continue
            child.exit_code = code
            child.exited_at = ticks()
            if child.kill_at is None and _is_crash(child, code):
                # What it leaves behind gets no TERM and no grace.
                child.kill_at = 0
                child.term_sent = True
            self._next_dying_scan = 0
            exited.append(child)
        return exited

    def end_leftovers(self, child: Child) -> None:
        """For a command whose attempt has failed. Nothing happens until it has exited."""
        if child.has_exited and child.kill_at is None and self._may_have_leftovers(child):
            child.kill_at = ticks() + int(child.grace * SECOND)

    def _may_have_leftovers(self, child: Child) -> bool:
        try:
            return tree.may_have_members(self.trees([child])[0], child.pid)
        except OSError:  # No descriptor is left to read the process table.
            return True

    def terminate(self, child: Child, outcome: Outcome, grace: float, culprit: int = 0) -> None:
        """Orders TERM now and KILL after the grace. A second call can only bring KILL forward."""
        kill_at = ticks() + int(grace * SECOND)
        if child.kill_at is not None:
            child.kill_at = min(child.kill_at, kill_at)
            if culprit != child.culprit:  # The worker is to end for another reason too.
                child.may_stay = False
        elif not child.has_exited:
            child.outcome = outcome
            child.culprit = culprit
            child.kill_at = kill_at
        self._next_dying_scan = 0

    def check_deadlines(self) -> float | None:
        """Terminates each child that is past a deadline. Returns the seconds until the next one."""
        # The clock is read before the slots. A worker clears its deadline and then reads the clock,
        # so if we see a job as late, its worker does too and starts no other job.
        now = ledger.job_clock(self.ledger.keeper)
        waits = []
        for child in self.by_serial.values():
            slot = child.slot
            if lock_ends := slot[ledger.LOCK_ENDS]:
                lock_time_left = lock_ends - lease_clock()
                if lock_time_left > 0:
                    waits.append(lock_time_left)
                else:
                    reason = "ended: a lock that it held could not be renewed"
                    self.terminate(child, Outcome(kinds.INTERRUPTED, reason), grace=0)
            if 0 < slot[ledger.STEP_ENDS] < now:
                self._free_event_loop(child)
            at = slot[ledger.DEADLINE]
            if not at or child.kill_at is not None:
                continue
            if at >= now:
                waits.append((at - now) / SECOND + 0.001)
            else:
                deadline = Deadline(
                    at, stalls=bool(slot[ledger.STALLS]), length=slot[ledger.LENGTH]
                )
                culprit = int(slot[ledger.CULPRIT]) or child.job
                self.terminate(child, deadline.outcome(), slot[ledger.GRACE], culprit)
        return min(waits, default=None)

    def _free_event_loop(self, child: Child) -> None:
        """The jobs that wait for the loop can run nowhere else until their worker is dead."""
        culprit = f"job {child.job}" if child.job else "a task that a job had left running"
        outcome = Outcome(kinds.INTERRUPTED, f"interrupted: {culprit} was blocking the event loop")
        self.terminate(child, outcome, grace=0, culprit=child.job)

    def remember_descendants(self) -> None:
        """Notes each running job's processes, where an orphan cannot be known by its marker."""
        if not tree.MARKER_MAY_BE_HIDDEN or ticks() < self._next_running_scan:
            return
        busy = [child for child in self.by_serial.values() if child.job]
        if busy:
            with contextlib.suppress(OSError):  # No descriptor is left to read the process table.
                self._scan(busy)
            self._next_running_scan = ticks() + _RUNNING_SCAN_INTERVAL

    def finish(self) -> Iterator[Exited]:
        """Signals the children that must end. Reports and removes each one that is finished."""
        now = ticks()
        everyone = list(self.by_serial.values())
        finished = [child for child in everyone if child.has_exited and child.kill_at is None]
        dying = [child for child in everyone if child.needs_scan(now)]
        if dying and now >= self._next_dying_scan:
            with contextlib.suppress(OSError):  # No descriptor is left to read the process table.
                finished += self._signal(dying, now)
            self._next_dying_scan = ticks() + _DYING_SCAN_INTERVAL
        for child in finished:
            exited_at = child.exited_at or now
            yield Exited(
                child.serial, child.exit_code, exited_at, child.outcome, child.culprit, child.job
            )
            self.remove(child)

    def _signal(self, dying: list[Child], now: int) -> list[Child]:
        """Sends the TERM or KILL that is due, and returns the children whose whole tree is dead."""
        overdue = [child for child in dying if child.must_be_killed(now)]
        if overdue:
            for child in overdue:
                child.killed_at = child.killed_at or now
            tree.kill(self.trees(overdue), patience=0.02)
        self._scan(dying)
        dead = []
        for child in dying:
            if not child.term_sent:
                child.term_sent = True
                child.offer_reprieve()
                tree.ask_to_end(child.seen)
            elif child.slot[ledger.REPRIEVE] == Reprieve.ASKED:
                child.answer_reprieve(now)
            if not child.seen and (child.has_exited or not child.pid):
                dead.append(child)
        return dead

    def unkillable(self) -> Iterator[Unkillable]:
        """Such a process waits for a disk or a network share, or belongs to another user."""
        for child in self.by_serial.values():
            if child.killed_at and ticks() - child.killed_at > _UNKILLABLE_AFTER:
                pids = sorted(process.pid for process in child.seen)
                if pids and pids != child.unkillable:
                    child.unkillable = pids
                    yield Unkillable(child.serial, pids)

    def _scan(self, children: list[Child]) -> None:
        for child, members in zip(children, tree.members(self.trees(children)), strict=True):
            child.seen = members

    def seconds_until_due(self) -> float | None:
        """How long it is until `finish` has something to do, if no child exits meanwhile."""
        waits = []
        for child in self.by_serial.values():
            if child.kill_at is None:
                continue
            if child.has_exited or child.may_stay or not child.term_sent:
                waits.append(_DYING_SCAN_INTERVAL)
            else:
                waits.append(max(_DYING_SCAN_INTERVAL, child.kill_at - ticks()))
        return min(waits) / SECOND if waits else None

    def remove(self, child: Child) -> None:
        del self.by_serial[child.serial]
        child.lifeline.release()
        ledger.clear(child.slot)
        # The slot is reused last, since a worker that never started may yet write to it.
        self._free_slots.insert(0, child.index)


def _is_crash(child: Child, exit_code: int) -> bool:
    if child.is_worker:
        return exit_code != 0 or child.job != 0 or bool(child.slot[ledger.CONCURRENT])
    return exit_code < 0  # A command may fail with any code, and has crashed only if it was killed.
