"""An app's settings for plain mail, as `fusee.toml` and `App` take them."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from fusee.errors import UsageError
from fusee.model.environment import references
from fusee.timing.typed import shown

DEFAULT_REPORT_TIME = "07:00"
# sendmail takes a word that starts so for an option, a program or a file.
_NOT_AN_ADDRESS = ("-", "|", "/", '"', "'", ":")


class MailSettings(NamedTuple):
    smtp: str = ""  # Without it, mail goes through sendmail.
    report_mail: str = ""
    report_at: str = ""
    timezone: str = ""  # of `report_at`

    def plus(self, other: "MailSettings") -> "MailSettings":
        return MailSettings(*(own or theirs for own, theirs in zip(self, other, strict=True)))


def settings_from(parsed: Mapping[str, Any]) -> MailSettings:
    if parsed.get("report_at") and not parsed.get("report_mail"):
        raise UsageError("report_at is set, but report_mail does not say who gets the report.")
    return MailSettings(*(parsed.get(name) or "" for name in MailSettings._fields))


def recipients(text: str) -> list[str]:
    found = text.replace(",", " ").split()
    if not found or any(word.startswith(_NOT_AN_ADDRESS) for word in found):
        raise UsageError(
            f"{shown(text)} must be users or mail addresses, with commas between them."
        )
    return found


def parse_recipients(value: object, what: str) -> str:
    items: Any = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str) and re.fullmatch(r"[\w@.+=%, -]+", item) for item in items):
        raise UsageError(
            f"{what} must be a bare address such as ops@example.com, or a list of them."
        )
    return ",".join(recipients(" ".join(items)))


def parse_smtp(value: object, what: str) -> str:
    """Its password is a secret, so the value is never shown."""
    if not isinstance(value, str):
        raise UsageError(f"{what} must be a URL such as smtp://user:password@example.com:587.")
    references.check(value, what)
    if not references.has_any(value):
        server_of(value, {})
    return value


class SmtpServer(NamedTuple):
    host: str
    port: int
    user: str | None
    password: str
    sender: str | None
    is_tls_from_start: bool
    may_use_tls: bool


def server_of(setting: str, variables: Mapping[str, str]) -> SmtpServer:
    from urllib.parse import parse_qsl, unquote, urlsplit

    text = references.expand(setting, variables, "smtp")
    try:
        url = urlsplit(text)
        port = url.port or (465 if url.scheme == "smtps" else 25)
        if url.scheme not in ("smtp", "smtps") or not url.hostname or url.path.strip("/"):
            raise ValueError
    except ValueError:
        raise UsageError(
            "smtp must be a URL such as smtp://user:password@example.com:587, or smtps://… for "
            "port 465. Percent-encode a password's special characters, or give it as ${NAME}."
        ) from None
    options = dict(parse_qsl(url.query.replace("+", "%2B"), keep_blank_values=True))
    sender, tls = options.pop("from", None), options.pop("tls", None)
    if options or tls not in (None, "off") or (tls and url.scheme == "smtps"):
        raise UsageError("smtp takes only the options from=ADDRESS and, for smtp://, tls=off.")
    return SmtpServer(
        host=url.hostname,
        port=port,
        user=unquote(url.username) if url.username else None,
        password=unquote(url.password or ""),
        sender=sender or None,
        is_tls_from_start=url.scheme == "smtps",
        may_use_tls=tls is None,
    )
