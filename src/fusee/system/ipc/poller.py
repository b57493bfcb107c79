"""The interruptible wait of a loop: until something is readable, a signal comes or time is up."""

import contextlib
import selectors
import signal
import socket
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from fusee.system.ipc.channel import Channel
from fusee.system.processes import signals

if sys.platform == "win32":
    from fusee.system.windows import poller as _platform
else:
    from fusee.system.posix import poller as _platform

watch_in_loop = _platform.watch_in_loop


# A callback returns this if it has left nothing for its loop to do.
HANDLED = object()


class Watchable(Protocol):
    def fileno(self) -> int: ...


class Poller:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        # For each channel, this says whether it is watched for writing as well as for reading.
        self._channels: dict[Channel[Any], bool] = {}
        self._wake_reader, self._wake_writer = socket.socketpair()
        self._wake_writer.setblocking(False)
        self._restore = contextlib.ExitStack()
        self.watch(self._wake_reader, lambda: self._wake_reader.recv(4096))

    def watch(self, source: Watchable, on_readable: Callable[[], object]) -> None:
        self._selector.register(source, selectors.EVENT_READ, on_readable)
        if isinstance(source, Channel):
            self._channels[source] = False

    def forget(self, source: Watchable) -> None:
        with contextlib.suppress(KeyError, ValueError):
            self._selector.unregister(source)
        if isinstance(source, Channel):
            self._channels.pop(source, None)

    def on_signals(self, handlers: Mapping[str, Callable[[], object]]) -> None:
        """Installs a handler for each named signal that exists here. It should only set flags."""
        if threading.current_thread() is not threading.main_thread():
            return
        old = signal.set_wakeup_fd(self._wake_writer.fileno(), warn_on_full_buffer=False)
        self._restore.callback(signal.set_wakeup_fd, old)
        for name, handler in handlers.items():
            self._restore.callback(signals.listen(name, handler, self.wake))

    def wake(self) -> None:
        """Cuts the wait short, from any thread."""
        with contextlib.suppress(OSError):
            self._wake_writer.send(b".")

    def wait(self, timeout: float) -> bool:
        """True if something was readable, and each callback returned `HANDLED`."""
        selector = self._selector
        for channel, watched_for_writing in self._channels.items():
            has_unsent = bool(channel.unsent)
            if has_unsent != watched_for_writing:
                self._channels[channel] = has_unsent
                events = selectors.EVENT_READ
                if has_unsent:
                    events |= selectors.EVENT_WRITE
                selector.modify(channel, events, selector.get_key(channel).data)
        ready, handled = selector.select(max(0.0, timeout)), 0
        for key, events in ready:
            if selector.get_map().get(key.fd) is not key:
                continue  # An earlier callback of this round has closed it.
            if events & selectors.EVENT_WRITE and isinstance(key.fileobj, Channel):
                key.fileobj.flush()
            if events & selectors.EVENT_READ:
                on_readable = key.data
                handled += on_readable() is HANDLED
        return 0 < handled == len(ready)

    def close(self) -> None:
        self._restore.close()
        self._selector.close()
        self._wake_reader.close()
        self._wake_writer.close()
