"""Who may do what: tokens, the cookies that stand for them, and the names of this server."""

import hashlib
import hmac
import os
import re
import secrets
import time
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import msgspec

from fusee.errors import UsageError

ADMIN, READ, ENQUEUE = "admin", "read", "enqueue"
VARIABLES = {
    ADMIN: "FUSEE_WEB_TOKEN",
    READ: "FUSEE_WEB_READ_TOKEN",
    ENQUEUE: "FUSEE_WEB_ENQUEUE_TOKEN",
}
SIGN_IN_SECONDS = 30 * 86400
LOOPBACK = ("localhost", "127.0.0.1", "::1")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+?)\.?)(?::[0-9]{1,5})?")


class SignIn(NamedTuple):
    role: str
    name: str  # What the person calls themselves, for the record of changes. It may be empty.
    id: str
    expires: int  # seconds since 1970

    @classmethod
    def new(cls, role: str, name: str) -> "SignIn":
        return cls(role, name, secrets.token_hex(16), int(time.time()) + SIGN_IN_SECONDS)


def host_name(header: str) -> str | None:
    """The name or address in a Host header, without its port."""
    found = _HOST.fullmatch(header.lower())
    return (found[1] or found[2]) if found else None


def from_environment(role: str) -> str | None:
    return os.environ.get(VARIABLES[role], "").strip() or None


class Access:
    def __init__(self, tokens: dict[str, str | None], hosts: Iterable[str] = ()) -> None:
        given = {role: tokens.get(role) or from_environment(role) for role in VARIABLES}
        self.tokens = {role: token for role, token in given.items() if token}
        if ADMIN not in self.tokens:
            raise UsageError(
                f"The dashboard has no token, and never runs without one; set {VARIABLES[ADMIN]} "
                "to a long random text, or pass token=."
            )
        for role, token in self.tokens.items():
            if not re.fullmatch(r"[!-~]+", token):
                raise UsageError(
                    f"The {role} token ({VARIABLES[role]}) must fit in a header: ASCII, no blanks."
                )
        if len(set(self.tokens.values())) < len(self.tokens):
            raise UsageError("Two of the web tokens are the same; give each its own text.")
        if isinstance(hosts, str):
            hosts = [hosts]
        self.hosts = {*LOOPBACK, *map(_allowed_host, hosts)}

    @cached_property
    def _key(self) -> bytes:
        """Slow to derive, so that a lesser token's cookie or receipt helps nobody to guess it."""
        return hashlib.pbkdf2_hmac("sha256", self.tokens[ADMIN].encode(), b"fusee web", 20_000)

    def _sign(self, text: str) -> str:
        return hmac.digest(self._key, text.encode(), "sha256").hex()[:32]

    def cookie_for(self, sign_in: SignIn) -> str:
        """Browsers send a cookie to every port of a host, so it is not the token itself."""
        facts = msgspec.json.encode(sign_in).hex()
        return f"{facts}.{self._sign(f'cookie {self.tokens[sign_in.role]} {facts}')}"

    def role_of_token(self, token: str) -> str | None:
        return next((role for role, own in self.tokens.items() if _same(token, own)), None)

    def sign_in_of(self, cookie: str) -> SignIn | None:
        """None if this server did not make the cookie, or its time is over."""
        try:
            sign_in = msgspec.json.decode(bytes.fromhex(cookie.partition(".")[0]), type=SignIn)
        except (ValueError, msgspec.MsgspecError):
            return None
        is_ours = sign_in.role in self.tokens and _same(cookie, self.cookie_for(sign_in))
        return sign_in if is_ours and time.time() < sign_in.expires else None

    def receipt(self, job: int) -> str:
        """Lets the enqueue-only token follow a job that it made, and no other."""
        return self._sign(f"job {job}")

    def is_receipt(self, text: str, job: int) -> bool:
        return _same(text, self.receipt(job))


def _same(given: str, own: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), own.encode())


def _allowed_host(host: str) -> str:
    if name := host_name(host) or host_name(f"[{host}]"):
        return name
    raise UsageError(f"{host!r} is no host name; give one such as jobs.example.com.")
