"""What the shop declares: tasks and schedules whose options are drawn from a seed.

Each entry has `steady` options, which every release shares and the checker holds to their word.
Its other options change from release to release, and people edit them.
"""

import random
from dataclasses import dataclass, field

ZONE = "Europe/Berlin"
QUEUES = ["default", "mail", "reports"]
RESOURCES = {"printer": {"limit": 1}, "bank": {"limit": 2}, "api": {"rate": "25/m"}}
LABELS = {"node1": ["web"], "node2": ["web", "gpu"], "node3": ["gpu"]}
RELEASES = 3  # Only the last has every task.
KEYS = 3
OTHER_NAME = ".v2"  # A renamed task has this ending in one release, and as an alias in the others.
OTHER_HOST = "node4"  # The host node3 is renamed to this, and back.

LEAVES = ["plain", "awaiting", "threaded", "command", "resident"]
COMMANDS = ["command", "resident"]
WAITERS = ["durable", "pipeline"]  # They wait for leaves, so that no two wait for each other.

_RETRIES = [{"retry": n} for n in (0, 2)] + [{"retry": {"delay": d}} for d in (0.2, 600)]
_SHARED = {
    "queue": (0.4, [{"queue": queue} for queue in QUEUES]),
    "priority": (0.3, [{"priority": n} for n in (-1, 5)]),
    "hosts": (0.25, [{"hosts": hosts} for hosts in ("node1", "node3", "web", "gpu", "node*")]),
    "uses": (0.3, [{"uses": uses} for uses in (["printer"], ["bank"], ["api"], list(RESOURCES))]),
    "limit": (0.3, [{"limit": n} for n in (1, 2)]),
    "retry": (0.8, _RETRIES),
    "at_most_once": (0.05, [{"at_most_once": True}]),
}
# For each trait: how likely an entry is to have it, and the options that it may stand for.
_OF_TASKS = _SHARED | {
    "rate": (0.25, [{"rate": rate} for rate in ("4/10s", "6/m", "12/h")]),
    "ordered": (0.35, [{"ordered": True}, {"ordered": True}, {"ordered": "strict"}]),
    "key": (0.7, [{"key": "key"}]),
    "fair": (0.3, [{"fair": True}]),
    "merging": (
        0.35,
        [
            {"unique": True},
            {"unique": True, "unique_until": "started"},
            {"debounce": 0.5},
            {"debounce": 30},
        ],
    ),
}
_OF_REPEATERS = _SHARED | {
    "window": (
        0.5,
        [
            {name: span}
            for name in ("between", "unless_between")
            for span in ("7:00-19:00", "22:00-2:30")
        ],
    ),
    "stop_at": (0.2, [{"stop_at": time} for time in ("19:00", "2:30")]),
    "on_error": (0.6, [{"on_error": what} for what in ("continue", "continue", "halt")]),
}
_OF_SCHEDULES = _OF_REPEATERS | {
    "times": (
        1,
        [{"every": 3}, {"every": "20m"}, {"cron": "*/15 * * * *"}, {"cron": "30 2 * * *"}],
    ),
    "overlap": (0.6, [{"overlap": what} for what in ("wait", "replace", "allow")]),
    "group": (0.2, [{"group": "nightly"}]),
    "missed": (0.3, [{"missed": "skip"}]),
    "max_late": (0.2, [{"max_late": "1h"}]),
    "each_host": (0.2, [{"each_host": True}]),
}
TRAITS = {
    "task": _OF_TASKS,
    "schedule": _OF_SCHEDULES,
    "data": _OF_SCHEDULES,
    "loop": _OF_REPEATERS,
    "poll": _OF_TASKS,
}


@dataclass
class Entry:
    name: str
    role: str  # a key of TRAITS, "handler", "almanac" or "crowd"
    body: str  # what kind of thing runs
    steady: dict
    changing: list = field(default_factory=list)  # for each release, its further options
    since: int = 0  # the first release that has it
    calls: list = field(default_factory=list)  # the names of its children or steps
    handler: str | None = None  # the name of its `on_failure`
    is_renamed: bool = False
    is_stored: bool = False  # It is imported into the database, and no release declares it.

    def options(self, release):
        return self.steady | self.changing[release]

    def ever(self, option):
        """The values that it has in any release."""
        found = (self.options(release).get(option) for release in range(RELEASES))
        return [value for value in found if value]


def usual_name(name):
    """The checker knows each task and host by one name."""
    return name and name.replace(OTHER_NAME, "").replace(OTHER_HOST, "node3")


def draw_options(rng, traits):
    options = {}
    for chance, choices in traits.values():
        if rng.random() < chance:
            options |= rng.choice(choices)
    return options


def draw(seed, is_accepted):
    """The entries by name. Fusee refuses some combinations, and those are drawn again."""
    rng, entries = random.Random(f"catalogue {seed}"), {}
    wanted = [("task", body) for body in LEAVES * 3 + WAITERS * 3 + ["batch"] * 3]
    wanted += [("schedule", body) for body in [*LEAVES, *WAITERS, "durable"]]
    wanted += [(role, body) for role in ("loop", "poll") for body in ("plain", "command")]
    wanted += [("schedule", "stored")] * 3
    for number, (role, body) in enumerate(wanted):
        leaves = [e.name for e in entries.values() if e.role == "task" and e.body in LEAVES]
        leaves = [name for name in leaves if not entries[name].since]
        while True:
            entry = _draw_entry(rng, f"{role}-{body}-{number}", role, body)
            entry.calls = rng.sample(leaves, 3) if body in WAITERS else []
            if is_accepted(entry, entries):
                break
        entries[entry.name] = entry
        if entry.handler:
            placed = {key: value for key, value in entry.steady.items() if key == "hosts"}
            entries[entry.handler] = Entry(
                entry.handler, "handler", "plain", placed, [{}] * RELEASES, entry.since
            )
    return entries | {entry.name: entry for entry in _witnesses(rng)}


def _witnesses(rng):
    """No person switches or edits these, so the checker knows just what they owe."""

    def changing():
        traits = {trait: _SHARED[trait] for trait in ("queue", "priority")}
        return [draw_options(rng, traits) for _ in range(RELEASES)]

    for missed in "all", "once", "skip":
        steady = {"cron": "0 6 * * *", "missed": missed, "overlap": "allow"}
        yield Entry(f"almanac-{missed}", "almanac", "plain", steady, changing())
    # With one place, the order of the starts is the order in which the turns were given.
    steady = {"fair": True, "key": "key", "uses": ["printer"]}
    yield Entry("crowd", "crowd", "plain", steady, changing(), is_renamed=True)


def _draw_entry(rng, name, role, body):
    traits = TRAITS[role]
    changing = {trait: traits[trait] for trait in traits if rng.random() < 0.25}
    steady = draw_options(rng, {trait: traits[trait] for trait in traits if trait not in changing})
    entry = Entry(name, role, body, steady, [draw_options(rng, changing) for _ in range(RELEASES)])
    if body == "stored":
        entry.body, entry.is_stored = "command", True
    elif rng.random() < 0.12:
        entry.since = rng.randrange(1, RELEASES)
    if role == "task":
        if rng.random() < (0.9 if body == "durable" else 0.4):
            entry.handler = name.replace("task", "undo")
        entry.is_renamed = body not in (*COMMANDS, "pipeline") and rng.random() < 0.4
    return entry
