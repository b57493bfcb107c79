"""Where the dashboard listens."""

import re
from typing import NamedTuple

from fusee.errors import UsageError
from fusee.web.security.access import LOOPBACK

DEFAULT_PORT = 8765
_EVERYWHERE = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_FORM = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]*))(?::([0-9]{1,5}))?")


class Address(NamedTuple):
    host: str
    port: int

    @property
    def is_loopback(self) -> bool:
        return self.host in LOOPBACK or bool(re.fullmatch(r"127(\.[0-9]+){3}", self.host))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def url(self) -> str:
        return f"http://{self._replace(host=_EVERYWHERE.get(self.host, self.host))}/"


def parse(text: str | None) -> Address:
    """`8000`, `:8000`, `host` or `host:8000`. With no host it is loopback, never everywhere."""
    plain = (text or "").strip().lower().removeprefix("http://").removesuffix("/")
    found = _FORM.fullmatch(f":{plain}" if plain.isdecimal() else plain)
    if not found or (port := int(found[3] or DEFAULT_PORT)) > 65535:
        raise UsageError(
            f"{text!r} is no address to listen on; give a port up to 65535, or HOST:PORT, "
            "as in 8000, 0.0.0.0:8000 or [::1]:8000."
        )
    return Address(found[1] or found[2] or "127.0.0.1", port)
