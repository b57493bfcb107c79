"""Sets a node up to start at boot."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence

from fusee.config.target import Target
from fusee.daemon.pidfile import default_path
from fusee.errors import FuseeError, UsageError
from fusee.model import addresses
from fusee.system import services
from fusee.system.files import lockfolder
from fusee.system.services import Service, Setup

_AFTER_DRAIN = 30  # seconds for the jobs' grace, and for the last write to the database
_KEPT = ("PATH", "PYTHONPATH", "FUSEE_LOCK_DIR", "FUSEE_SENDMAIL")


def service_of(
    target: Target,
    kind: str,
    name: str | None,
    user: str | None,
    options: Sequence[str],
    shutdown_timeout: float,
) -> Service:
    """`options` are for `fusee run`. The app is loaded, so that a broken one is found now."""
    database = target.database()
    name = name or _default_name(target)
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", name, re.ASCII):
        raise UsageError(f"The service's name is {name!r}; use letters, digits, '.', '_' and '-'.")
    address: str | None = database.address
    named = bool(target.db or os.environ.get("FUSEE_DB")) or address != addresses.own_database()
    if user and not named:  # that user's own database, and not the one of whoever installs
        homeless = not os.path.isdir(os.path.expanduser(f"~{user}")) and kind == "systemd"
        address = f"{services.state_folder(name)}/fusee.db" if homeless else None
    where = [word for word in target.arguments() if not word.startswith("--db=")]
    secrets = {}
    if address and addresses.without_password(address) != address:
        if target.app and target.db:
            raise UsageError(
                "--db has a password, which every user could read in the service's command line. "
                "Give the URL in the app or in FUSEE_DB instead."
            )
        if target.db or os.environ.get("FUSEE_DB"):
            secrets["FUSEE_DB"] = target.db or os.environ["FUSEE_DB"]
    elif address and (target.db or not named or os.environ.get("FUSEE_DB")):
        where.append(f"--db={address}")
    files = []
    if address and (kind != "systemd" or not database.dialect.is_server):
        files.append(f"--pidfile={default_path(address, database.app, 'pid')}")
    if address and kind != "systemd":  # which has the journal
        files.append(f"--log-file={default_path(address, database.app, 'log')}")
    folder = target.folder if target.app or options else os.path.abspath(os.sep)
    linked = {"PWD": folder} if folder != os.path.realpath(folder) else {}  # a reload follows it
    return Service(
        name,
        [sys.executable, "-P", "-m", "fusee", *where, "run", *files, *options],
        folder,
        {key: os.environ[key] for key in _KEPT if key in os.environ} | linked,
        secrets,
        user,
        bool(user) or services.is_administrator(),
        int(shutdown_timeout) + _AFTER_DRAIN,
    )


def _default_name(target: Target) -> str:
    stem = os.path.basename(target.app or "").partition(".")[0]
    own = os.path.basename(target.folder) if stem == "fusee" else stem
    return re.sub(r"[^A-Za-z0-9_]+", "-", f"fusee-{target.name or own}")[:100].rstrip("-")


def write(setup: Setup) -> None:
    for path, text in setup.files.items():
        draft = f"{path}.{os.urandom(4).hex()}"
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(
                lockfolder.create(draft, 0o600 if path in setup.private else 0o644), "wb"
            ) as f:
                f.write(text.encode(setup.encoding))
            os.replace(draft, path)
        except OSError as error:
            raise FuseeError(
                f"{path} cannot be written: {error.strerror}. Run this as an administrator, or "
                "see the file with --print."
            ) from None


def enable(setup: Setup) -> None:
    for argv in setup.enable:
        try:
            done = subprocess.run(argv, capture_output=True, text=True, errors="replace")
            problem = (done.stderr.strip() or "it failed") if done.returncode else None
        except OSError as error:
            problem = error.strerror
        if problem:
            raise FuseeError(
                f"{next(iter(setup.files))} is written, but it will not start at boot until "
                f"`{shlex.join(argv)}` has worked: {problem}"
            )
