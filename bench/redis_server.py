"""A Redis of the trial's own, on loopback, which keeps nothing on disk."""

import contextlib
import socket
import subprocess

from support.servers import HOST, free_port
from support.tools import program
from support.waiting import until


@contextlib.contextmanager
def running(folder):
    """Gives its URL."""
    port = free_port()
    command = [program("redis-server"), "--bind", HOST, "--port", str(port), "--save", ""]

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex((HOST, port)) == 0

    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            until(is_listening, what="Redis to start")
            yield f"redis://{HOST}:{port}/0"
        finally:
            server.kill()
