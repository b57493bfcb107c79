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


class Watchable(Protocol):
    def fileno(self) -> int: ...


class Poller:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._channels: dict[Channel[Any], bool] = {}  # whether it is watched for writing too
        self._bell, self._ringer = socket.socketpair()
        self._ringer.setblocking(False)
        self._restore = contextlib.ExitStack()
        self.watch(self._bell, lambda: self._bell.recv(4096))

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
        """Handlers by signal name, where this system has it. They should only set flags."""
        if threading.current_thread() is not threading.main_thread():
            return
        old = signal.set_wakeup_fd(self._ringer.fileno(), warn_on_full_buffer=False)
        self._restore.callback(signal.set_wakeup_fd, old)
        for name, handler in handlers.items():
            self._restore.callback(signals.listen(name, handler, self.wake))

    def wake(self) -> None:
        """Cuts the wait short, from any thread."""
        with contextlib.suppress(OSError):
            self._ringer.send(b".")

    def wait(self, timeout: float) -> None:
        selector = self._selector
        for channel, writing in self._channels.items():
            if writing != bool(channel.unsent):
                self._channels[channel] = not writing
                events = selectors.EVENT_READ | (0 if writing else selectors.EVENT_WRITE)
                selector.modify(channel, events, selector.get_key(channel).data)
        for key, events in selector.select(max(0.0, timeout)):
            if selector.get_map().get(key.fd) is not key:
                continue  # an earlier callback of this round has closed it
            if events & selectors.EVENT_WRITE and isinstance(key.fileobj, Channel):
                key.fileobj.flush()
            if events & selectors.EVENT_READ:
                key.data()

    def close(self) -> None:
        self._restore.close()
        self._selector.close()
        self._bell.close()
        self._ringer.close()
