"""Delivers one alert, ping or mail: `python -m fusee.alerts.deliver KIND`.

The address comes from the node, in the environment. Standard input is a job's arguments, which
anyone who can write the database may have chosen, so it is only ever used as text.
"""

import os
import re
import sys
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec

from fusee.alerts.outbox import ADDRESS, HOPELESS, SENDER
from fusee.errors import FuseeError, UsageError
from fusee.model.declarations.targets import ALERT, MAIL, PING, masked, require_apprise, resolved
from fusee.model.nodes.hosts import this_host
from fusee.model.text.cleaning import printable
from fusee.system.mail import NO_SENDMAIL, find_sendmail
from fusee.system.processes.accounts import own_name

_PING_PATHS = {"start": "/start", "success": "", "fail": "/fail"}
_ANSWER_LIMIT = 100  # No more bytes than this are read of a monitor's answer.
# sendmail takes a word that starts so for an option, a program or a file.
_NOT_AN_ADDRESS = ("-", "|", "/", '"', "'", ":")


class Alert(msgspec.Struct):
    kind: str
    title: str
    message: str
    host: str = ""


class Ping(msgspec.Struct):
    event: str


class Mail(msgspec.Struct):
    command: str
    output: str
    user: str | None = None


def send_alert(url: str, alert: Alert) -> None:
    require_apprise([url])
    import logging

    import apprise

    types = {"recovered": apprise.NotifyType.SUCCESS, "test": apprise.NotifyType.INFO}
    service = apprise.Apprise()
    capture: Any = apprise.LogCapture
    with capture(level=logging.WARNING, fmt="%(message)s") as log:
        known = service.add(url)
        sent = known and service.notify(
            body=f"{alert.message}\n\nSeen on {alert.host}.",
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


def send_ping(url: str, ping: Ping) -> None:
    import base64
    import http.client
    import urllib.error
    import urllib.request

    if ping.event not in _PING_PATHS or urlsplit(url).scheme not in ("http", "https"):
        raise UsageError("A ping is start, success or fail, to an http or https URL.")
    parts = urlsplit(url)
    if ending := _PING_PATHS[ping.event]:
        parts = parts._replace(path=parts.path.rstrip("/") + ending)
    login, _, host = parts.netloc.rpartition("@")
    request = urllib.request.Request(parts._replace(netloc=host).geturl())
    request.add_header("User-Agent", "fusee")
    if login:
        secret = base64.b64encode(unquote(login).encode()).decode()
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
    import subprocess
    from email.message import EmailMessage

    recipients = to.replace(",", " ").split()
    sender = os.environ.get(SENDER)
    addresses = [*recipients, sender] if sender else recipients
    if not recipients or any(address.startswith(_NOT_AN_ADDRESS) for address in addresses):
        raise UsageError(f"{to!r} must be users or mail addresses, with commas between them.")
    program = find_sendmail()
    if not program:
        raise FuseeError(f"The output was not mailed: {NO_SENDMAIL}")
    me = own_name() or "root"
    message = EmailMessage()
    message["From"] = sender or f"{me} (Cron Daemon)"
    message["To"] = ", ".join(recipients)
    message["Subject"] = printable(f"Cron <{mail.user or me}@{this_host()}> {mail.command}")
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(mail.output)
    options = ["-i", "-f", sender] if sender else ["-i"]
    code = subprocess.run([program, *options, *recipients], input=bytes(message)).returncode
    if code != 0:
        raise FuseeError(f"{program} exited with code {code}.")


def _resolved(kind: str, address: str) -> str:
    try:
        return resolved("ping" if kind == PING else "notify", address, os.environ)
    except UsageError as error:  # A later try may find the variable set, or meet another node.
        raise FuseeError(str(error)) from None


def main(kind: str) -> int:
    senders: dict[str, Any] = {
        ALERT: (send_alert, Alert),
        PING: (send_ping, Ping),
        MAIL: (send_mail, Mail),
    }
    send, message_type = senders[kind]
    try:
        address = os.environ.pop(ADDRESS)
        if kind != MAIL:
            address = _resolved(kind, address)
        send(address, msgspec.json.decode(sys.stdin.buffer.read(), type=message_type))
    except (FuseeError, msgspec.MsgspecError) as error:
        print(error, file=sys.stderr)
        return HOPELESS if isinstance(error, UsageError | msgspec.MsgspecError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
