"""What commands print."""

from pathlib import Path

from at_limits.table import HUGE, assert_names_limit, case, fails_past, text_of
from fusee.model.declarations.tasks import item_task_name


def object_of(size, key):
    text = text_of(size, f'{{"{key}":}}')
    return f'{{"{key}":"{text}"}}'


def replying(app, name, replies):
    """The job of a command that sends these replies."""
    Path(name).write_text("".join(f"{reply}\n" for reply in replies))
    path = Path(name).absolute()
    return app.command(name, f'sed "s/^/$FUSEE_REPLY /" {path}', retry=0).enqueue()


def poll(app, name, rows):
    """Runs a poll that prints these rows, and gives its run and the rows' jobs."""
    Path(name).write_text("".join(f"{row}\n" for row in rows))
    app.command(name, "true", poll=f"cat {Path(name).absolute()}", every="1d", rate="1/d")
    run = app.schedules[name].trigger()
    app.drain(schedules=True)
    return run, app.jobs(task=item_task_name(name))


@case("One reply")
def reply(app, limit):
    def enqueue(size):
        return replying(app, f"c{size}", [object_of(size, "note")])

    fails_past(app, limit, enqueue, 5 * limit)


@case("One row that a poll prints")
def poll_row(app, limit):
    for size in limit, limit + 1, 5 * limit:
        run, jobs = poll(app, f"p{size}-", [object_of(size, "a"), '{"a":1}'])
        if size == limit:
            assert len(jobs) == 2
        else:
            assert len(jobs) == 1
            assert_names_limit(run.history[0].error, limit)


@case("The jobs that one attempt enqueues by replies", long=True)
def enqueued_by_replies(app, most_jobs, most_bytes):
    app.task(name="work")(lambda text: None)

    def enqueuing(name, sizes):
        reply = '{"enqueue":{"task":"work","args":["%s"]}}'
        return replying(app, name, [reply % text_of(size, "[]{}") for size in sizes])

    fails_past(app, most_jobs, lambda count: enqueuing(f"c{count}", [6] * count), 20 * most_jobs)
    assert len(app.jobs(task="work")) == most_jobs

    def of_size(total):
        return enqueuing(f"s{total}", [total // 100] * 99 + [total // 100 + total % 100])

    fails_past(app, most_bytes, of_size, 2 * HUGE)
    assert len(app.jobs(task="work")) == most_jobs + 100


@case("The rows of one poll", long=True)
def poll_rows(app, most_rows, most_bytes):
    for name, size, fitting in ("many", 20, most_rows), ("large", most_bytes // 20, 20):
        for count in fitting, fitting + 1, 5 * fitting:
            rows = [object_of(size, f"a{number}") for number in range(count)]
            run, jobs = poll(app, f"{name}{count}-", rows)
            assert len(jobs) == fitting and not run.error
            output = b"".join(attempt.output for attempt in run.history)
            assert (b"a later poll takes the rest" in output) == (count > fitting)
