"""Decides how secure a MySQL connection must be: as secure as any one of its options asks.

PyMySQL has rules of its own, under which naming an authority verifies nothing. So it gets a
finished SSL context from us, with which it also refuses a server that has no TLS.
"""

import enum
import ssl
from collections.abc import Mapping
from typing import Any

from fusee.errors import UsageError

_AUTHORITIES = ("ssl_ca", "ssl_capath", "ssl_crl")
_DETAILS = ("ssl_cert", "ssl_key", "ssl_key_password", "ssl_cipher", "tls_version")
_FLAGS = ("ssl_verify_cert", "ssl_verify_identity", "ssl_disabled")
OPTIONS = ("ssl_mode", *_AUTHORITIES, *_DETAILS, *_FLAGS)

_TRUE = ("true", "1", "yes", "on")
_FALSE = ("false", "0", "no", "off")
_VERSIONS = {"TLSv1.2": ssl.TLSVersion.TLSv1_2, "TLSv1.3": ssl.TLSVersion.TLSv1_3}


class Mode(enum.IntEnum):
    """The values of the mysql client's --ssl-mode, from the weakest to the strongest."""

    DISABLED = enum.auto()
    PREFERRED = enum.auto()
    REQUIRED = enum.auto()
    VERIFY_CA = enum.auto()
    VERIFY_IDENTITY = enum.auto()


def arguments(options: Mapping[str, str]) -> dict[str, Any]:
    """PyMySQL's arguments for these options. Raises OSError if a file cannot be used."""
    for name in OPTIONS:
        if options.get(name) == "":  # as from a variable that was not set
            raise UsageError(f"{name} is empty; give it a value, or leave it out.")
    mode = _mode(options)
    if mode is Mode.DISABLED:
        return {"ssl_disabled": True}
    if mode is Mode.PREFERRED:
        return {}
    return {"ssl": _context(mode, options)}


def flag(options: Mapping[str, str], name: str) -> bool | None:
    if name not in options:
        return None
    if options[name].lower() not in _TRUE + _FALSE:
        raise UsageError(f"{name} is {options[name]!r}; give true or false.")
    return options[name].lower() in _TRUE


def _mode(options: Mapping[str, str]) -> Mode:
    named = options.get("ssl_mode", Mode.PREFERRED.name)
    if named.upper() not in Mode.__members__:
        raise UsageError(f"ssl_mode is {named!r}; give one of {', '.join(Mode.__members__)}.")
    asked = [Mode[named.upper()]]
    verify_certificate = flag(options, "ssl_verify_cert")
    if verify_certificate:
        asked.append(Mode.VERIFY_CA)
    if flag(options, "ssl_verify_identity"):
        asked.append(Mode.VERIFY_IDENTITY)
    if flag(options, "ssl_disabled") or Mode.DISABLED in asked:
        if max(asked) >= Mode.REQUIRED:
            raise UsageError("Its options contradict each other: one disables TLS, one needs it.")
        return Mode.DISABLED
    if any(name in options for name in _AUTHORITIES):
        asked.append(Mode.REQUIRED if verify_certificate is False else Mode.VERIFY_CA)
    if any(name in options for name in _DETAILS):
        asked.append(Mode.REQUIRED)
    return max(asked)


def _context(mode: Mode, options: Mapping[str, str]) -> ssl.SSLContext:
    # create_default_context would refuse the certificates that MySQL makes for itself.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = mode is Mode.VERIFY_IDENTITY
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # ssl_ca may be an intermediate
    if mode is Mode.REQUIRED:
        context.verify_mode = ssl.CERT_NONE
    elif "ssl_ca" in options or "ssl_capath" in options:
        context.load_verify_locations(options.get("ssl_ca"), options.get("ssl_capath"))
    else:
        context.load_default_certs()
    if "ssl_crl" in options:
        context.load_verify_locations(options["ssl_crl"])
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
    if "ssl_cert" in options:
        # With no password at all, OpenSSL would ask for one on the terminal.
        password = options.get("ssl_key_password", "")
        context.load_cert_chain(options["ssl_cert"], options.get("ssl_key"), password)
    if "ssl_cipher" in options:
        context.set_ciphers(options["ssl_cipher"])
    if "tls_version" in options:
        versions = _versions(options["tls_version"])
        context.minimum_version, context.maximum_version = min(versions), max(versions)
    return context


def _versions(listed: str) -> list[ssl.TLSVersion]:
    """Older versions may be listed beside these, and are never used."""
    names = {name.strip() for name in listed.split(",")} - {"TLSv1", "TLSv1.0", "TLSv1.1"}
    if not names or not names <= _VERSIONS.keys():
        raise UsageError(f"tls_version is {listed!r}; give TLSv1.2, TLSv1.3 or both, with a comma.")
    return [_VERSIONS[name] for name in names]
