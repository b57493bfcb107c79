"""The command line, and servers on loopback that stand in for a mail host and a monitor."""

import contextlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from support.waiting import until


@pytest.fixture(autouse=True)
def contained(monkeypatch):
    """Nothing reaches a proxy, a real mail program or the service manager that runs the tests."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("FUSEE_SENDMAIL", "no-such-sendmail")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.delenv("NOTIFY_SOCKET", raising=False)


class Shell:
    def __init__(self, folder):
        self.folder = folder
        self.daemons = []

    def run(self, *argv, code=0, env=None):
        done = subprocess.run(
            list(map(str, argv)),
            cwd=self.folder,
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=100,
        )
        for pid in re.findall(r"The daemon is running as PID (\d+)\. Its log", done.stdout):
            with contextlib.suppress(psutil.NoSuchProcess):
                self.daemons.append(psutil.Process(int(pid)))
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    def __call__(self, *words, **options):
        return self.run(sys.executable, "-m", "fusee", *words, **options)


@pytest.fixture
def cli(tmp_path):
    shell = Shell(tmp_path)
    yield shell
    for daemon in shell.daemons:  # psutil signals no PID that has since been reused
        with contextlib.suppress(psutil.NoSuchProcess):
            daemon.kill()


class Web(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.seen = []  # path, JSON body and headers
        self.refusals = 0
        self.answer = b""

    def wait(self, count):
        until(lambda: len(self.seen) >= count, 60, f"{count} requests")
        return self.seen


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if refused := self.server.refusals > 0:
            self.server.refusals -= 1
        else:
            self.server.seen.append((self.path, body and json.loads(body), self.headers))
        self.send_response(503 if refused else 200)
        self.end_headers()
        self.wfile.write(self.server.answer)

    do_POST = do_GET

    def log_message(self, *args):
        pass


@pytest.fixture
def web():
    with Web() as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()
