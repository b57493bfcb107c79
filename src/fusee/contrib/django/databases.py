"""Turns an entry of DATABASES into Fusee's address for the same database."""

import os
from typing import Any
from urllib.parse import quote, urlencode

# Options that Django or psycopg reads, and libpq would refuse.
_NOT_FOR_LIBPQ = (
    *("assume_role", "context", "cursor_factory", "isolation_level", "pool"),
    *("prepare_threshold", "server_side_binding"),
)


def address_of(wrapper: Any) -> str | None:
    """None for a database that a node could not open: one in memory, or of another kind."""
    entry = wrapper.settings_dict
    if wrapper.vendor == "sqlite":
        name: str = os.fspath(entry["NAME"])
        if not name or wrapper.is_in_memory_db():
            return None
        if name.startswith("file:"):
            from urllib.parse import urlsplit
            from urllib.request import url2pathname

            name = url2pathname(urlsplit(name).path)
        return os.path.abspath(name)
    if wrapper.vendor == "postgresql":
        return _url("postgresql", entry, "host", _libpq_options(entry["OPTIONS"]))
    if wrapper.vendor == "mysql":
        return _url("mysql", entry, "unix_socket", _mysql_options(entry["OPTIONS"]))
    return None


def _libpq_options(given: dict[str, Any]) -> dict[str, Any]:
    options = {name: value for name, value in given.items() if name not in _NOT_FOR_LIBPQ}
    if role := given.get("assume_role"):  # or the tables would belong to another role
        role = role.replace("\\", "\\\\").replace(" ", "\\ ")
        options["options"] = f"{options.get('options', '')} -c role={role}".strip()
    return options


def _mysql_options(given: dict[str, Any]) -> dict[str, Any]:
    tls = given["ssl"] if isinstance(given.get("ssl"), dict) else {}
    options = {f"ssl_{name}": tls[name] for name in ("ca", "cert", "key") if name in tls}
    kept = ("unix_socket", "read_default_file", "ssl_ca", "ssl_cert", "ssl_key", "ssl_disabled")
    checks = {name: given.get(name) for name in ("ssl_verify_cert", "ssl_verify_identity")}
    if (mode := str(given.get("ssl_mode", "")).upper()).startswith("VERIFY"):  # mysqlclient's
        checks = {"ssl_verify_cert": True, "ssl_verify_identity": mode == "VERIFY_IDENTITY"}
    return options | checks | {name: given[name] for name in kept if name in given}


def _url(scheme: str, entry: dict[str, Any], socket: str, options: dict[str, Any]) -> str:
    user, password, name = (quote(str(entry[k] or ""), "") for k in ("USER", "PASSWORD", "NAME"))
    host, port = str(entry["HOST"] or ""), str(entry["PORT"] or "")
    if host.startswith("/") or "," in host:
        options, host, port = {socket: host, "port": port * (socket == "host"), **options}, "", ""
    login = f"{user}:{password}@" if password else f"{user}@" if user else ""
    place = (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")
    query = urlencode({k: v for k, v in options.items() if v not in (None, "")}, quote_via=quote)
    return f"{scheme}://{login}{place}/{name}{'?' if query else ''}{query}"
