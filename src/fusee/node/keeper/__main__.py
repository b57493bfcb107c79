"""The keeper's loop."""

import os
import sys
import time
from collections import deque
from typing import TYPE_CHECKING

from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Outcome
from fusee.model.nodes import messages as m
from fusee.node.keeper.children import Child, Children
from fusee.node.keeper.freezer import Freezer
from fusee.node.keeper.worker_starter import WorkerStarter
from fusee.system.clock import ticks
from fusee.system.files import access, filelock
from fusee.system.ipc.channel import Channel, close_handles, open_handle
from fusee.system.ipc.poller import Poller
from fusee.system.processes import ledger, signals, spawn, titles, tree

if TYPE_CHECKING:
    from fusee.node.keeper.runs import Runs

# The keeper reads the ledger once a second. When the supervisor says that a job may have a short
# deadline, it reads it more often for a while.
_IDLE = 1.0
_WATCHING = 0.05
_WATCH_FOR = 2.0


class Keeper:
    def __init__(self, channel: Channel[m.Request], poller: Poller) -> None:
        self._channel = channel
        self._poller = poller
        self._workers = WorkerStarter(poller, channel.send)
        self._starts: deque[tuple[m.StartWorker | m.StartCommand, list[int]]] = deque()
        self._watch_until = 0.0
        self._attached = False
        self._runs: Runs | None = None  # A node that runs no command loads no code for them.
        poller.watch(channel, self._receive)

    def _attach(self, order: m.Attach) -> None:
        filelock.wait_lock(os.open(order.lock, os.O_RDONLY))
        node_ledger = ledger.Ledger(order.ledger)
        node_ledger.keeper[ledger.SERIAL] = order.serial
        ledger.enter(node_ledger.keeper, os.getpid())
        self._children = Children(order.key, node_ledger)
        self._freezer = Freezer(self._children, order.freeze_limit)
        self._attached = True
        self._channel.send(m.Attached())

    def _receive(self) -> None:
        for order in self._channel.receive():
            match order:
                case m.Load():
                    self._workers.load(order)
                case m.Adopt():
                    self._workers.adopt()
                case m.Discard():
                    self._workers.discard()
                case m.Attach():
                    self._attach(order)
                case m.StartWorker():
                    self._starts.append((order, self._channel.take_handles(m.WORKER_HANDLES)))
                case m.StartCommand():
                    self._starts.append((order, []))
                case m.ResidentSlice() | m.Dismiss() if self._runs:
                    self._runs.order(order)
                case m.Terminate():
                    self._terminate(order)
                case m.Watch():
                    self._watch_until = time.monotonic() + _WATCH_FOR
                case m.Lease():
                    self._freezer.extend(order.until)
                case m.Drain():
                    self._children.ledger.keeper[ledger.DRAINING] = 1

    def _terminate(self, order: m.Terminate) -> None:
        child = self._children.by_serial.get(order.serial)
        if child and (not order.if_running or child.is_running(order.job)):
            grace = 0 if self._freezer.frozen else order.grace
            self._children.terminate(child, order.outcome, grace, order.job)
        elif child and self._runs:
            self._runs.withdraw(order.serial, order.job)
        for start in [start for start in self._starts if start[0].serial == order.serial]:
            self._starts.remove(start)
            close_handles(start[1])
            self._never_started(order.serial, Outcome(kinds.RETURNED))

    def _never_started(self, serial: int, outcome: Outcome) -> None:
        self._channel.send(m.Exited(serial, None, ticks(), outcome, 0, 0))

    def _start(self, order: m.StartWorker | m.StartCommand, handles: list[int]) -> None:
        if isinstance(order, m.StartCommand) and order.claim.is_too_late(ticks()):
            self._never_started(order.serial, Outcome(kinds.RETURNED))
            return
        child = None
        try:
            child = self._children.add(order.serial, isinstance(order, m.StartWorker))
            if isinstance(order, m.StartCommand):
                self._start_command(child, order)
            else:
                order.ledger, order.slot = self._children.ledger.path, child.index
                order.marker = ledger.marker(self._children.key, order.serial)
                given, handles = [*handles, *child.lifeline.handles()], []
                self._workers.start(child, order, given)
        except OSError as error:
            close_handles(handles)
            if child:
                self._children.remove(child)
            if isinstance(order, m.StartCommand) and not access.is_shortage(error):
                from fusee.node.keeper import commands

                self._never_started(order.serial, commands.not_started(error, order.options))
            else:
                self._never_started(order.serial, Outcome(kinds.RETURNED, error.strerror))

    def _start_command(self, child: Child, order: m.StartCommand) -> None:
        if self._runs is None:
            from fusee.node.keeper import runs

            self._runs = runs.Runs(self._poller, self._children, self._channel.send)
        self._runs.start(child, order)

    def step(self) -> float:
        """Does what is due, and returns the seconds until it must be called again."""
        exits = spawn.reap()
        if not self._attached:
            return _IDLE
        children, freezer = self._children, self._freezer
        for child in children.note_exits(exits):
            if self._runs:
                self._runs.note_exit(child)
        children.remember_descendants()
        waits = [freezer.check(), _WATCHING if time.monotonic() < self._watch_until else _IDLE]
        if not freezer.frozen:
            # Only a few start in one step, so that no deadline is missed meanwhile.
            for _ in range(min(len(self._starts), 32)):
                self._start(*self._starts.popleft())
            waits += [
                self._runs.serve_residents() if self._runs else None,
                children.check_deadlines(),
                0 if self._starts else None,
            ]
        for exited in children.finish():
            (self._runs.report_end if self._runs else self._channel.send)(exited)
        for notice in children.unkillable():
            self._channel.send(notice)
        if self._runs:
            if not self._channel.unsent:  # A stalled supervisor gets only the latest news, later.
                self._runs.send_news()
            waits.append(self._runs.seconds_until_news())
        waits.append(children.seconds_until_due())
        return min(wait for wait in waits if wait is not None)

    def kill_all(self) -> None:
        self._workers.close()
        while self._attached and not tree.kill(self._children.trees(), 1.0):
            spawn.reap()
        spawn.reap()
        if self._attached:
            # On Windows, a lifeline that is still held would end what finished jobs have left.
            for child in self._children.by_serial.values():
                child.lifeline.release()
        if self._runs:
            self._runs.close()


def main(handle: int) -> None:
    spawn.adopt_orphans()
    signals.resume_when_parent_dies()
    titles.show("keeper")
    poller = Poller()
    # Only the supervisor decides when to stop. These signals get a handler that does nothing, since
    # children would inherit SIG_IGN.
    poller.on_signals(dict.fromkeys(("SIGCHLD", "SIGTERM", "SIGINT", "SIGHUP"), lambda: None))
    keeper = Keeper(Channel(open_handle(handle), m.Request), poller)
    try:
        while True:
            step_at = keeper.step() + time.monotonic()
            # A step costs as much as a resident process's job, and none is needed within a slice.
            while poller.wait(step_at - time.monotonic()) and time.monotonic() < step_at:
                pass
    except EOFError:
        pass
    finally:
        keeper.kill_all()


if __name__ == "__main__":
    main(*spawn.inherited_handles(sys.argv[1:]))
    os._exit(0)
