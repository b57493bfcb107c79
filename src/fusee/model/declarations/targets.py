"""Where alerts, pings and mail go. A URL may be a secret as a whole, so none is ever shown."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from fusee.errors import UsageError
from fusee.model.declarations import mail
from fusee.model.environment import references

TASK = "task:"
PLAIN_MAIL = "mailto:"  # With two slashes after it, it is an apprise URL.
# The options of a schedule that decide what is sent, and where.
OPTIONS = ("notify", "alert_after", "overdue", "ping", "mailto", "mail_on")
ALERT, PING, MAIL, REPORT = "alert", "ping", "mail", "report"

DELIVERY_PREFIXES = tuple(f"fusee.{kind}." for kind in (ALERT, PING, MAIL, REPORT))


def is_delivery_task(task: str) -> bool:
    """Whether the name is reserved for the built-in tasks that deliver to an address."""
    return task.startswith(DELIVERY_PREFIXES)


def is_plain_mail(target: str) -> bool:
    return target.startswith(PLAIN_MAIL) and not _is_url(target)


def by_plain_mail(recipients: str | None) -> list[str]:
    """The targets that `alert_mail` stands for."""
    return [PLAIN_MAIL + recipients] if recipients else []


def _is_url(target: str) -> bool:
    return bool(re.fullmatch(r"(?i)[a-z][a-z0-9+.-]{0,30}://[^\x00-\x1f\x7f]+", target))


def _is_whole_variable(address: str) -> bool:
    """Whether even its scheme comes from a variable."""
    return address.startswith("${") and address.isprintable()


def _is_target(target: object) -> bool:
    if not isinstance(target, str):
        return False
    names_task = target.startswith(TASK) and target != TASK
    return names_task or is_plain_mail(target) or _is_url(target) or _is_whole_variable(target)


def masked(target: str) -> str:
    """Some services keep their token where others have the host, so only the scheme stays."""
    if target.startswith(TASK) or is_plain_mail(target) or references.is_only_one(target):
        return target
    if _is_url(target):
        scheme = target.partition("://")[0]
        return f"{scheme}://***"
    return "***"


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
        if not _is_target(target):
            raise UsageError(
                f"{what} has an entry that is no alert target; give mailto:ADDRESS, an apprise URL "
                "such as jsons://example.com/hook, or task:NAME for a task or command."
            )
        references.check(target, what)
        if is_plain_mail(target):
            mail.parse_recipients(target.removeprefix(PLAIN_MAIL), what)
    return targets


def parse_ping(value: object, what: str) -> str:
    if not isinstance(value, str) or not (_is_ping_url(value) or _is_whole_variable(value)):
        raise UsageError(f"{what} must be a URL in ASCII that begins with https:// or http://.")
    references.check(value, what)
    return value


def _is_ping_url(address: str) -> bool:
    return bool(re.fullmatch(r"(?i)https?://[!-~]{1,2000}", address))


def resolved(option: str, address: str, variables: Mapping[str, str]) -> str:
    """An address of `notify` or `ping`, with the values of its variables in it."""
    if not references.has_any(address) or address.startswith(TASK):
        return address
    url = references.expand(address, variables, option)
    if not (_is_ping_url(url) if option == "ping" else _is_url(url)):
        names = ", ".join(references.names_in(address))
        raise UsageError(f"{option} is no URL once {names} is put in; correct that variable.")
    return url


def require_variables(options: Mapping[str, Any], variables: Mapping[str, str]) -> None:
    for target in options.get("notify", ()):
        resolved("notify", target, variables)
    resolved("ping", options.get("ping", ""), variables)


def needs_apprise(target: str) -> bool:
    return not target.startswith(TASK) and not is_plain_mail(target)


def require_apprise(targets: Iterable[str]) -> None:
    from importlib.util import find_spec

    for target in targets:
        if needs_apprise(target) and not find_spec("apprise"):
            raise UsageError(
                f"Alerts to {masked(target)} need apprise: pip install 'fusee[alerts]'."
            )
