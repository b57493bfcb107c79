"""Runs a node as a program: `fusee run` and `app.run()` both come here."""

import contextlib
import logging
import traceback
from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, NamedTuple

from fusee.alerts.monitor import AlertMonitor
from fusee.daemon import detach
from fusee.daemon.companions import Companion
from fusee.daemon.pidfile import PidFile, default_path, remember
from fusee.daemon.watching import Watcher
from fusee.errors import FuseeError, UsageError
from fusee.model.text.cleaning import printable
from fusee.node import journal
from fusee.node.code import Release
from fusee.node.settings import Hosting, Program, Settings, parse_options
from fusee.node.supervisor import Node
from fusee.system import sd_notify
from fusee.system.processes import background

if TYPE_CHECKING:
    from fusee.daemon.logs import Logs


def serve(provide: Program | Callable[[], Program], **options: Any) -> None:
    """Returns when the node has stopped or, with `detach`, once it is ready in the background.

    A function is called at the start and at each reload. It cannot travel to another process, so
    to detach with one, this process's command line is run again.
    """
    settings, hosting = parse_options(options)
    if not hosting.detach or detach.is_detached():
        _Service(provide if callable(provide) else lambda: provide, settings, hosting).run()
        return
    parsed = asdict(settings) | asdict(hosting)
    plain = {name: parsed[name] for name, value in options.items() if value is not None}
    plain |= {name: f"{plain[name] >> 10}k" for name in ("max_memory", "log_size") if name in plain}
    print("\n".join(detach.launch(None if callable(provide) else provide, plain)), flush=True)


class _Status(NamedTuple):
    """When any of these changes, systemd and the state file are told."""

    loads: int
    node_id: int
    stopping: bool


class _Service:
    """What surrounds a node's loop: its files, its companions, and those who wait to hear of it."""

    def __init__(
        self, provide: Callable[[], Program], settings: Settings, hosting: Hosting
    ) -> None:
        self._hosting = hosting
        node = Node(provide, settings, AlertMonitor)
        self._node = node
        self._companions = [Companion(argv, node.poller) for argv in hosting.companions]
        self._watcher = Watcher() if hosting.reload else None
        self._systemd = sd_notify.Notifier()
        self._logs: Logs | None = None
        self._pidfile: PidFile | None = None
        self._announced = False
        self._published: _Status | None = None
        if hosting.detach:  # Someone is waiting to hear how the start went.
            node.server_patience = 10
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
            if self._node.code.running:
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

        if not self._pidfile and (path := path_for(hosting.pidfile, "pid")):
            self._pidfile = PidFile(path)
            if program := self._node.code.program:
                remember(program, path)
        if self._logs and not self._logs.path and (path := path_for(hosting.log_file, "log")):
            self._logs.open(path)

    def _step(self) -> None:
        node, code = self._node, self._node.code
        self._systemd.step()
        for companion in self._companions:
            companion.check(may_start=not node.stopping)
        if self._watcher and code.program and (paths := self._watcher.changed(code.program)):
            journal.say(f"{paths[0]} has changed")
            node.reload()
        status = _Status(code.loads, node.member.id, node.stopping)
        if status != self._published:
            self._published = status
            self._publish()
        if not self._announced and all(one.first_lines_are_complete for one in self._companions):
            self._announce()

    def _publish(self) -> None:
        node, code = self._node, self._node.code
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
            self._pidfile.publish()

    def _announce(self) -> None:
        """Tells whoever started the node that it runs, if the log does not go to their console."""
        if self._announced:
            return
        self._announced = True
        logs = self._logs
        if not logs or not logs.path:
            return
        lines = [printable(line) for one in self._companions for line in one.first_lines]
        if self._hosting.detach and self._pidfile:
            started = f"The daemon is running as PID {self._pidfile.state.pid}."
            report = detach.StartReport([f"{started} Its log is {logs.path}.", *lines])
            logs.to_console(report.encode())
            logs.leave_console()
        else:
            for line in lines:
                logs.to_console(line)

    def _report_failure(self, error: Exception) -> None:
        """Where nobody watches the console, the error would otherwise be lost."""
        logs = self._logs
        if not logs:
            return
        text = str(error) if isinstance(error, FuseeError) else traceback.format_exc()
        printed = logs.last_output.decode(errors="replace").splitlines()
        if logs.path:
            journal.say(f"the node has ended: {text}", logging.ERROR, event="ended")
        if self._hosting.detach and not self._announced:
            lines = [text]
            if printed:
                lines += ["It printed:", *map(printable, printed)]
            is_usage_error = isinstance(error, UsageError)
            report = detach.StartReport(lines, failed=True, is_usage_error=is_usage_error)
            logs.to_console(report.encode())
        elif printed and self._hosting.log_file and not logs.path:
            logs.to_console("\n".join(printed))
