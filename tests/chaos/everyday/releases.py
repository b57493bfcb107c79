"""Makes an app of the catalogue's entries, as one release declares them."""

from pathlib import Path

import fusee
from chaos.everyday import bodies, catalogue
from fusee.errors import UsageError

_SCRIPT = ["sh", str(Path(__file__).with_name("work.sh"))]


def entries_of(seed):
    def is_accepted(entry, others):
        needed = [*(others[name] for name in entry.calls), entry]
        try:
            for release in range(catalogue.RELEASES):
                build(needed, release)[0].registry.declarations()
        except UsageError:
            return False
        return True

    return catalogue.draw(seed, is_accepted)


def build(entries, release):
    """The app, and its tasks by name."""
    app, tasks = fusee.App(timezone=catalogue.ZONE), {}
    for name, numbers in catalogue.RESOURCES.items():
        app.resource(name, **numbers)
    for entry in entries:
        if entry.since <= release:
            calls = [tasks[name] for name in entry.calls]
            tasks[entry.name] = _declare(app, entry, with_policy(entry.options(release)), calls)
    return app, tasks


def with_policy(options):
    if isinstance(retry := options.get("retry"), dict):
        return options | {"retry": fusee.Fixed(retry["delay"], retries=2)}
    return options


def _declare(app, entry, options, calls):
    name, body = entry.name, entry.body
    if body in catalogue.COMMANDS:
        options = options | {"env": {"SHOP_TASK": f"{name}.item" if entry.role == "poll" else name}}
    if entry.role == "poll":
        return _declare_poll(app, entry, options)
    if body in catalogue.COMMANDS:
        if entry.role == "loop":
            return app.command(name, [*_SCRIPT, "loop"], loop=2, idle=3, **options)
        return app.command(name, [*_SCRIPT, body], resident=body == "resident", **options)
    if body == "pipeline":
        call = {"ticket": f"step-of-{name}", "key": 1, "act": "ok"}
        first, second, last = (task.using(unique=False).step(**call) for task in calls)
        return app.pipeline(name, [first, second], always=last, **options)
    if body == "batch":
        return app.batch(name=name, size=4, wait=0.3, **options)(_own(bodies.batch))
    if entry.role == "loop":
        return app.loop(name=name, workers=2, idle=3, **options)(_own(bodies.loop))
    declare = app.task if entry.role == "task" else app.schedule
    function = {"awaiting": bodies.awaiting, "durable": bodies.durable(calls[:2])}.get(body)
    return declare(name=name, threaded=body == "threaded", **options)(
        _own(function or bodies.plain)
    )


def _declare_poll(app, entry, options):
    name, options = entry.name, options | {"every": 2}
    if entry.body == "command":
        folder = str(bodies.inbox(name))
        poll = [*_SCRIPT, "poll", folder]
        return app.command(name, [*_SCRIPT, "row", folder], poll=poll, poll_key="ticket", **options)
    if "key" in options:
        options["key"] = lambda row: row["key"]
    return app.poll(bodies.fetch(name), name=name, **options)(bodies.handle_row(name))


def _own(function):
    """A copy, since each task needs a function of its own."""
    code, defaults, closure = function.__code__, function.__defaults__, function.__closure__
    return type(function)(code, function.__globals__, None, defaults, closure)
