"""Names and text."""

import fusee
from at_limits.table import HUGE, MANY, case, fails_past, refused_past
from fusee.model.nodes import hosts


@case("The name of a task, a schedule, a resource, a step or a signal")
def long_names(app, limit):
    for letter in "x", "\N{GRINNING FACE}":
        refused_past(
            app, limit, lambda n, x=letter: app.task(name=x * n)(lambda: None).enqueue(), MANY
        )
    refused_past(app, limit, lambda n: app.enqueue("x" * n))
    refused_past(app, limit, lambda n: app.schedule(name="s" * n, every="1d")(lambda: None))
    refused_past(app, limit, lambda n: app.resource("r" * n, limit=1))
    refused_past(app, limit, lambda n: app.signal("g" * n))
    step = app.task(name="step", retry=0)(lambda n: fusee.current().step("p" * n, int))
    fails_past(app, limit, step.enqueue)
    assert len(app.jobs("done")) == 4 and "s" * limit in app.schedules


@case("The name of a schedule with `each_host`")
def name_with_each_host(app, limit):
    def declare(length):
        app.schedule(name="s" * length, every="1d", each_host=True)(lambda: None)

    refused_past(app, limit, declare, limit + 50)
    app.drain(schedules=True)
    assert f"{'s' * limit}@{hosts.this_host()}" in app.schedules


@case("The name of an app or a queue")
def short_names(app, limit):
    refused_past(app, limit, lambda n: fusee.App(app.store.address, name="a" * n).enqueue("work"))
    refused_past(app, limit, lambda n: app.enqueue("work", queue="q" * n))


@case("The name of a host or a label")
def host_names(app, limit):
    refused_past(app, limit, lambda n: app.enqueue("work", hosts="h" * n))
    refused_past(app, limit, lambda n: hosts.parse_labels("l" * n, "labels"))
    assert hosts.of_machine("m" * 255) == "m" * limit


@case("The names and patterns in one `hosts`")
def many_hosts(app, limit):
    task = app.task(name="work")(lambda: None)

    def enqueue(count):
        others = [f"{number:h>63}*" for number in range(count - 1)]
        task.using(hosts=[*others, hosts.this_host()]).enqueue()

    refused_past(app, limit, enqueue, MANY)
    assert app.drain() == 1


@case("A command, a description, a variable, a unique key")
def long_texts(app, limit):
    task = app.task(name="work")(lambda: None)
    for attempt in [
        lambda n: app.command("command", ": ".ljust(n, "x")).enqueue(),
        lambda n: app.command("described", "true", every="1d", description="x" * n),
        lambda n: app.command("variable", "true", env={"A": "x" * n}).enqueue(),
        lambda n: task.using(unique="x" * n).enqueue(),
    ]:
        refused_past(app, limit, attempt, HUGE)
    assert app.drain() == len(app.jobs("done")) == 3
    assert len(app.schedules["described"].description) == limit
