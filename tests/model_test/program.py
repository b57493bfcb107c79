"""The app that the model test plays, as plain data. Durations are in seconds."""

from typing import NamedTuple

QUEUES = ("default", "slow")
HOSTS = {"alpha": (), "beta": ("gpu",)}  # with their labels
RETRIES, RETRY_WAIT = 1, 300


def by_number(n=0, **others):
    return n


# The clock starts at 9:00:30 and moves by whole minutes, so it is never on the edge of a window.
_BREAKS = ["9:05-9:25", "9:45-10:15", "10:45-11:15", "11:45-12:15"]
_OPEN_HOURS = ["8:55-9:15", "9:55-10:35", "11:25-12:05"]

# The app declares only this one. The reference knows only each host's copy of it.
TEMPLATE = "rotate"
ROTATE = {"command": "never started", "every": 600, "overlap": "wait", "on_error": "halt"}
COPIES = {f"{TEMPLATE}@{host}": ROTATE | {"hosts": [host]} for host in HOSTS}

OLD = {
    **COPIES,
    "plain": {},
    "careful": {"at_most_once": True},
    "single": {"unique": True, "aliases": ["sole"]},
    "latest": {"unique": True, "unique_until": "started"},
    "thumbnail": {"unique": True, "command": "never started"},
    "narrow": {"limit": 1, "aliases": ["slim"], "threaded": True},
    "keyed": {"limit": 1, "key": by_number, "queue": "slow"},
    "paced": {"rate": "2/600s"},
    "pusher": {"uses": ["crm"]},
    "mailer": {"uses": ["mail"], "queue": "slow"},
    "notifier": {"uses": ["crm", "mail"], "limit": 1, "key": by_number},
    "events": {"ordered": True, "key": by_number, "aliases": ["happenings"]},
    "ledger": {"ordered": "strict", "key": "n", "command": "never started"},
    "tenants": {"fair": True, "key": by_number},
    "search": {"debounce": 240, "debounce_max": 420, "key": by_number},
    "busy": {"debounce": 240, "ordered": True, "fair": True, "uses": ["crm"], "key": by_number},
    "bulk": {"size": 3, "wait": 240, "key": by_number},
    "narrow_bulk": {"size": 2, "wait": 240, "limit": 1},
    "posted": {"size": 2, "wait": 240, "uses": ["crm"], "key": by_number},
    "backup": {"every": 600, "overlap": "skip", "on_error": "continue"},
    "vacuum": {"every": 600, "overlap": "wait", "on_error": "halt"},
    "refresh": {"every": 600, "overlap": "replace", "on_error": "continue"},
    "report": {
        "every": 600,
        "overlap": "allow",
        "limit": 2,
        "on_error": "continue",
        "unless_between": _BREAKS,
    },
}
NEW = {name: options for name, options in OLD.items() if name != "refresh"} | {
    "recent": {"limit": 1},
    "narrow": OLD["narrow"] | {"limit": 2},
    "paced": {"rate": "3/600s"},
    "mailer": OLD["mailer"] | {"uses": ["crm", "mail"]},
    "backup": OLD["backup"] | {"description": "Nightly no more"},
    "vacuum": OLD["vacuum"] | {"every": 1200, "max_late": 420},
}
RELEASES = {"old": OLD, "new": NEW}
RESOURCES = {
    "old": {"crm": {"limit": 1}, "mail": {"limit": 2, "rate": "3/600s"}},
    "new": {"crm": {"limit": 2}, "mail": {"limit": 1, "rate": "2/600s"}},
}
RESOURCE_EDITS = ({"limit": 0}, {"limit": 1}, {"limit": 3}, {"limit": None}, {}, {})  # or a reset
EVERY_TASK = OLD | NEW
TAKES_WIDTH = ("plain", "narrow")  # an optional argument that only the new release has

CALL_OPTIONS = {
    "queue": QUEUES,
    "hosts": (["alpha"], ["beta"], ["gpu"], ["a*", "gpu"]),
    "priority": (1, -1),
    "retry": (0,),
    "at_most_once": (True,),
    "unique": (True, "order:7"),
    "unique_until": ("started", "finished"),
    "limit": (1, 2),
    "rate": ("1/600s",),
    "uses": (["crm"], ["crm", "mail"]),
    "ordered": (True, "strict"),
    "fair": (True,),
    "debounce": (240,),
    "debounce_max": (300,),
    "delay": (300, 1800),
    "at": ("2027-03-01T09:10:00+00:00", "2027-03-01T10:00:00+00:00"),
    "expires": (120, 900),
    "meta": ({"tenant": 7}, {"tenant": "é"}),
    "secret": (["n"],),
}
_IN_THE_NODE = "a node's keeper times it; the store sees only the outcome, which the model plays"
OUT_OF_SCOPE = {
    "timeout": _IN_THE_NODE,
    "stall": _IN_THE_NODE,
    "grace": "it only spaces the signals that end a process, and the model starts none",
}

EDITS = {
    "group": ("disk", "disk", None),
    "queue": QUEUES,
    "hosts": (["alpha"], ["gpu"], None),
    "uses": (["crm"], None),
    "max_late": (420, 1680, None),
    "stop_at": ("9:13", "9:37", "10:23", None),
    "between": (_OPEN_HOURS, None),
    "unless_between": (_BREAKS, None),
}


class Theme(NamedTuple):
    """A history keeps to a few tasks and favours a few options, so that its jobs meet."""

    tasks: tuple[str, ...]
    options: tuple[str, ...]
    has_other_options: bool = True  # now and then


THEMES = {
    "duplicates": Theme(("single", "latest"), ("expires",)),
    "keys": Theme(("single", "thumbnail", "narrow"), ("unique", "unique_until", "limit")),
    "limits": Theme(("narrow", "keyed"), ("queue", "priority")),
    "rates": Theme(("paced",), ("queue",)),
    "workflows": Theme(("plain", "careful"), ("after", "delay", "retry")),
    "deploys": Theme(("plain", "narrow", "recent"), ("width", "queue")),
    "hosts": Theme(("plain", "narrow", "backup"), ("hosts", "maintenance")),
    "resources": Theme(("pusher", "mailer", "notifier"), ("queue", "priority", "set")),
    "order": Theme(("events", "ledger"), ("retry", "priority", "unique")),
    "fairness": Theme(("tenants", "plain"), ("priority",)),
    "turns": Theme(("tenants",), ("priority",), has_other_options=False),
    "debounce": Theme(("search",), ("expires", "debounce_max")),
    "flow": Theme(("busy", "events", "pusher"), ("uses", "fair", "ordered", "limit", "after")),
    "each host": Theme(("plain", *COPIES), ("maintenance",)),
    "batches": Theme(("bulk", "narrow_bulk", "posted"), ("priority", "expires", "unique")),
    "groups": Theme(("backup", "vacuum"), ()),
    "windows": Theme(("report", "refresh"), ()),
    "everything": Theme(tuple(EVERY_TASK), ("after", "unique", "expires")),
}


def is_schedule(task):
    return "every" in EVERY_TASK[task]


def is_batch(task):
    return "size" in EVERY_TASK[task]
