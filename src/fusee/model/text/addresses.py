"""Database addresses: a SQLite path or a server's URL."""

import os
import re
from collections.abc import Mapping

from fusee.errors import UsageError

SQLITE, POSTGRES, MYSQL = "sqlite", "postgres", "mysql"
_SCHEMES = {"postgresql": POSTGRES, "postgres": POSTGRES, "mysql": MYSQL, "mariadb": MYSQL}


def kind_of(address: str) -> str:
    scheme, found, _ = address.partition("://")
    return _SCHEMES.get(scheme.lower(), SQLITE) if found else SQLITE


def resolve(
    address: "str | os.PathLike[str]", folder: str, variables: Mapping[str, str] = os.environ
) -> str:
    """A URL with a plain scheme, or an absolute path; a relative one is taken from `folder`."""
    if not isinstance(address, str | os.PathLike):
        raise UsageError(f"The database is a {type(address).__name__}; give a path or a URL.")
    text = os.fspath(address)
    if "${" in text:
        from fusee.model.environment import references

        text = references.expand(text, variables, "The database")
    elif bare := re.match(r"\$([A-Za-z_]\w*)|%([A-Za-z_]\w*)%", text):
        raise UsageError(
            f"The database has {bare[0]}; write a variable as ${{{bare[1] or bare[2]}}}."
        )
    scheme, found, rest = text.partition("://")
    scheme = scheme.partition("+")[0].lower()  # SQLAlchemy's URLs name a driver there
    if found and scheme in _SCHEMES:
        return f"{scheme}://{rest}"
    if found and scheme != SQLITE:
        raise UsageError(
            f"{without_password(text)!r} is no database that Fusee knows; give a SQLite file's "
            "path, or a URL that begins with postgresql:// or mysql://."
        )
    path = rest.removeprefix("/") if found else text
    if not path or path == ":memory:" or "\0" in path:
        raise UsageError(
            f"The database is {text!r}, but several processes must share it; give a file's path."
        )
    # The real folder: a node must notice if a switched symlink now leads to another file.
    return os.path.abspath(os.path.join(os.path.realpath(folder), os.path.expanduser(path)))


def from_environment() -> str | None:
    address = os.environ.get("FUSEE_DB")
    return resolve(address, os.getcwd()) if address else None


def own_database() -> str:
    """The user's own database, as `crontab` has the user's own table."""
    import platformdirs

    return os.path.join(platformdirs.user_data_dir("fusee", appauthor=False), "fusee.db")


def without_password(address: str) -> str:
    if "://" not in address:
        return address
    secret_option = r"(?i)([?&](?:[a-z_]*(?:password|passwd|secret)|scram_[a-z]+_key)=)[^&]*"
    address = re.sub(secret_option, r"\1***", address)
    # A password may hold an "@" that was not encoded, so all is hidden up to the last one.
    return re.sub(r"(?s)^([^:]*://[^:/]*):.*@", r"\1:***@", address)
