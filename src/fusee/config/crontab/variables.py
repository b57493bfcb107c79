"""A crontab's `NAME=value` lines, and the environment that they give the jobs below them."""

import os
import platform
import re

from fusee.errors import UsageError
from fusee.timing.typed import shown
from fusee.timing.zones import zone_name

MAX_VARIABLES = 200
MAX_ENVIRONMENT = 32_000  # In characters. Every job carries its own copy.

_CRON_PATH = "/usr/bin:/bin"
_UBUNTU_PATH = (
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:"
    "/usr/games:/usr/local/games:/snap/bin"
)
_ASSIGNMENT = re.compile(r"""(export[ \t]+)?(["']?)([^\s="']++)\2[ \t]*+=[ \t]*(.*)""")
_NOTES = {
    "CRON_TZ": "CRON_TZ sets the zone of the jobs below, as in cronie. Debian's cron ignores it, "
    "so jobs that come from there will move.",
    "RANDOM_DELAY": "RANDOM_DELAY gives each job below its own fixed delay, the same after every "
    "restart. Debian's cron ignores it.",
    "TZ": "as in cron, TZ is passed to the commands but does not move their times. CRON_TZ does.",
    "LOGNAME": "as in cron, LOGNAME cannot be changed.",
}


def parse_assignment(line: str) -> tuple[str, str] | None:
    """The name and value that a line sets, or None if it is no assignment."""
    found = _ASSIGNMENT.fullmatch(line)
    if not found:
        return None
    export, _, name, value = found.groups()
    if export:
        raise UsageError("A crontab has no `export`. Write NAME=value, which every job below gets.")
    if not name.isprintable():
        raise UsageError(f"The variable name {shown(name)} has an invisible character. Remove it.")
    if value.startswith(("'", '"')):
        value, closed, rest = value[1:].partition(value[0])
        if not closed or rest:
            fault = "has text after its closing quote" if closed else "has no closing quote"
            raise UsageError(
                f"The value of {shown(name)} {fault}. Quote all of it or none, "
                "and put a comment on a line of its own."
            )
    return name, value


class Variables:
    def __init__(self) -> None:
        self.timezone: str | None = None
        self.spread: float | None = None
        self._values: dict[str, str] = {}
        self._size = 0

    def assign(self, name: str, value: str) -> list[str]:
        """Set a variable for the jobs that follow, and return notes on it."""
        old = self._values.get(name)
        size = self._size + len(value) + (len(name) if old is None else -len(old))
        if size > MAX_ENVIRONMENT or (old is None and len(self._values) == MAX_VARIABLES):
            raise UsageError(
                f"The limit is {MAX_VARIABLES} variables, of {MAX_ENVIRONMENT:,} characters in all."
            )
        if name == "CRON_TZ":
            self.timezone = zone_name(value) if value else None
        elif name == "RANDOM_DELAY":
            self.spread = _delay(value)
        elif name == "SHELL" and not value:
            raise UsageError("SHELL is empty. Name a shell, or remove the line to use /bin/sh.")
        self._values[name] = value
        self._size = size
        notes = [_NOTES[name]] if name in _NOTES and value else []
        if re.search(r"\$[{A-Za-z_]|(^|:)~/", value):
            notes.append("as in cron, $NAME and ~ in a variable's value are not expanded.")
        if re.search(r"\s#", value):
            notes.append("as in cron, # after a value is part of the value, not a comment.")
        return notes

    def environment(self, user: str | None) -> dict[str, str]:
        env = {"SHELL": "/bin/sh", "PATH": default_path()}
        if home := home_of(user):
            env["HOME"] = home
        if user:
            env["USER"] = user
        env |= self._values
        return env | {"LOGNAME": user} if user else env


def default_path() -> str:
    """Ubuntu starts cron with -P, so its jobs get the system's PATH and not cron's short one."""
    return _UBUNTU_PATH if "ubuntu" in system_family() else _CRON_PATH


def system_family() -> set[str]:
    """The Linux distribution, and those that it is like."""
    try:
        system = platform.freedesktop_os_release()
    except OSError:
        return set()
    return {system["ID"], *system.get("ID_LIKE", "").split()}


def _delay(value: str) -> float | None:
    if not re.fullmatch("[0-9]{0,4}", value) or int(value or 0) > 1440:
        raise UsageError(f"RANDOM_DELAY {shown(value)} must be whole minutes, from 0 to 1440.")
    minutes = int(value or 0)
    return minutes * 60.0 if minutes else None


def home_of(user: str | None) -> str | None:
    """The home folder of an account on this machine, if there is such an account."""
    home = os.path.expanduser(f"~{user or ''}")
    return None if home.startswith("~") else home
