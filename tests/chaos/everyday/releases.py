"""Makes an app of the catalogue's entries, as one release declares them."""

import json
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
                build(needed, release, with_stored=True)[0].registry.declarations()
        except UsageError:
            return False
        return True

    return catalogue.draw(seed, is_accepted)


def build(entries, release, *, with_stored=False):
    """The app, and its tasks by name."""
    app, tasks = fusee.App(timezone=catalogue.ZONE), {}
    for name, numbers in catalogue.RESOURCES.items():
        app.resource(name, **numbers)
    for entry in entries:
        if entry.since > release or entry.role == "handler":
            continue
        if entry.is_stored and not with_stored:
            continue
        name, options = entry.name, with_policy(entry.options(release))
        if entry.is_renamed:
            names = [name, name + catalogue.OTHER_NAME]
            name = names.pop(release % 2)
            options = options | {"aliases": names}
        calls = [tasks[child] for child in entry.calls]
        task = tasks[entry.name] = _declare(app, entry, name, options, calls)
        if entry.handler:
            task.on_failure(name=entry.handler)(_own(bodies.undo))
    return app, tasks


def stored_commands(entries, release):
    """The text of a TOML file to import."""
    tables = {f"resources.{name}": numbers for name, numbers in catalogue.RESOURCES.items()}
    for entry in (entry for entry in entries if entry.is_stored):
        options = entry.options(release) | {"timezone": catalogue.ZONE}
        options |= {"command": [*_SCRIPT, "command"], "env": {"SHOP_TASK": entry.name}}
        if isinstance(options.get("retry"), dict):
            options["retry"] = options["retry"] | {"policy": "fixed", "retries": 2}
        tables[f"commands.{entry.name}"] = options
    lines = []
    for title, options in tables.items():
        lines.append(f"[{title}]")
        for option, value in options.items():
            fields = value.items() if isinstance(value, dict) else [(None, value)]
            for field, one in fields:
                lines.append(f"{option}{f'.{field}' if field else ''} = {json.dumps(one)}")
    return "\n".join(lines) + "\n"


def with_policy(options):
    if isinstance(retry := options.get("retry"), dict):
        return options | {"retry": fusee.Fixed(retry["delay"], retries=2)}
    return options


def _declare(app, entry, name, options, calls):
    body = entry.body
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
    if entry.role == "almanac":
        return app.schedule(name=name, **options)(_own(bodies.loop))
    declare = app.schedule if entry.role == "schedule" else app.task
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
