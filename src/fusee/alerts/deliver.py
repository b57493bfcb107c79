"""Delivers one alert, ping or mail: `python -m fusee.alerts.deliver KIND`.

The address comes from the node, in the environment. Standard input is a job's arguments, which
anyone who can write the database may have chosen, so it is only ever used as text.
"""

import os
import re
import sys
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import msgspec

from fusee.alerts.outbox import ADDRESS, HOPELESS, SENDER
from fusee.errors import FuseeError, UsageError
from fusee.model.declarations.targets import (
    ALERT,
    PING,
    PLAIN_MAIL,
    is_plain_mail,
    masked,
    require_apprise,
    resolved,
)
from fusee.model.jobs.output import unpacked
from fusee.model.nodes.hosts import this_host
from fusee.model.text.cleaning import printable
from fusee.system.processes.accounts import own_name

_PING_PATHS = {"start": "/start", "success": "", "fail": "/fail"}
_ANSWER_LIMIT = 100  # No more bytes than this are read of a monitor's answer.
T = TypeVar("T")


class Alert(msgspec.Struct):
    kind: str
    title: str
    message: str
    host: str = ""


class Ping(msgspec.Struct):
    event: str


class Mail(msgspec.Struct):
    command: str
    output: str = ""
    packed: bytes | None = None  # Long output comes in this form instead.
    user: str | None = None


def send_alert(address: str, alert: Alert) -> None:
    body = f"{alert.message}\n\nSeen on {alert.host}."
    if is_plain_mail(address):
        from fusee.alerts import mailing

        mailing.send(address.removeprefix(PLAIN_MAIL), alert.title, body)
    else:
        _send_by_apprise(_resolved("notify", address), alert, body)


def _send_by_apprise(url: str, alert: Alert, body: str) -> None:
    require_apprise([url])
    import logging

    import apprise

    types = {"recovered": apprise.NotifyType.SUCCESS, "test": apprise.NotifyType.INFO}
    service = apprise.Apprise()
    capture: Any = apprise.LogCapture
    with capture(level=logging.WARNING, fmt="%(message)s") as log:
        known = service.add(url)
        sent = known and service.notify(
            body=body,
            title=printable(alert.title),
            notify_type=types.get(alert.kind, apprise.NotifyType.FAILURE),
            body_format=apprise.NotifyFormat.TEXT,  # Services that send HTML then escape it.
        )
        details = _without_url(" ".join(log.getvalue().split()), url)
    if not known:
        raise UsageError(f"apprise cannot use {masked(url)}; for a webhook use jsons://. {details}")
    if not sent:
        raise FuseeError(f"{masked(url)} did not take the alert. {details}")


def _without_url(text: str, url: str) -> str:
    """apprise repeats parts of a URL in its messages, and any part may be the secret."""
    parts = re.split(r"[/:@?&=#,;\s]+", url.partition("://")[2])
    forms = {form for part in parts for form in (part, unquote(part)) if len(form) > 2}
    for form in sorted(forms, key=len, reverse=True):
        text = re.sub(re.escape(form), "***", text, flags=re.IGNORECASE)
    return re.sub(r"://\S+", "://***", text)


def send_ping(address: str, ping: Ping) -> None:
    import base64
    import http.client
    import urllib.error
    import urllib.request

    url = _resolved("ping", address)
    if ping.event not in _PING_PATHS or urlsplit(url).scheme not in ("http", "https"):
        raise UsageError("A ping is start, success or fail, to an http or https URL.")
    parts = urlsplit(url)
    if ending := _PING_PATHS[ping.event]:
        parts = parts._replace(path=parts.path.rstrip("/") + ending)
    login, _, host = parts.netloc.rpartition("@")
    request = urllib.request.Request(parts._replace(netloc=host).geturl())
    request.add_header("User-Agent", "fusee")
    if login:
        user, _, password = login.partition(":")  # The header needs the colon in any case.
        secret = base64.b64encode(unquote(f"{user}:{password}").encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {secret}")
    try:
        with urllib.request.urlopen(request, timeout=10) as response:
            answer = response.read(_ANSWER_LIMIT).strip()
    except urllib.error.HTTPError as error:
        raise FuseeError(f"The monitor did not take the ping: it answered {error.code}") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        details = _without_url(str(error), url)
        raise FuseeError(f"The monitor did not take the ping: {details}") from None
    # healthchecks.io answers 200 even to a ping that it ignores, and says so only in the body.
    if answer == b"OK (not found)":
        raise UsageError("The monitor knows no check at this URL. Correct the schedule's `ping`.")
    if answer == b"OK (rate limited)":
        raise FuseeError("The monitor ignored the ping, since it has had too many for this check.")


def send_mail(to: str, mail: Mail) -> None:
    """With the subject and headers that cron gave, so that filters keep working."""
    from fusee.alerts import mailing

    subject = f"Cron <{mail.user or own_name() or 'root'}@{this_host()}> {mail.command}"
    text = mail.output if mail.packed is None else unpacked(mail.packed)
    mailing.send(to, subject, text, sender=os.environ.get(SENDER, ""), as_name="Cron Daemon")


def _resolved(option: str, address: str) -> str:
    try:
        return resolved(option, address, os.environ)
    except UsageError as error:  # A later try may find the variable set, or meet another node.
        raise FuseeError(str(error)) from None


def run(send: Callable[[str, T], None], message_type: type[T]) -> int:
    """Delivers the job on standard input, and returns the exit code."""
    try:
        message = msgspec.json.decode(sys.stdin.buffer.read(), type=message_type)
        send(os.environ.pop(ADDRESS), message)
    except (FuseeError, msgspec.MsgspecError) as error:
        print(error, file=sys.stderr)
        return HOPELESS if isinstance(error, UsageError | msgspec.MsgspecError) else 1
    return 0


def main(kind: str) -> int:
    if kind == ALERT:
        return run(send_alert, Alert)
    return run(send_ping, Ping) if kind == PING else run(send_mail, Mail)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
