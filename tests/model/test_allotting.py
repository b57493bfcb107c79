"""Who gets the room in shared resources, with no database."""

import random
from collections import Counter

import pytest

from fusee.model.jobs.resources import Line, Resource, Usage, allot

A, B = Resource("a", limit=1), Resource("b", limit=1)


def held_by(*jobs):
    return Usage(len(jobs), holders=[(0, job) for job in jobs])


def line(resources, *jobs):
    return Line(resources, [(0, job) for job in jobs])


def test_room_goes_by_priority_and_then_by_age_whatever_the_line():
    wide = (Resource("a", limit=3),)
    lines = [line(wide, 1, 4), line(wide, 2, 3), Line(wide, [(-5, 9)])]
    assert allot(lines, {"a": Usage()}) == [1, 1, 1]


def test_a_job_that_waits_for_an_earlier_one_keeps_nothing():
    assert allot([line((A, B), 5), line((A,), 6)], {"a": Usage(), "b": held_by(1)}) == [0, 1]


def test_room_is_kept_for_a_job_that_only_later_ones_hold_up():
    assert allot([line((A, B), 5), line((A,), 7)], {"a": Usage(), "b": held_by(6)}) == [0, 0]


def test_no_place_stands_empty_while_a_job_waits_for_a_rate():
    hourly = Resource("b", rate="1/3600s")
    usage = {"a": Usage(), "b": Usage(recent_starts=1)}
    assert allot([line((A, hourly), 5), line((A,), 6)], usage) == [0, 1]


@pytest.mark.parametrize("seed", range(30))
def test_no_job_starves_behind_an_endless_stream_and_no_limit_is_passed(seed):
    """Every resource always has a job waiting that needs only it."""
    chance = random.Random(seed)
    every = [Resource(name, limit=chance.randint(1, 3)) for name in "abcd"]
    several = {job: tuple(chance.sample(every, chance.randint(2, 4))) for job in (20, 21, 22)}
    waiting = {job: (every[job % 4],) for job in range(20)} | several
    running = {}
    for newest in range(23, 1200, 4):
        waiting |= {newest + index: (resource,) for index, resource in enumerate(every)}
        usage = {one.name: held_by(*(j for j in running if one in running[j])) for one in every}
        lines = [
            line(own, *(job for job in waiting if waiting[job] == own))
            for own in set(waiting.values())
        ]
        for one, count in zip(lines, allot(lines, usage), strict=True):
            running |= {job: waiting.pop(job) for _, job in one.waiters[:count]}
        held = Counter(resource for own in running.values() for resource in own)
        assert all(held[resource] <= resource.limit for resource in every)
        if several.keys().isdisjoint(waiting):
            return
        del running[chance.choice(list(running))]  # so something is always running: no deadlock
    pytest.fail(f"{sorted(several.keys() & waiting.keys())} never started")
