"""A TCP proxy on loopback that puts network faults between a client and its database."""

import contextlib
import re
import socket
import struct
import threading
import time
from urllib.parse import urlsplit

HOST = "127.0.0.1"
# PostgreSQL names the command in its answer, even for a prepared statement. MySQL's answer is a
# bare OK, so there the request is matched: a header of length and sequence, then COM_QUERY.
POSTGRES_COMMITTED = b"C\0\0\0\x0bCOMMIT\0"
MYSQL_COMMIT = re.compile(rb"\0\0\0\x03\s*COMMIT[\s;]*\Z", re.IGNORECASE)


class Proxy:
    """Use as `with Proxy() as proxy:`, and give clients `proxy.url_for(url)`.

    `delay` is the number of seconds added to each round trip.
    """

    def __init__(self, delay=0.0):
        self.delay = delay
        self._passing = threading.Event()
        self._passing.set()
        self._lock = threading.Lock()
        self._listeners = []
        self._links = set()
        self._trap = self._cut_at_commit = None
        self._closed = threading.Event()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def url_for(self, url):
        """The same database, reached through this proxy."""
        parts = urlsplit(url)
        listener = socket.create_server((HOST, 0))
        listener.settimeout(0.1)
        self._listeners.append(_thread(self._accept, listener, (parts.hostname, parts.port)))
        login, at, _ = parts.netloc.rpartition("@")
        return parts._replace(netloc=f"{login}{at}{HOST}:{listener.getsockname()[1]}").geturl()

    def cut(self):
        """Pass nothing, not even a close, on old and new connections.

        The kernel still acknowledges packets, so TCP keepalives notice nothing: only a client's
        own deadline does.
        """
        self._passing.clear()

    def mend(self):
        """End the cut. What was sent meanwhile arrives late, as TCP would resend it."""
        self._passing.set()

    def reset(self):
        """Break every open connection, at both ends."""
        for link in self._links.copy():
            link.break_off()

    def drop_commit_answer(self, after=b""):
        """Let the next COMMIT take effect, then break its connection instead of answering.

        With `after`, only a connection that sends those bytes from now on is caught. Returns an
        event that is set once the answer has been dropped.
        """
        trap = self._trap = _Trap(after)
        return trap.sprung

    def drop_answer(self, to):
        """The same for a statement that holds these bytes, and commits by itself."""
        trap = self._trap = _Trap(to, any_answer=True)
        return trap.sprung

    def cut_at_commit(self):
        """Cut just before the next COMMIT reaches the server. Returns an event for that."""
        caught = self._cut_at_commit = threading.Event()
        return caught

    def close(self):
        self._closed.set()
        for listener in self._listeners:
            listener.join()
        self.reset()
        self.mend()

    def _accept(self, listener, target):
        with listener:
            while not self._closed.is_set():
                with contextlib.suppress(TimeoutError):
                    link = _Link(listener.accept()[0])
                    self._links.add(link)
                    _thread(self._serve, link, target)

    def _serve(self, link, target):
        with link.client, link.server, contextlib.suppress(OSError):
            self._passing.wait()
            link.server.connect(target)
            answers = _thread(self._pump, link, link.server, link.client)
            self._pump(link, link.client, link.server)
            answers.join()
        self._links.discard(link)

    def _pump(self, link, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                if self.delay:
                    time.sleep(self.delay / 2)
                if source is link.client and b"COMMIT" in data.replace(b"COMMITTED", b""):
                    self._cut_if_asked()
                self._passing.wait()
                if link.broken or self._caught(link, data, source is link.client):
                    break
                sink.sendall(data)
        self._passing.wait()
        link.hang_up()

    def _cut_if_asked(self):
        caught, self._cut_at_commit = self._cut_at_commit, None
        if caught:
            self.cut()
            caught.set()

    def _caught(self, link, data, is_request):
        with self._lock:
            if (trap := self._trap) is None:
                return False
            if is_request:
                if trap.after in data:
                    trap.watched.add(link)
                link.committing = bool(MYSQL_COMMIT.search(data))
                return False
            committed = trap.any_answer or link.committing or POSTGRES_COMMITTED in data
            if link not in trap.watched or not committed:
                return False
            self._trap = None
        trap.sprung.set()
        link.break_off()
        return True


class _Trap:
    def __init__(self, after, any_answer=False):
        self.after = after
        self.any_answer = any_answer
        self.watched = set()
        self.sprung = threading.Event()


class _Link:
    """One client's connection, and its twin to the server."""

    def __init__(self, client):
        self.client, self.server = client, socket.socket()
        self.broken = self.committing = False
        for end in self.client, self.server:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def hang_up(self):
        for end in self.client, self.server:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def break_off(self):
        self.broken = True
        for end in self.client, self.server:
            with contextlib.suppress(OSError):  # no lingering: the close that follows sends RST
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.hang_up()


def _thread(target, *args):
    thread = threading.Thread(target=target, args=args, daemon=True)
    thread.start()
    return thread
