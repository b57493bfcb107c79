"""Asks a daemon to stop or reload: by signal, and on Windows through a named pipe."""

import os
import sys
from collections.abc import Callable, Mapping

STOP, RELOAD = "stop", "reload"

if sys.platform == "win32":
    import contextlib
    import threading

    def _address(pid: int) -> str:
        return rf"\\.\pipe\fusee-daemon-{pid}"  # only its owner and administrators may write it

    def listen(handlers: Mapping[str, Callable[[], object]]) -> None:
        from multiprocessing.connection import Listener

        listener = Listener(_address(os.getpid()))

        def serve() -> None:
            while True:
                with contextlib.suppress(OSError, EOFError, KeyError), listener.accept() as peer:
                    handlers[peer.recv_bytes(16).decode("latin-1")]()
                    peer.send_bytes(b"ok")

        threading.Thread(target=serve, name="fusee-control", daemon=True).start()

    def send(pid: int, request: str) -> None:
        from multiprocessing.connection import Client

        with contextlib.suppress(EOFError), Client(_address(pid)) as daemon:
            daemon.send_bytes(request.encode())
            daemon.poll(5)

else:
    import signal

    def listen(handlers: Mapping[str, Callable[[], object]]) -> None:
        """A node already handles the signals."""

    def send(pid: int, request: str) -> None:
        os.kill(pid, {STOP: signal.SIGTERM, RELOAD: signal.SIGHUP}[request])
