"""Runs a node as a program: `fusee run` and `app.run()` both come here."""

import contextlib
import logging
import os
import traceback
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from fusee.alerts.monitor import AlertMonitor
from fusee.daemon import detach, last_run
from fusee.daemon.companions import Companion
from fusee.daemon.detach import Invocation, StartReport
from fusee.daemon.pidfile import PidFile, default_path
from fusee.daemon.restart import Handover, Origin, Predecessor, Restarts, RetiringNodes, Successor
from fusee.daemon.watching import Watcher
from fusee.errors import FuseeError, UsageError
from fusee.model.text import addresses, paths
from fusee.model.text.cleaning import printable
from fusee.node import journal
from fusee.node.code import LoadResult, Release
from fusee.node.settings import Hosting, Program, Settings, parse_options
from fusee.node.supervisor import Node
from fusee.system import sd_notify
from fusee.system.processes import background
from fusee.system.processes.identity import ProcessId

if TYPE_CHECKING:
    from fusee.daemon.logs import Logs


def serve(provide: Program | Callable[[], Program], **options: Any) -> None:
    """Returns when the node has stopped or, with `detach`, once it is ready in the background.

    A function is called at the start and at each reload. It cannot travel to another process, so
    to detach with one, this process's command line is run again.
    """
    settings, hosting = parse_options(options)
    parsed = asdict(settings) | asdict(hosting)
    plain = {name: parsed[name] for name, value in options.items() if value is not None}
    plain |= {name: f"{plain[name] >> 10}k" for name in ("max_memory", "log_size") if name in plain}
    program = None if callable(provide) else provide
    if hosting.detach and not detach.is_detached():
        print("\n".join(detach.launch(Invocation.of(program, plain))), flush=True)
        return
    # The code that a restart finds need not have the tasks that this code has.
    again = Invocation.of(program and replace(program, expects=frozenset()), plain)
    origin = Origin(again, paths.here(), dict(os.environ), is_detached=hosting.detach)
    _Service(provide if callable(provide) else lambda: provide, settings, hosting, origin).run()


class _Status(NamedTuple):
    """When any of these changes, systemd and the state file are told."""

    loads: int
    node_id: int
    stopping: bool
    failed_restart: LoadResult
    retiring: list[ProcessId]


class _Service:
    """What surrounds a node's loop: its files, its companions, and those who wait to hear of it."""

    def __init__(
        self, provide: Callable[[], Program], settings: Settings, hosting: Hosting, origin: Origin
    ) -> None:
        self._hosting = hosting
        self._origin = origin
        node = Node(provide, settings, AlertMonitor)
        self._node = node
        self._companions = [Companion(argv, node.poller) for argv in hosting.companions]
        self._watcher = Watcher() if hosting.reload else None
        self._systemd = sd_notify.Notifier()
        self._logs: Logs | None = None
        self._pidfile: PidFile | None = None
        self._announced = False
        self._published: _Status | None = None
        self._retiring = RetiringNodes()
        self._restarts = Restarts(self._start_successor, self._retiring)
        self._handover: Handover | None = None
        self._predecessor: Predecessor | None = None  # It is set until this node has taken over.
        if Predecessor.exists():
            self._predecessor = Predecessor(self._hear_handover, is_detached=hosting.detach)
        if hosting.detach or self._predecessor:  # Someone is waiting to hear how the start went.
            node.server_patience = 10
        self._pidfile_path: str | None = None
        if not origin.obstacle:
            node.signal_handlers["SIGUSR2"] = self._restarts.request
        node.must_linger = self._must_linger
        node.code.before_start = self._open_files
        node.on_step.append(self._step)

    def run(self) -> None:
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._release_pidfile)
            self._start_log(cleanup)
            try:
                with contextlib.ExitStack() as children:
                    if self._logs:
                        children.callback(self._logs.drain)
                    for companion in self._companions:
                        children.callback(companion.stop)
                    self._node.run()
            except Exception as error:
                self._report_failure(error)
                raise
            if self._node.code.running and not self._predecessor:
                self._announce()  # A short `drain` can end before its companions have printed.

    def _release_pidfile(self) -> None:
        if self._pidfile:
            self._pidfile.release()

    def _start_log(self, cleanup: contextlib.ExitStack) -> None:
        hosting = self._hosting
        log = journal.log
        to_file = bool(hosting.detach or hosting.log_file)
        as_json = hosting.log_format == "json"
        if log.level == logging.NOTSET:
            log.setLevel(logging.INFO)
        if hosting.detach:
            background.silence(background.STDIN)
        if to_file or as_json:
            from fusee.daemon.logs import Logs

            self._logs = Logs(as_json=as_json, to_file=to_file, size=hosting.log_size)
            cleanup.callback(self._logs.close)
        elif not log.hasHandlers():  # A program that has set up logging keeps its own handlers.
            handler = logging.StreamHandler()
            handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s %(message)s"))
            log.addHandler(handler)

    def _open_files(self, release: Release) -> None:
        """Their default places follow from the database, which only the loaded app can name."""
        hosting = self._hosting

        def path_for(given: str | None, suffix: str) -> str | None:
            if given or not hosting.detach:
                return given
            return default_path(release.database, release.name, suffix)

        self._pidfile_path = path_for(hosting.pidfile, "pid")
        if not (self._predecessor and self._predecessor.pidfile == self._pidfile_path):
            self._lock_pidfile()
        if self._logs and not self._logs.path and (path := path_for(hosting.log_file, "log")):
            self._logs.open(path)

    def _lock_pidfile(self) -> None:
        if self._pidfile_path and not self._pidfile:
            self._pidfile = PidFile(self._pidfile_path)
            if program := self._node.code.program:
                last_run.note_pidfile(program, self._pidfile_path)
                self._pidfile.state.origins = list(map(last_run.key_of, program.origins))

    def _step(self) -> None:
        node, code = self._node, self._node.code
        if self._predecessor and not self._take_over(self._predecessor):
            return
        self._systemd.step()
        if successor := self._restarts.check(stopping=node.stopping):
            self._hand_over(successor)
        for companion in self._companions:
            companion.check(may_start=not node.stopping)
        if self._watcher and code.program and (files := self._watcher.changed(code.program)):
            journal.say(f"{files[0]} has changed")
            node.reload()
        retiring = self._retiring.check(node.stop_requests)
        failure = self._restarts.last_failure
        status = _Status(code.loads, node.member.id, node.stopping, failure, retiring)
        if status != self._published:
            self._published = status
            self._publish(status)
        if not self._announced and all(one.first_lines_are_complete for one in self._companions):
            self._announce()

    def _start_successor(self) -> Successor:
        console = self._logs.console if self._logs else background.STDERR
        return Successor(self._origin, self._pidfile_path or "", console, self._node.poller.wake)

    def _hand_over(self, successor: Successor) -> None:
        report = successor.report
        assert report and report.process
        if not self._systemd.hand_over(report.process.pid):
            return
        journal.say(f"PID {report.process.pid} has taken over", event="replaced")
        self._node.retire()
        for companion in self._companions:  # The new node's own need their ports.
            companion.stop()
        if self._pidfile and self._pidfile.path == report.pidfile:
            self._pidfile.hand_over(report.process)
        else:
            self._release_pidfile()
        self._pidfile = None
        self._restarts.hand_over(successor, self._retiring.check(stop_requests=0))
        self._retiring.clear()

    def _hear_handover(self, handover: Handover) -> None:
        """Called from another thread, and perhaps while the node is still starting."""
        self._handover = handover
        if handover.is_cancelled:
            self._node.retire()
        self._node.poller.wake()

    def _take_over(self, predecessor: Predecessor) -> bool:
        """False until the old node has handed over."""
        if self._handover is None:  # As at a reload, the old workers stay until a new one is there.
            if cause := self._node.why_no_worker:
                predecessor.tell(StartReport([f"A worker could not start: {cause}."], failed=True))
                self._node.retire()
                return False
            if self._node.is_starting_a_worker:
                return False
        predecessor.tell(StartReport([], process=ProcessId.own(), pidfile=self._pidfile_path))
        if self._logs and self._hosting.detach:
            self._logs.leave_console()
        handover = self._handover
        if handover is None or handover.is_cancelled:
            return False
        self._predecessor = None
        self._retiring.add(list(filter(None, [*handover.retiring, handover.predecessor])))
        try:
            self._lock_pidfile()
        except FuseeError as error:  # It is too late to give up, since the old node has retired.
            journal.warn(str(error))
        return True

    def _must_linger(self) -> bool:
        """A stopped daemon outlasts its other nodes: systemd would kill them at its exit."""
        self._restarts.check(stopping=True)
        requests = self._node.stop_requests
        return self._restarts.is_under_way or bool(requests and self._retiring.check(requests))

    def _publish(self, status: _Status) -> None:
        node, code = self._node, self._node.code
        database = node.member.database
        place = last_run.Place(addresses.without_password(database.address), database.app)
        if code.program and not (node.stopping or node.settings.drain):
            last_run.note_place(code.program, place)
        if node.stopping:
            self._systemd.stopping()
        elif code.error:
            self._systemd.ready("the last reload failed")
        else:
            self._systemd.ready(f"node {node.member.id} is running")
        if self._pidfile:
            state = self._pidfile.state
            state.phase = "stopping" if node.stopping else "running"
            state.node = node.member.id
            state.log = self._logs.path if self._logs else None
            state.shutdown_timeout = node.settings.shutdown_timeout
            state.load_began, state.load_error = code.last_load
            state.database, state.app = place.database, place.app
            state.restart_obstacle = self._origin.obstacle
            state.restart_began, state.restart_error = status.failed_restart
            state.predecessor = self._handover.predecessor if self._handover else None
            state.retiring = status.retiring
            self._pidfile.publish()

    def _announce(self) -> None:
        """Tells whoever started the node that it runs, if the log does not go to their console."""
        if self._announced:
            return
        self._announced = True
        lines = [printable(line) for one in self._companions for line in one.first_lines]
        if self._pidfile:
            self._pidfile.state.announcement = lines
            self._pidfile.publish()
        logs = self._logs
        if not logs or not logs.path or self._handover:
            return
        if self._hosting.detach and self._pidfile:
            started = f"The daemon is running as PID {self._pidfile.state.pid}."
            report = StartReport([f"{started} Its log is {logs.path}.", *lines])
            logs.to_console(report.encode())
            logs.leave_console()
        else:
            for line in lines:
                logs.to_console(line)

    def _report_failure(self, error: Exception) -> None:
        """Where nobody watches the console, the error would otherwise be lost."""
        logs = self._logs
        text = str(error) if isinstance(error, FuseeError) else traceback.format_exc()
        printed = logs.last_lines() if logs else []
        if logs and logs.path:
            journal.say(f"the node has ended: {text}", logging.ERROR, event="ended")
        lines = [text, "It printed:", *map(printable, printed)] if printed else [text]
        report = StartReport(lines, failed=True, is_usage_error=isinstance(error, UsageError))
        if self._predecessor:
            self._predecessor.tell(report)
        elif logs and self._hosting.detach and not self._announced:
            logs.to_console(report.encode())
        elif logs and printed and self._hosting.log_file and not logs.path:
            logs.to_console("\n".join(printed))
