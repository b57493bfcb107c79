"""Several hosts on one database, in this process. Their turns are real, but no process runs."""

import io
import json
from contextlib import closing
from datetime import UTC, datetime

import pytest

import fusee
from fusee.admin.explain import health
from fusee.cli.context import Context
from fusee.cli.main import main
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Attempt, Outcome
from fusee.node.cluster.membership import Membership
from fusee.node.dispatch.results import Results
from fusee.node.settings import Settings
from fusee.node.turns import Turns
from fusee.timing.durations import seconds
from fusee.timing.moments import SECOND, now, to_micros

_LEASE = 400 * 86400


class _AmpleRoom:
    def wanted(self, lane):
        return 100

    def assign(self, lane, claims):
        return claims


class Node:
    def __init__(self, app, host, labels):
        info = {"host": host, "labels": labels, "allow_stored_commands": True}
        self.member = Membership(app.store, _LEASE, info)
        self.member.join()
        self.results = Results()
        self.turns = Turns(self.member, Settings(), self.results)
        self.turns.knowledge.declare(app.registry.declarations())

    def claim(self):
        """Takes turns until it has nothing to do, and returns what it has claimed."""
        claimed = []
        while turn := self.turns.take(self.turns.look(), _AmpleRoom):
            claimed += turn.change.claimed
        return claimed

    def claim_after(self, outlook):
        """One turn, on what it saw earlier."""
        return self.turns.take(outlook, _AmpleRoom).change.claimed

    def end(self, claims, kind=kinds.DONE):
        error = None if kind == kinds.DONE else "it broke"
        self.results.batch.attempts += [Attempt(claim, Outcome(kind, error)) for claim in claims]

    def work(self, kind=kinds.DONE):
        """Runs all that it can, and returns the names of those jobs' tasks."""
        ran = []
        while claims := self.claim():
            self.end(claims, kind)
            ran += [claim.task for claim in claims]
        return sorted(ran)

    def stop(self):
        self.member.leave()


class Site:
    """An app, its nodes, and the command line as it is typed on any of the hosts."""

    def __init__(self, app, monkeypatch, capfd):
        self.app = app
        self._monkeypatch, self._capfd = monkeypatch, capfd
        self.nodes = []
        # On the hour, so that no time rule falls due while a test is under way.
        self._move(to_micros(datetime(2035, 1, 1, 0, 0, 1, tzinfo=UTC)) - now())

    def start(self, host, *labels, app=None):
        self.nodes.append(node := Node(app or self.app, host, labels))
        return node

    def advance(self, duration):
        self._move(int(seconds(duration) * SECOND))

    def _move(self, micros):
        self.app.store.advance_clock(micros)

    def __call__(self, *words, on="desk", stdin="", code=0):
        """All that the command prints."""
        return "".join(self._run(words, on, stdin, code))

    def json(self, *words, on="desk", stdin=""):
        return json.loads(self._run([*words, "--json"], on, stdin, 0)[0])

    def _run(self, words, host, stdin, code):
        with self._monkeypatch.context() as patch:
            patch.setenv("FUSEE_HOST", host)
            # The app's own store has the moved clock.
            patch.setattr(Context, "database", lambda context, create=False: self.app.store)
            patch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
            self._capfd.readouterr()
            found = main(["--db", self.app.store.address, *map(str, words)])
        printed = self._capfd.readouterr()
        assert found == code and "Traceback" not in printed.err, printed
        return printed

    def status(self, field="status"):
        return {row["name"]: row[field] for row in self.json("status")}

    def problems(self):
        return sorted(problem[:2] for problem in health.check(self.app.store).problems)


def _site(database, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    with closing(fusee.App(database, timezone="UTC", durability="process")) as app:
        site = Site(app, monkeypatch, capfd)
        yield site
        for node in site.nodes:
            node.member.presence.remove()


@pytest.fixture
def site(database, tmp_path, monkeypatch, capfd):
    """On each kind of database."""
    yield from _site(database, tmp_path, monkeypatch, capfd)


@pytest.fixture
def server_site(server_database, tmp_path, monkeypatch, capfd):
    yield from _site(server_database, tmp_path, monkeypatch, capfd)


@pytest.fixture
def one_site(tmp_path, monkeypatch, capfd):
    """On SQLite, for what has nothing to do with the database."""
    yield from _site(str(tmp_path / "store.db"), tmp_path, monkeypatch, capfd)
