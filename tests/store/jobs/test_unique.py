"""Merging a call into its duplicate neither loses work nor repeats it."""

import json
import sys
from contextlib import closing

import pytest

import fusee

pytestmark = pytest.mark.databases("sqlite", "postgres", "mysql")

REINDEX = """
    @app.task(name="reindex", aliases=["index"], unique=True)
    def reindex(product):
        note("run", product)
"""


def test_a_merged_job_expires_at_the_later_of_the_two_times(project, clock_of):
    shop = project.load(REINDEX)
    expiries = [("1m", None), (None, "1m"), ("1m", "1h"), ("1h", "1m"), ("1m", "2m")]
    jobs = []
    for product, (first, second) in enumerate(expiries):
        shop.reindex.using(expires=first).enqueue(product)
        jobs.append(shop.reindex.using(expires=second).enqueue(product))
    clock_of(project).move(minutes=10)
    project.app.drain()
    assert [job.state for job in jobs] == ["done", "done", "done", "done", "cancelled"]
    assert sorted(note.words[1] for note in project.notes("run")) == [0, 1, 2, 3]


def test_a_call_without_expiry_keeps_its_duplicate_alive_by_every_way_in(
    project, clock_of, enqueue_by
):
    shop = project.load(REINDEX)
    ways = ["code", "name", "sql", "transaction"]
    for way in ways:
        shop.reindex.using(delay="5m", expires="10m").enqueue(way)
        enqueue_by(way, project, "reindex", product=way)
    project.app.drain()
    assert project.notes("run") == []
    clock_of(project).move(hours=1)
    project.app.drain()
    assert sorted(note.words[1] for note in project.notes("run")) == ways


def test_a_call_under_an_alias_is_a_duplicate_of_the_same_call_under_the_name(local, enqueue_by):
    shop = local.load(REINDEX)
    first = shop.reindex.using(delay="1h").enqueue(7)
    enqueue_by("name", local, "index", product=7)
    local.app.drain()
    first.retry()
    local.app.drain()
    assert len(local.notes("run")) == 1


def test_a_unique_command_has_one_key_whichever_way_it_is_enqueued(
    project, cli_of, insert, enqueue_by
):
    project.load()
    project.app.jobs()  # makes the tables
    command = [sys.executable, "-c", "import sys; print(sys.stdin.read())"]
    toml = project.folder / "fusee.toml"
    toml.write_text(f"[commands.thumb]\ncommand = {json.dumps(command)}\nunique = true\n")
    cli = cli_of(project)

    def drain():
        words = ["--db", project.database, "-A", str(toml), "run", "--drain"]
        assert project.spawn([sys.executable, "-m", "fusee", *words]).wait() == 0

    # The delay keeps the first job waiting until a node has seen all the others.
    first = cli.json("-A", toml, "enqueue", "thumb", '{"id": 9, "size": 2}', "--delay", "1h")
    insert(project, task="'thumb'", args="""'{"id": 9, "size": 2}'""")
    insert(project, task="'thumb'", args="""'{ "size":2,"id":9 }'""")
    enqueue_by("name", project, "thumb", id=9, size=2)
    insert(project, task="'thumb'", args="""'{"id": 10, "size": 2}'""")
    drain()
    cli("retry", first["id"])
    drain()
    runs = [attempt for job in project.app.jobs() for attempt in job.history]
    assert sorted(json.loads(attempt.output)["id"] for attempt in runs) == [9, 10]


@pytest.mark.parametrize("names", [("reindex", "index"), ("index", "reindex")])
def test_a_given_key_is_the_same_under_an_alias_for_callers_without_the_code(project, names):
    project.load(REINDEX)
    with closing(fusee.App(project.database)) as without_tasks:
        for name in names:
            without_tasks.enqueue(name, [7], unique="product:7")
    project.app.drain()
    assert len(project.notes("run")) == 1


def test_an_inserted_duplicate_is_still_unique_when_it_is_retried(project, insert):
    shop = project.load(REINDEX)
    first = shop.reindex.using(unique="product:7", delay="1h").enqueue(7)
    options = """'{"unique": "product:7"}'"""
    duplicate = insert(project, task="'reindex'", args="'[7]'", options=options)
    project.app.drain()
    assert duplicate.state == "cancelled"
    assert duplicate.retry() == first
