"""The supervisor's end of its keeper."""

import contextlib
import os
import subprocess
import time
from collections.abc import Callable, Sequence

from fusee.errors import FuseeError
from fusee.model.nodes import hosts
from fusee.model.nodes.messages import Attach, Attached, Notice, Request
from fusee.node.keeper import heartbeats
from fusee.system import sd_notify
from fusee.system.ipc.channel import Channel, channel_pair
from fusee.system.ipc.poller import Poller
from fusee.system.processes import ledger, signals, spawn, tree
from fusee.system.processes.presence import Presence

_FOR_SUPERVISOR_ONLY = (*sd_notify.VARIABLES, heartbeats.VARIABLE)  # environment variables
_SHORT_LIFE = 2.0  # seconds
_MOST_SHORT_LIVES = 10  # in a row


class KeeperClient:
    def __init__(self, poller: Poller, hear: Callable[[Notice], None]) -> None:
        self._poller = poller
        self._hear = hear
        self._channel: Channel[Notice] | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self.alive = False
        self._serial = 0
        self._started = 0.0
        self._short_lives = 0
        self.attached = False  # it has its ledger, and can start children
        self.leased_until = 0.0  # as far as it has been told

    def start(self) -> None:
        if self._short_lives >= _MOST_SHORT_LIVES:
            raise FuseeError(
                f"The node's keeper has died {_MOST_SHORT_LIVES} times in a row, each just after "
                "its start. If Fusee was upgraded meanwhile, start the node again; no job is lost."
            )
        ours, theirs = channel_pair()
        env = {
            name: text
            for name, text in os.environ.items()
            if name not in _FOR_SUPERVISOR_ONLY and not name.startswith("FUSEE_WEB_")
        }
        self._serial = 1 + int.from_bytes(os.urandom(4))
        env[hosts.VARIABLE] = hosts.this_host()
        env[tree.MARKER] = ledger.keyless_marker(self._serial)
        try:
            self._process = spawn.start_python("fusee.node.keeper", [theirs], env)
        except OSError:
            ours.close()
            raise
        self._channel = Channel(ours, Notice)
        self._poller.watch(self._channel, self._read)
        self.alive, self._started = True, time.monotonic()

    def attach(self, presence: Presence, freeze_limit: float) -> None:
        presence.new_ledger()
        self.send(
            Attach(presence.key, self._serial, presence.ledger, presence.keeper_lock, freeze_limit)
        )

    def resume_if_stopped(self) -> None:
        """A keeper that lay stopped would hold no deadline, and freeze nothing."""
        if self._process and self._process.poll() is None:
            signals.resume_child(self._process.pid)

    def send(self, request: Request, handles: Sequence[int] = ()) -> None:
        if self._channel:
            self._channel.send(request, handles)

    def _read(self) -> None:
        if self._channel:
            try:
                notices = self._channel.receive()
            except EOFError:
                self._poller.forget(self._channel)
                self.alive, notices = False, []
                short = time.monotonic() - self._started < _SHORT_LIFE
                self._short_lives = self._short_lives + 1 if short else 0
            for notice in notices:
                self.attached |= isinstance(notice, Attached)
                self._hear(notice)

    def dismiss(self) -> None:
        """Has the keeper kill all its children and exit."""
        self.alive = self.attached = False
        self.leased_until = 0.0
        if self._channel:
            self._poller.forget(self._channel)
            self._channel.close()
        # Popen.wait would poll ever more slowly, and shutting down should take milliseconds.
        deadline = time.monotonic() + 2
        while self._process and self._process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.001)
        if self._process and self._process.poll() is None:
            self._process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(2)
        self._channel = self._process = None
