"""Turns a MySQL URL, and the option file that it may name, into PyMySQL's arguments."""

import configparser
import os
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from pymysql.optionfile import Parser

from fusee.errors import UsageError
from fusee.store.db.drivers.mysql import tls
from fusee.store.db.drivers.server import ServerDriver
from fusee.system.files import access

_URL_OPTIONS = ("unix_socket", "read_default_file", "read_default_group", *tls.OPTIONS)
_FILE_OPTIONS = ("host", "port", "user", "password", "database", "socket", "bind_address")
_FILE_SPELLINGS = {
    "ssl_password": "ssl_key_password",
    "ssl_verify_server_cert": "ssl_verify_identity",
}
_TLS_FILES = ("ssl_ca", "ssl_capath", "ssl_crl", "ssl_cert", "ssl_key")
# Where the client libraries of Debian, Red Hat and Homebrew look for the server's socket.
_USUAL_SOCKETS = ("/run/mysqld/mysqld.sock", "/var/lib/mysql/mysql.sock", "/tmp/mysql.sock")


def parse(driver: ServerDriver) -> dict[str, Any]:
    options = _read_url(driver)
    try:
        if "read_default_file" in options:
            options = _with_option_file(options)
        security = tls.arguments(options)
    except UsageError as error:
        raise driver.invalid_url(str(error)) from None
    except OSError as error:
        if access.is_shortage(error):
            raise driver.unreachable(error) from None
        # OpenSSL does not say which file it could not use.
        files = error.filename or " or ".join(options[n] for n in _TLS_FILES if n in options)
        raise driver.invalid_url(f"{files or 'A TLS option'} cannot be used: {error}.") from None
    if "database" not in options or not options.get("port", "0").isdecimal():
        raise driver.invalid_url()
    return {
        "host": options.get("host"),
        "port": int(options.get("port", 0)),
        "unix_socket": _socket(options),
        "bind_address": options.get("bind_address"),
        "user": options.get("user"),
        "password": options.get("password", "").encode(),  # PyMySQL would use Latin-1
        "database": options["database"],
        **security,
    }


def _read_url(driver: ServerDriver) -> dict[str, str]:
    """Only the parts that the URL gives, so that an option file can give the others."""
    try:
        url = urlsplit(driver.url)
        port = url.port
    except ValueError:
        raise driver.invalid_url() from None
    options = dict(parse_qsl(url.query, keep_blank_values=True))
    options.pop("charset", None)  # common in SQLAlchemy's URLs; ours is always utf8mb4
    for name in options:
        if name not in _URL_OPTIONS:
            raise driver.unknown_option(name, _URL_OPTIONS)
    options |= {
        "host": url.hostname or "",
        "port": str(port or ""),
        "user": unquote(url.username or ""),
        "password": unquote(url.password or ""),
        "database": unquote(url.path[1:]),
    }
    return {name: value for name, value in options.items() if value or name in tls.OPTIONS}


def _with_option_file(from_url: dict[str, str]) -> dict[str, str]:
    """PyMySQL could read the file itself, but would pass over most of its TLS options."""
    path = os.path.expanduser(from_url["read_default_file"])
    from_file: dict[str, str] = {}
    for written, value in _read_groups(path, from_url.get("read_default_group")).items():
        name = written.replace("-", "_").removeprefix("loose_")
        name = _FILE_SPELLINGS.get(name, name)
        if name in tls.OPTIONS or name == "ssl":
            from_file[name] = "true" if value is None else value
        elif name.startswith(("ssl", "tls")):
            raise UsageError(f"{path} has the TLS option {written}, which Fusee cannot honour.")
        elif name in _FILE_OPTIONS and value:
            from_file[name] = value
    options = from_file | from_url
    if tls.flag(from_file, "ssl") and "ssl_disabled" not in options:
        options.setdefault("ssl_mode", tls.Mode.REQUIRED.name)
    # For an authority in an option file, PyMySQL checks the host's name too.
    has_authority = "ssl_ca" in from_file or "ssl_capath" in from_file
    choices = {"ssl_mode", "ssl_disabled", "ssl_verify_cert"} & (from_file.keys() | from_url.keys())
    if has_authority and not choices:
        options.setdefault("ssl_verify_identity", "true")
    return options


def _read_groups(path: str, group: str | None) -> dict[str, str | None]:
    parser = Parser(strict=False)
    try:
        with open(path, encoding="utf-8") as file:
            parser.read_file(file)
    except (configparser.Error, UnicodeError):  # the message may quote a password
        raise UsageError(f"{path} is not an option file that begins with a [group].") from None
    found: dict[str, str | None] = {}
    for section in "client", group:
        if section and parser.has_section(section):
            for name, value in parser.items(section):
                # `get` takes the quotes off. A flag has no value.
                found[name] = parser.get(section, name) if value else None
    return found


def _socket(options: dict[str, str]) -> str | None:
    """`unix_socket=auto` finds the socket as the mysql client does, and else means TCP."""
    named = options.get("unix_socket")
    if named and named != "auto":
        return named
    if options.get("host", "localhost") != "localhost":
        return None
    if "socket" in options or not named:
        return options.get("socket")
    return os.environ.get("MYSQL_UNIX_PORT") or next(filter(_is_trusted, _USUAL_SOCKETS), None)


def _is_trusted(socket: str) -> bool:
    """Any user could put a socket in /tmp, and be sent our password."""
    return os.path.exists(socket) and (not socket.startswith("/tmp/") or access.is_ours(socket))
