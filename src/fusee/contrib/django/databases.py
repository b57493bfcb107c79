"""Turns an entry of DATABASES into Fusee's address for the same database."""

import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

from django.core.exceptions import ImproperlyConfigured

# The name of each setting of an entry in the drivers' arguments.
_LOGIN_SETTINGS = {"USER": "user", "PASSWORD": "password", "HOST": "host", "PORT": "port"}
# Options that Django or psycopg reads, and libpq would refuse.
_NOT_FOR_LIBPQ = (
    "context",
    "cursor_factory",
    "isolation_level",
    "pool",
    "prepare_threshold",
    "server_side_binding",
)
# Of the MySQL drivers' many options, those that say where to connect and how securely.
_MYSQL_OPTIONS = (
    *("host", "port", "user", "password", "database", "unix_socket"),
    *("read_default_file", "read_default_group"),
    *("ssl_mode", "ssl_disabled", "ssl_verify_cert", "ssl_verify_identity", "tls_version"),
    *("ssl_ca", "ssl_capath", "ssl_cert", "ssl_key", "ssl_key_password", "ssl_cipher"),
)
_MYSQL_SPELLINGS = {
    "db": "database",
    "passwd": "password",
    "option_files": "read_default_file",
    "tls_versions": "tls_version",
    # These come from the `ssl` dictionary.
    "ssl_password": "ssl_key_password",
    "ssl_check_hostname": "ssl_verify_identity",
    "ssl_verify_mode": "ssl_verify_cert",
}


def address_of(wrapper: Any) -> str | None:
    """None for a database that a node could not open: one in memory, or of another kind."""
    if wrapper.vendor == "sqlite":
        return _sqlite_path(wrapper)
    if wrapper.vendor == "postgresql":
        return _postgres_url(wrapper.settings_dict)
    if wrapper.vendor == "mysql":
        return _mysql_url(wrapper.settings_dict, driver=wrapper.Database.__name__)
    return None


def _sqlite_path(wrapper: Any) -> str | None:
    name: str = os.fspath(wrapper.settings_dict["NAME"])
    if not name or wrapper.is_in_memory_db():
        return None
    if name.startswith("file:"):
        from urllib.parse import urlsplit
        from urllib.request import url2pathname

        name = url2pathname(urlsplit(name).path)
    return os.path.abspath(name)


def _login(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {name: entry[setting] for setting, name in _LOGIN_SETTINGS.items() if entry[setting]}


def _postgres_url(entry: Mapping[str, Any]) -> str:
    options = {
        name: value for name, value in entry["OPTIONS"].items() if name not in _NOT_FOR_LIBPQ
    }
    options |= _login(entry)  # Django's PostgreSQL backend lets these override OPTIONS.
    database = options.pop("dbname", entry["NAME"])
    host = str(options.get("host", ""))
    if host.startswith(("/", "@")) or "," in host:  # A socket or a list fits only after the "?".
        return _url("postgresql", "", database, options)
    return _url("postgresql", _take_host_and_port(options), database, options)


def _mysql_url(entry: Mapping[str, Any], driver: str) -> str:
    options = {"database": entry["NAME"], **_login(entry)}
    if str(options.get("host")).startswith("/"):
        options["unix_socket"] = options.pop("host")
    options |= _mysql_options(entry["OPTIONS"], driver)
    # mysqlclient reaches a server on this machine by its socket, where the others use TCP.
    if driver == "MySQLdb" and options.get("host", "localhost") == "localhost":
        options.setdefault("unix_socket", "auto")
    return _url("mysql", _take_host_and_port(options), options.pop("database"), options)


def _mysql_options(given: Mapping[str, Any], driver: str) -> dict[str, Any]:
    flat = _flat_tls_options(given.get("ssl"), driver)
    flat |= {name: value for name, value in given.items() if name != "ssl" and value is not None}
    options = {}
    for written, value in flat.items():
        name = _MYSQL_SPELLINGS.get(written, written)
        if name in _MYSQL_OPTIONS:
            options[name] = ",".join(map(str, value)) if isinstance(value, list) else value
        elif name.startswith(("ssl", "tls")):
            raise _cannot_pass_on(f"the TLS option {written!r}")
    # That is mysql-connector-python's option, and it reads this group too.
    if "option_files" in given:
        options["read_default_group"] = "connector_python"
    return options


def _flat_tls_options(tls: object, driver: str) -> dict[str, Any]:
    """What the option `ssl` asks for. Its mere presence requires TLS."""
    if not tls:
        return {}
    if tls is True:
        return {"ssl_mode": "REQUIRED"}
    if not isinstance(tls, Mapping):
        raise _cannot_pass_on(f"an object of the class {type(tls).__name__} as 'ssl'")
    options = {f"ssl_{name}": value for name, value in tls.items() if value is not None}
    if "ssl_verify_mode" in options:
        mode = str(options["ssl_verify_mode"]).lower()
        options["ssl_verify_mode"] = mode not in ("none", "0", "false", "no")
    if driver == "pymysql" and ("ssl_ca" in options or "ssl_capath" in options):
        options.setdefault("ssl_check_hostname", True)
    return {"ssl_mode": "REQUIRED", **options}


def _cannot_pass_on(what: str) -> ImproperlyConfigured:
    return ImproperlyConfigured(
        f"The database's OPTIONS have {what}, which Fusee's own connections cannot use, and they "
        "must not be less secure than Django's. Use options such as ssl_ca and ssl_mode instead, "
        "or give FUSEE['DATABASE'] a URL."
    )


def _take_host_and_port(options: dict[str, Any]) -> str:
    host, port = str(options.pop("host", "")), options.pop("port", None)
    if ":" in host:  # It is an IPv6 address.
        host = f"[{host}]"
    return f"{host}:{port}" if port else host


def _url(scheme: str, place: str, database: object, options: dict[str, Any]) -> str:
    """The user and the password come out of `options`, and the rest follow the "?"."""
    user, password = _quoted(options.pop("user", "")), _quoted(options.pop("password", ""))
    if password:
        place = f"{user}:{password}@{place}"
    elif user:
        place = f"{user}@{place}"
    url = f"{scheme}://{place}/{_quoted(database)}"
    given = {name: value for name, value in options.items() if value not in (None, "")}
    return f"{url}?{urlencode(given, quote_via=quote)}" if given else url


def _quoted(value: object) -> str:
    return quote(str(value or ""), safe="")
