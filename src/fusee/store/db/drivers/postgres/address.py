"""Turns a PostgreSQL URL into libpq's parameters."""

import os
import re
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

import psycopg

from fusee.errors import UsageError
from fusee.store.db.drivers.server import CONNECT_TIMEOUT, ServerDriver

_DEFAULTS = {"connect_timeout": CONNECT_TIMEOUT, "keepalives_idle": 10, "application_name": "fusee"}
_ROLE_OPTION = re.compile(r"(?<=[?&])assume_role=([^&]*)&?")  # ours, which libpq would refuse


class Address(NamedTuple):
    parameters: dict[str, Any]
    role: str | None  # to take on after logging in


def parse(driver: ServerDriver) -> Address:
    role = _ROLE_OPTION.search(driver.url)
    try:
        given = psycopg.conninfo.conninfo_to_dict(_ROLE_OPTION.sub("", driver.url).rstrip("?&"))
    except psycopg.Error:  # its message may quote the password
        raise _explain_invalid(driver) from None
    if _has_part_of_password(given):
        raise driver.invalid_url()
    if not str(given.get("connect_timeout", 0)).lstrip("-").replace(".", "", 1).isdigit():
        raise driver.invalid_url("Give connect_timeout as a number of seconds.")
    parameters = {**_DEFAULTS, **given, "client_encoding": "UTF8"}
    # A service's file may ask for more than we would, and a parameter would override it.
    if "service" not in given and "PGSERVICE" not in os.environ:
        parameters |= _stricter_tls(given) | _writable_host(given)
    return Address(parameters, role=unquote(role[1]) if role else None)


def _has_part_of_password(given: dict[str, Any]) -> bool:
    """A bare "@" or "/" in a password puts some of it in the host or port, which errors quote."""
    names = [host for host in given.get("host", "").split(",") if not host.startswith(("/", "@"))]
    is_port_numeric = re.fullmatch(r"[\d, ]*", given.get("port", ""))
    return any("@" in name for name in names) or not is_port_numeric


def _stricter_tls(given: dict[str, Any]) -> dict[str, str]:
    """Whoever names a certificate wants TLS, and whoever names an authority wants it checked.

    By default libpq falls back to plain text if the check fails. With sslmode=require it skips
    the check if the authority's file is missing.
    """
    mode = given.get("sslmode", os.environ.get("PGSSLMODE"))
    if given.get("sslrootcert") == "system":  # for which libpq insists on verify-full
        return {}
    if given.get("sslrootcert") and mode in (None, "require"):
        return {"sslmode": "verify-ca"}
    if given.get("sslcert") and mode is None:
        return {"sslmode": "require"}
    return {}


def _writable_host(given: dict[str, Any]) -> dict[str, str]:
    """libpq would take the first host that answers, which after a failover is a replica."""
    has_several = any("," in given.get(name, "") for name in ("host", "hostaddr"))
    has_chosen = "target_session_attrs" in given or "PGTARGETSESSIONATTRS" in os.environ
    return {"target_session_attrs": "read-write"} if has_several and not has_chosen else {}


def _explain_invalid(driver: ServerDriver) -> UsageError:
    known = [option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()]
    known.append("assume_role")
    for name, _ in parse_qsl(driver.shown.partition("?")[2]):
        if name not in known:
            return driver.unknown_option(name, known)
    return driver.invalid_url()
