"""Sockets in an asyncio loop."""

import socket
from collections.abc import Callable
from typing import Any


def watch_in_loop(
    loop: Any, sock: socket.socket, on_readable: Callable[[], None]
) -> Callable[[], object]:
    """Has an asyncio loop watch a socket. Returns the call that stops it."""
    loop.add_reader(sock, on_readable)
    return lambda: loop.remove_reader(sock)
