"""A running job's output is appended, and can be followed from any offset."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.waiting import until

from fusee.model.jobs.output import Output, chunks_of, excerpt
from fusee.store.queries import output_queries


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 65536), max_size=8))
def test_a_follower_that_keeps_up_sees_every_byte_once(sizes):
    output, offset = Output(), 0
    for number, size in enumerate(sizes):
        output.add(data := bytes([65 + number]) * size)
        assert excerpt(output.since(offset), offset).data == data
        new, offset = excerpt(chunks_of(output.kept()), offset)
        assert new == data


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 200_000), max_size=6))
def test_a_copy_made_of_chunks_keeps_the_same_bytes(sizes):
    output, copy = Output(), Output()
    for number, size in enumerate(sizes):
        output.add(bytes([65 + number]) * size)
        copy.extend(output.since(copy.size))
        assert copy.kept() == output.kept()


def test_a_follower_that_falls_behind_is_told_what_it_missed():
    (output := Output()).add(b"a" * 300_000)
    chunks = chunks_of(output.kept())
    assert excerpt(chunks, 0) == (output.kept(), 300_000)
    assert excerpt(chunks, 200_000).data == b"\n[... 34,464 bytes left out ...]\n" + b"a" * 65536


SCRIPT = """
def talk():
    print("x" * 199_999, flush=True)
    for word in ("one", "two", "three"):
        hold(word)
        print("y" * 99_999 if word == "two" else word, flush=True)
    hold("end")

function = app.task(talk)
command = app.command("command", [sys.executable, "-c", f"import {__name__} as m; m.talk()"])
"""


@pytest.mark.skipif("os.name == 'nt'", reason="a command's lines end differently there")
def test_a_short_line_costs_a_small_write_and_no_more_than_the_limit_is_kept(project):
    shop = project.load(SCRIPT)
    jobs = [shop.function.enqueue(), shop.command.enqueue()]
    project.start(workers=1)
    read = project.app.store.read

    def chunks(job):
        sql = "SELECT reaches, LENGTH(data) FROM fusee_output WHERE job = ? ORDER BY reaches"
        return [tuple(row) for row in read(lambda db: db.query(sql, job.id))]

    def output(job, offset):
        return read(lambda db: output_queries.read(db, job.id, 1, offset))

    def release(word, size):
        project.release(word)
        until(lambda: all(output(job, 0).offset == size for job in jobs), what=f"{size} bytes")

    release("start", 200_000)
    before = [chunks(job) for job in jobs]
    release("one", 200_004)
    assert [chunks(job) for job in jobs] == [[*old, (200_004, 4)] for old in before]
    assert [output(job, 200_000).data for job in jobs] == [b"one\n"] * 2
    assert read(lambda db: db.column("SELECT output FROM fusee_attempt")) == [None, None]
    release("two", 300_004)
    release("three", 300_010)
    for job in jobs:
        assert not [end for end, _ in chunks(job) if 65_536 < end <= 200_004]
        assert job.history[0].output.endswith(b"y\nthree\n")
    project.release("end")
    for job in jobs:
        job.result("20s")
        assert chunks(job) == []
        assert output(job, 300_004) == (b"three\n", 300_010)
        assert b"[... 168,938 bytes left out ...]" in job.history[0].output
