"""Durable functions and pipelines."""

import fusee
from at_limits.table import (
    MANY,
    assert_names_limit,
    case,
    fails_past,
    refusal,
    refused_past,
    text_of,
)


@case("A step's result")
def step_result(app, limit):
    task = app.task(name="work")(lambda size: len(fusee.current().step("load", text_of, size)))
    fails_past(app, limit, task.enqueue)
    assert all("'load'" in job.error for job in app.jobs("failed"))


@case("The steps and waits of one job", long=True)
def steps(app, most_steps, most_bytes):
    @app.task
    def work(count, size):
        for number in range(count):
            fusee.current().step(f"step {number}", text_of, size)

    fails_past(app, most_steps, lambda count: work.enqueue(count, 2), 10**9)
    size = most_bytes // 100
    fails_past(app, most_bytes, lambda total: work.enqueue(-(-total // size), size), 10**12)
    assert [len(job.steps) for job in app.jobs()] == [100] * 3 + [most_steps] * 3


@case("The children of one `job.run`", long=True)
def children(app, most_children, most_bytes):
    child = app.task(name="child")(lambda text, size: text_of(size))

    def split(total):
        return [total // 100] * 99 + [total // 100 + total % 100]

    def parent(name, steps):
        return app.task(name=name)(lambda size: len(fusee.current().run("all", steps(size))))

    many = parent("many", lambda count: [child.step("", 2)] * count)
    fails_past(app, most_children, many.enqueue, MANY)
    giving = parent("giving", lambda n: [child.step(text_of(one, "[,2]"), 2) for one in split(n)])
    fails_past(app, most_bytes, giving.enqueue, 9 * most_bytes)
    taking = parent("taking", lambda n: [child.step("", one) for one in split(n)])
    fails_past(app, most_bytes, taking.enqueue, 9 * most_bytes)


@case("A signal's value")
def signal_value(app, limit):
    task = app.task(name="work")(lambda name: len(fusee.current().wait_for(name)))
    by_call, by_sql = task.enqueue("by call"), task.enqueue("by SQL")
    refused_past(app, limit, lambda size: app.signal("by call", text_of(size)))
    for size in 5 * limit, limit + 1, limit:
        sql, value = "INSERT INTO fusee_signal (name, value) VALUES (?, ?)", f'"{text_of(size)}"'
        app.store.transact(lambda db, sql=sql, value=value: db.execute(sql, "by SQL", value))
    app.drain()
    assert by_call.result(0) == by_sql.result(0) == len(text_of(limit))
    sql = "SELECT sum(times), max(detail) FROM fusee_event WHERE kind = 'malformed'"
    [(dropped, message)] = app.store.read(lambda db: db.query(sql))
    assert dropped == 2
    assert_names_limit(message, limit)


@case("The names in one `wait_for`")
def signal_names(app, limit):
    @app.task(retry=0)
    def work(count):
        return fusee.current().wait_for([str(number) for number in range(count)])

    def enqueue(count):
        job = work.enqueue(count)
        app.signal(str(count - 1))
        return job

    fails_past(app, limit, enqueue, MANY)


@case("The steps of a pipeline", long=True)
def pipeline_steps(app, limit):
    step = app.task(name="step")(lambda: None)

    def declare(count):
        return app.pipeline(f"p{count}", [step] * count)

    for count in limit + 1, MANY:
        assert_names_limit(refusal(declare, count), limit)
    run = declare(limit).enqueue()
    app.drain()
    assert run.state == "done" and len(app.jobs("done", step)) == limit
