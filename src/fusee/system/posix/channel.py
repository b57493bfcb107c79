"""A channel is a Unix socket, which carries descriptors."""

import errno
import os
import socket
import sys
import threading
from collections.abc import Sequence

from fusee.system.common.framing import FramedSocket, T

assert sys.platform != "win32"

# macOS may discard a socket in flight once its sender has closed it, so closing waits there.
_CLOSE_DELAY = 5.0 if sys.platform == "darwin" else 0


def channel_pair() -> tuple[socket.socket, int]:
    """Our end, and the handle to pass to the other process."""
    ours, theirs = socket.socketpair()
    return ours, theirs.detach()


def open_handle(handle: int) -> socket.socket:
    os.set_inheritable(handle, False)
    return socket.socket(fileno=handle)


def close_handles(handles: Sequence[int]) -> None:
    for handle in handles:
        os.close(handle)


class Channel(FramedSocket[T]):
    def _read(self, size: int) -> bytes:
        data, handles, _, _ = socket.recv_fds(self.socket, size, 16)
        for handle in handles:
            os.set_inheritable(handle, False)
        self._handles += handles
        return data

    def _write(self, data: memoryview, handles: Sequence[int]) -> int:
        try:
            return socket.send_fds(self.socket, [data], handles)
        except OSError as error:
            if error.errno in (errno.EMSGSIZE, errno.ENOBUFS):  # So macOS reports a full buffer.
                raise BlockingIOError from None
            raise

    def _close_sent_handles(self, handles: Sequence[int]) -> None:
        if _CLOSE_DELAY and handles:
            timer = threading.Timer(_CLOSE_DELAY, close_handles, [handles])
            timer.daemon = True
            timer.start()
        else:
            close_handles(handles)
