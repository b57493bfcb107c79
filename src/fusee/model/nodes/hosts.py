"""A host is the name under which a machine's nodes run. The option `hosts` places work on some."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from fusee.errors import UsageError
from fusee.model import limits
from fusee.timing.typed import shown

VARIABLE = "FUSEE_HOST"
# No user can give this as a name or a label. A node in a test's sandbox has it as its label.
EVERY_HOST = "*"

# Names, labels and patterns of them, in sorted order. An empty one stands for any host.
Placement = tuple[str, ...]

_CHARACTERS = frozenset("abcdefghijklmnopqrstuvwxyz0123456789._-")
_WILDCARDS = frozenset("*?")


class Host(NamedTuple):
    name: str
    labels: frozenset[str] = frozenset()
    former_names: frozenset[str] = frozenset()  # Only these very names match, and no pattern.

    @property
    def plays_all(self) -> bool:
        return EVERY_HOST in self.labels

    @property
    def names(self) -> frozenset[str]:
        return self.labels | self.former_names | {self.name}

    def matches(self, placement: Placement) -> bool:
        if not placement or self.plays_all or not self.names.isdisjoint(placement):
            return True
        from fnmatch import fnmatchcase

        patterns = [pattern for pattern in placement if not _WILDCARDS.isdisjoint(pattern)]
        return any(fnmatchcase(name, one) for one in patterns for name in (self.name, *self.labels))


def this_host(from_env_files: Mapping[str, str] | None = None) -> str:
    if given := (from_env_files or {}).get(VARIABLE) or os.environ.get(VARIABLE):
        return check_host(given, VARIABLE)
    import socket

    return of_machine(socket.gethostname())


def of_machine(machine: str) -> str:
    """The host of a machine that sets no name for itself. A machine's name may hold anything."""
    plain = "".join(char if char in _CHARACTERS else "-" for char in machine.lower())
    return plain[: limits.SHORT_NAME] or "localhost"


def check_host(value: object, what: str) -> str:
    """A host's name or a label. As in DNS, letter case does not count."""
    return _checked(value, what, _CHARACTERS, "")


def parse_labels(value: object, what: str) -> tuple[str, ...]:
    return tuple(sorted({check_host(label, what) for label in _items(value)}))


def parse_hosts(value: object, what: str) -> list[str]:
    items = _items(value)
    if not 0 < len(items) <= limits.HOSTS:
        raise UsageError(
            f"{what} has {len(items):,} names; give 1 to {limits.HOSTS}, or a pattern such as "
            "'web*'. Leave it out for any host."
        )
    hint = " In a pattern, * stands for any text and ? for one character."
    return sorted({_checked(item, what, _CHARACTERS | _WILDCARDS, hint) for item in items})


def _items(value: object) -> list[Any]:
    """One name or a list of them. Text may hold several, with commas between."""
    items: list[Any] = []
    for item in value if isinstance(value, list | tuple | set | frozenset) else [value]:
        items += item.split(",") if isinstance(item, str) else [item]
    return items


def _checked(value: object, what: str, allowed: frozenset[str], hint: str) -> str:
    name = value.strip().lower() if isinstance(value, str) else ""
    if not 0 < len(name) <= limits.SHORT_NAME or not allowed.issuperset(name):
        raise UsageError(
            f"{what} has {shown(value)}; a host's name or a label is 1 to {limits.SHORT_NAME} "
            f"letters, digits, '.', '_' and '-'.{hint}"
        )
    return name


def placement_of(options: Mapping[str, Any]) -> Placement:
    return tuple(options.get("hosts") or ())


def sole_name(placement: Placement) -> str | None:
    """The one host or label that it names, if it names just one and has no wildcard."""
    if len(placement) == 1 and _WILDCARDS.isdisjoint(placement[0]):
        return placement[0]
    return None


def on_host(name: str, host: str) -> str:
    """The name of one host's own copy of a schedule, a command or a group."""
    return f"{name}@{host}"


def in_words(placement: Iterable[str]) -> str:
    return ", ".join(placement)
