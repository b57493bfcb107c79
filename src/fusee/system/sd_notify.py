"""Tells systemd how a node is doing, by the datagrams of sd_notify(3)."""

import os
import socket
import sys
import time

VARIABLES = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")
_PINGS_PER_PERIOD = 4


def is_supervised() -> bool:
    return bool(os.environ.get("NOTIFY_SOCKET"))


def is_machine_going_down() -> bool:
    """systemd stops a service in the same way for a reboot as for `systemctl stop`."""
    if not is_supervised():
        return False
    import subprocess

    try:
        asked = subprocess.run(["systemctl", "is-system-running"], capture_output=True, timeout=2)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return asked.stdout.strip() == b"stopping"


def extend_timeout(seconds: int) -> None:
    """Asks for so much time from now on, whatever the unit's TimeoutStopSec is."""
    Notifier().send(f"EXTEND_TIMEOUT_USEC={seconds * 10**6}")


class Notifier:
    """It does nothing unless systemd started this process, and it never blocks."""

    def __init__(self) -> None:
        self._address = os.environ.get("NOTIFY_SOCKET", "")
        if self._address.startswith("@"):  # This stands for a name in the abstract namespace.
            self._address = "\0" + self._address[1:]
        self._ping_interval = _watchdog_interval()
        self._last_ping = float("-inf")
        self._unsent_state: str | None = None

    def ready(self, status: str) -> None:
        self._set_state(f"READY=1\nSTATUS={status}")

    def stopping(self) -> None:
        self._set_state("STOPPING=1")

    def hand_over(self, pid: int) -> bool:
        """Makes another process the service's main one, which only the main one may do.

        systemd then takes no more messages from this process. False if it has to be tried again.
        """
        if not self.send(f"MAINPID={pid}"):
            return False
        self._address = ""
        return True

    def step(self) -> None:
        """Call it from the node's loop itself, so that a stuck loop gets the node restarted."""
        if self._unsent_state:
            self._set_state(self._unsent_state)
        now = time.monotonic()
        ping_is_due = self._ping_interval and now - self._last_ping >= self._ping_interval
        if ping_is_due and self.send("WATCHDOG=1"):
            self._last_ping = now

    def _set_state(self, message: str) -> None:
        # systemd kills a service that never says READY, so a message is kept until it is sent.
        self._unsent_state = None if self.send(message) else message

    def send(self, message: str) -> bool:
        """Returns False if it should be tried again, as when systemd's queue is full."""
        if sys.platform != "win32" and self._address:
            try:
                with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
                    sock.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)
            except OSError:
                return False
        return True


def _watchdog_interval() -> float | None:
    """The seconds between pings, or None if no watchdog is set for this process."""
    period = os.environ.get("WATCHDOG_USEC", "")
    own_pid = str(os.getpid())
    if not period.isdecimal() or os.environ.get("WATCHDOG_PID", own_pid) != own_pid:
        return None
    return int(period) / 1e6 / _PINGS_PER_PERIOD
