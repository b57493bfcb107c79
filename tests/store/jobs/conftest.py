"""A job's life as a user sees it: through Python, the command line, HTTP and the SQL insert."""

import json
import sqlite3
import time
from contextlib import ExitStack, closing
from datetime import UTC, datetime

import pytest
from support import sql
from support.waiting import until

import fusee
from fusee.cli.main import main


class Cli:
    """Calls the command's `main` in this process, on a project's database."""

    def __init__(self, project, capfd):
        self._database = project.database
        self._capfd = capfd

    def run(self, *words):
        """The exit code, and all that was printed to standard output."""
        self._capfd.readouterr()
        code = main(["--db", self._database, *map(str, words)])
        return code, self._capfd.readouterr().out

    def __call__(self, *words):
        code, output = self.run(*words)
        assert code == 0, output
        return output

    def json(self, *words):
        return json.loads(self(*words, "--json"))

    def trouble(self):
        """What `fusee health` says if it exits 1, or None if it exits 0."""
        code, output = self.run("health")
        assert code in (0, 1), output
        return output if code == 1 else None


@pytest.fixture
def cli_of(capfd):
    return lambda project: Cli(project, capfd)


class Clock:
    """Moves the database's clock as one app in this process sees it. It also keeps ticking."""

    def __init__(self, app):
        self._app = app
        self._ahead = 0.0

    def move(self, *, hours=0, minutes=0, seconds=0):
        step = hours * 3600 + minutes * 60 + seconds
        self._ahead += step
        self._app.store.advance_clock(int(step * 1_000_000))

    def set(self, time_of_day):
        """To that time, in UTC, of one fixed day in the future."""
        target = datetime.fromisoformat(f"2035-01-01 {time_of_day}").replace(tzinfo=UTC)
        self.move(seconds=target.timestamp() - time.time() - self._ahead)


@pytest.fixture
def clock_of():
    return lambda project: Clock(project.app)


@pytest.fixture
def assert_blocked():
    """A new job may be ready or blocked for a moment, whatever a node then decides.

    So this first waits for later jobs of the project's task `empty`, which needs a free worker.
    """

    def check(project, *jobs):
        for _ in range(2):
            project.module.empty.enqueue().result("20s")
        until(lambda: all(job.state != "ready" for job in jobs), what="a node to see the jobs")
        assert [job.state for job in jobs] == ["blocked"] * len(jobs)

    return check


@pytest.fixture
def release_of(make_project):
    """Another release of a project's code, on the same database and with the same notes."""

    def load(project, source):
        other = make_project(project.database)
        other.load(source)
        return other

    return load


@pytest.fixture
def connect(make_project):
    """A connection of the user's own, outside autocommit. It closes before the project does."""

    def open_connection(project):
        if "://" not in project.database:
            return stack.enter_context(closing(sqlite3.connect(project.database, timeout=30)))
        connection = stack.enter_context(closing(sql.connect(project.database)))
        if project.database.startswith("mysql"):
            connection.autocommit(False)
        else:
            connection.autocommit = False
        return connection

    with ExitStack() as stack:
        yield open_connection


@pytest.fixture
def insert(connect):
    """The documented SQL insert. Each value is SQL text. Returns the job."""

    def insert_row(project, **columns):
        project.app.jobs()  # makes the tables
        connection = connect(project)
        cursor = connection.cursor()
        statement = (
            f"INSERT INTO fusee_job ({', '.join(columns)}) VALUES ({', '.join(columns.values())})"
        )
        if project.database.startswith("postgres"):
            [job_id] = cursor.execute(f"{statement} RETURNING id").fetchone()
        else:
            try:
                cursor.execute(statement)
            except Exception:
                connection.rollback()
                raise
            job_id = cursor.lastrowid
        connection.commit()
        return project.app.job(job_id)

    return insert_row


@pytest.fixture
def enqueue_by(connect, insert):
    """Enqueues a task of the project's module by one of the ways in."""

    def enqueue(way, project, name, **kwargs):
        match way:
            case "code":
                return getattr(project.module, name).enqueue(**kwargs)
            case "transaction":
                connection = connect(project)
                job = getattr(project.module, name).using(connection=connection).enqueue(**kwargs)
                connection.commit()
                return job
            case "name":
                with closing(fusee.App(project.database)) as without_tasks:
                    return project.app.job(without_tasks.enqueue(name, kwargs=kwargs).id)
            case "sql":
                return insert(project, task=f"'{name}'", args=f"'{json.dumps(kwargs)}'")
        raise ValueError(way)

    return enqueue
