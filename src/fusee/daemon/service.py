"""Runs a node as a program: `fusee run` and `app.run()` both come here."""

import contextlib
import logging
import traceback
from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from fusee.alerts.watch import Alerts
from fusee.daemon import detach
from fusee.daemon.companions import Companion
from fusee.daemon.pidfile import PidFile, default_path, remember
from fusee.daemon.watching import Watcher
from fusee.errors import FuseeError, UsageError
from fusee.model.text import printable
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


class _Service:
    """What surrounds a node's loop: its files, its companions, and those who wait to hear of it."""

    def __init__(
        self, provide: Callable[[], Program], settings: Settings, hosting: Hosting
    ) -> None:
        self._hosting = hosting
        self._node = node = Node(provide, settings, Alerts)
        self._companions = [Companion(argv, node.poller) for argv in hosting.companions]
        self._watcher = Watcher() if hosting.reload else None
        self._manager = sd_notify.Manager()
        self._logs: Logs | None = None
        self._pidfile: PidFile | None = None
        self._announced = False
        self._standing: tuple[int, int, bool] | None = None
        if hosting.detach:  # someone is waiting to hear how the start went
            node.server_patience = 10
        node.code.before_start = self._open_files
        node.on_step.append(self._step)

    def run(self) -> None:
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(lambda: self._pidfile.release() if self._pidfile else None)
            self._start_log(cleanup)
            try:
                with contextlib.ExitStack() as children:
                    if self._logs:
                        children.callback(self._logs.drain)
                    for companion in self._companions:
                        children.callback(companion.stop)
                    self._node.run()
            except Exception as error:
                self._report(error)
                raise
            if self._node.code.running:
                self._announce()  # a short `drain` can end before its companions have spoken

    def _start_log(self, cleanup: contextlib.ExitStack) -> None:
        hosting, log = self._hosting, journal.log
        to_file, as_json = bool(hosting.detach or hosting.log_file), hosting.log_format == "json"
        if log.level == logging.NOTSET:
            log.setLevel(logging.INFO)
        if hosting.detach:
            background.silence(0)
        if to_file or as_json:
            from fusee.daemon.logs import Logs

            self._logs = Logs(as_json, to_file, hosting.log_size)
            cleanup.callback(self._logs.close)
        elif not log.hasHandlers():  # a program that has set up logging keeps its own
            handler = logging.StreamHandler()
            handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s %(message)s"))
            log.addHandler(handler)

    def _open_files(self, release: Release) -> None:
        """Their default places follow from the database, which only the loaded app can name."""
        hosting = self._hosting

        def place(given: str | None, suffix: str) -> str | None:
            if given or not hosting.detach:
                return given
            return default_path(release.database, release.name, suffix)

        if not self._pidfile and (path := place(hosting.pidfile, "pid")):
            self._pidfile = PidFile(path)
            if program := self._node.code.program:
                remember(program, path)
        if self._logs and not self._logs.path and (path := place(hosting.log_file, "log")):
            self._logs.open(path)

    def _step(self) -> None:
        node, code = self._node, self._node.code
        self._manager.feed_watchdog()
        for companion in self._companions:
            companion.check(may_start=not node.stopping)
        if self._watcher and code.program and (paths := self._watcher.changed(code.program)):
            journal.say(f"{paths[0]} has changed")
            node.reload()
        if (standing := (code.loads, node.member.id, node.stopping)) != self._standing:
            self._standing = standing
            self._publish()
        if not self._announced and all(one.has_spoken for one in self._companions):
            self._announce()

    def _publish(self) -> None:
        node, code = self._node, self._node.code
        status = "the last reload failed" if code.error else f"node {node.member.id} is running"
        self._manager.tell("STOPPING=1" if node.stopping else f"READY=1\nSTATUS={status}")
        if self._pidfile:
            state = self._pidfile.state
            state.phase = "stopping" if node.stopping else "running"
            state.node, state.log = node.member.id, self._logs.path if self._logs else None
            state.shutdown_timeout = node.settings.shutdown_timeout
            state.load_began, state.load_error = code.ended
            self._pidfile.publish()

    def _announce(self) -> None:
        logs, again, self._announced = self._logs, self._announced, True
        if again or not logs or not logs.path:
            return
        lines = [printable(line) for one in self._companions for line in one.first_lines]
        if self._hosting.detach and self._pidfile:
            started = f"The daemon is running as PID {self._pidfile.state.pid}."
            logs.to_console(str(detach.Verdict([f"{started} Its log is {logs.path}.", *lines])))
            logs.leave_console()
        else:
            for line in lines:
                logs.to_console(line)

    def _report(self, error: Exception) -> None:
        """Where nobody watches the console, the error would otherwise be lost."""
        if not (logs := self._logs):
            return
        text = str(error) if isinstance(error, FuseeError) else traceback.format_exc()
        printed = logs.early.decode(errors="replace").splitlines()
        if logs.path:
            journal.say(f"the node has ended: {text}", logging.ERROR, event="ended")
        if self._hosting.detach and not self._announced:
            lines = [text, *(["It printed:", *map(printable, printed)] if printed else [])]
            logs.to_console(str(detach.Verdict(lines, True, isinstance(error, UsageError))))
        elif printed and self._hosting.log_file and not logs.path:
            logs.to_console("\n".join(printed))
