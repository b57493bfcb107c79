"""A job's arguments, result and options, and batches."""

import json

import pytest

import fusee
from at_limits.table import (
    HUGE,
    MANY,
    assert_names_limit,
    case,
    fails_past,
    refusal,
    refused_past,
    text_of,
)


def inserted(app, args="[0]", options=None):
    app.jobs()
    sql = "INSERT INTO fusee_job (task, args, options) VALUES ('work', ?, ?)"
    app.store.transact(lambda db: db.execute(sql, args, options))
    return app.jobs(limit=1)[0]


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def result_is_dropped_past(app, limit, make, far):
    task = app.task(name="make")(lambda size: make(size))
    within, *beyond = [task.enqueue(size) for size in (limit, limit + 1, far)]
    app.drain()
    assert within.result(0) == make(limit)
    for job in beyond:
        assert (job.state, job.attempts) == ("done", 1)
        with pytest.raises(fusee.JobFailed) as raised:
            job.result(0)
        assert_names_limit(str(raised.value), limit)


@case("A job's arguments")
def arguments(app, limit):
    task = app.task(name="work")(lambda value: None)
    refused_past(app, limit, lambda size: task.enqueue(text_of(size, "[]")))

    def many(size):
        calls = 10_000 if size > limit else 1
        task.enqueue_many([{"value": 1}, *[{"value": text_of(size, '{"value":}')}] * calls])

    refused_past(app, limit, many)
    fails_past(app, limit, lambda size: inserted(app, f'["{text_of(size, "[]")}"]'), 5 * limit)


@case("A result")
def result(app, limit):
    result_is_dropped_past(app, limit, text_of, HUGE)


@case("Nesting in arguments or a result")
def nesting(app, limit):
    task = app.task(name="work")(lambda value: None)
    refused_past(app, limit, lambda depth: task.enqueue(nested(depth - 1)), MANY)
    circle = []
    circle.append(circle)
    assert_names_limit(refusal(task.enqueue, circle), limit)
    fails_past(app, limit, lambda depth: inserted(app, "[" * depth + "]" * depth), MANY)
    result_is_dropped_past(app, limit, nested, MANY)


@case("A job's meta")
def meta(app, most_bytes, most_lists):
    task = app.task(name="work")(lambda value: None)

    def check(limit, make, far):
        refused_past(app, limit, lambda n: task.using(meta=make(n)).enqueue(0), far)
        fails_past(app, limit, lambda n: inserted(app, options=json.dumps({"meta": make(n)})), far)

    check(most_bytes, lambda size: {"a": text_of(size, '{"a":}')}, 20 * most_bytes)
    check(most_lists, lambda count: {"a": [[]] * (count - 2), "text": "[{" * 100}, 20 * most_lists)
    assert_names_limit(refusal(lambda n: task.using(meta={"a": "x" * n}), HUGE), most_bytes)


@case("Priority")
def priority(app, limit):
    refused_past(app, limit, lambda number: app.enqueue("work", priority=number), 10**5000)
    refused_past(app, limit, lambda number: app.enqueue("work", priority=-number), 10**5000)


@case("The resources in one `uses`; the arguments in one `key`")
def resources_and_keys(app, limit):
    def names(count):
        return [f"n{number}" for number in range(count)]

    for name in names(limit):
        app.resource(name, limit=1)
    task = app.task(name="work")(lambda: None)
    refused_past(app, limit, lambda count: task.using(uses=names(count)).enqueue(), MANY)

    def keyed(count):
        command = app.command(f"keyed{count}", "true", key=names(count), limit=1)
        command.enqueue(**dict.fromkeys(names(count), 1))

    refused_past(app, limit, keyed, MANY)
    assert app.drain() == len(app.jobs("done")) == 2


@case("A batch's `size`")
def batch_size(app, limit):
    sizes = []

    def declare(size):
        return app.batch(name=f"b{size}", size=size, wait=0)(lambda items: sizes.append(len(items)))

    for size in limit + 1, HUGE:
        assert_names_limit(refusal(declare, size), limit)
    declare(limit).enqueue_many(range(limit + 1))
    app.drain()
    assert sizes == [limit, 1] and len(app.jobs("done")) == limit + 1


@case("The items of one batch")
def batch_bytes(app, limit):
    sizes = []
    task = app.batch(name="work", size=1000, wait=0)(lambda items: sizes.append(len(items)))
    task.enqueue_many([text_of(limit // 20, '{"item":}')] * 101)
    app.drain()
    assert sizes == [20] * 5 + [1] and len(app.jobs("done")) == 101
