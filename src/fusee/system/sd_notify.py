"""Tells systemd how a node is doing, by the datagrams of sd_notify(3)."""

import contextlib
import os
import socket
import sys
import time

VARIABLES = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")


class Manager:
    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        period = os.environ.get("WATCHDOG_USEC", "")
        ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self._every = int(period) / 4e6 if ours and period.isdecimal() else None
        self._fed = float("-inf")

    def tell(self, message: str) -> None:
        if sys.platform != "win32" and self._address:
            with (
                contextlib.suppress(OSError),
                socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock,
            ):
                sock.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)

    def feed_watchdog(self) -> None:
        """Call it from the loop itself, so that a stuck loop gets the node restarted."""
        if self._every is not None and time.monotonic() - self._fed >= self._every:
            self._fed = time.monotonic()
            self.tell("WATCHDOG=1")
