"""Where alerts, pings and mail go. A URL may be a secret as a whole, so none is ever shown."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from fusee.errors import UsageError

TASK = "task:"
OPTIONS = ("notify", "alert_after", "overdue", "ping", "mailto", "mail_on")
_URL = re.compile(r"(?i)[a-z][a-z0-9+.-]{0,30}://[^\x00-\x1f\x7f]+")


def masked(target: str) -> str:
    """Some services keep their token where others have the host, so only the scheme stays."""
    if target.startswith(TASK):
        return target
    return f"{target.partition('://')[0]}://***" if _URL.fullmatch(target) else "***"


def without_secrets(options: Mapping[str, Any]) -> dict[str, Any]:
    """A schedule's options, fit for a listing."""
    shown = dict(options)
    if shown.get("notify"):
        shown["notify"] = [masked(target) for target in shown["notify"]]
    if shown.get("ping"):
        shown["ping"] = masked(shown["ping"])
    return shown


def parse_notify(value: object, what: str) -> list[str]:
    targets: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
    for target in targets:
        is_task = isinstance(target, str) and target.startswith(TASK) and target != TASK
        if not is_task and not (isinstance(target, str) and _URL.fullmatch(target)):
            raise UsageError(
                f"{what} has an entry that is no alert target; give an apprise URL such as "
                "mailto://user:password@example.com, or task:NAME for a task or command."
            )
    return targets


def parse_ping(value: object, what: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"(?i)https?://[!-~]{1,2000}", value):
        raise UsageError(f"{what} must be a URL in ASCII that begins with https:// or http://.")
    return value


def require_apprise(targets: Iterable[str]) -> None:
    from importlib.util import find_spec

    for target in targets:
        if not target.startswith(TASK) and not find_spec("apprise"):
            raise UsageError(
                f"Alerts to {masked(target)} need apprise: pip install 'fusee[alerts]'."
            )
