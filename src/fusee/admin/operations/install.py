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
from fusee.model.text import addresses
from fusee.node.settings import LONGEST_STOP
from fusee.system import services
from fusee.system.files import lockfolder
from fusee.system.services import Service, Setup

# Seconds beyond the shutdown timeout, for the jobs' grace and the last write to the database.
_STOP_MARGIN = 30
_KEPT_VARIABLES = ("PATH", "PYTHONPATH", "FUSEE_HOST", "FUSEE_LOCK_DIR", "FUSEE_SENDMAIL")


def service_of(
    target: Target,
    *,
    kind: str,
    name: str | None,
    user: str | None,
    options: Sequence[str],
    shutdown_timeout: float | None,
) -> Service:
    """`options` are for `fusee run`. The app is loaded, so that a broken one is found now."""
    database = target.database()
    name = name or default_name(target)
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", name, re.ASCII):
        raise UsageError(f"The service's name is {name!r}; use letters, digits, '.', '_' and '-'.")
    is_in_env_file = "FUSEE_DB" in target.declarations.variables  # The service reads that too.
    named = target.db or (None if is_in_env_file else os.environ.get("FUSEE_DB"))
    is_installers_own = not named and database.address == addresses.own_database()
    address: str | None = database.address
    if user and is_installers_own:
        address = _database_of_user(user, kind=kind, service=name)
    target_flags = [word for word in target.arguments() if not word.startswith("--db=")]
    secrets = {}
    if address and addresses.without_password(address) != address:
        if target.app and target.db:
            raise UsageError(
                "--db has a password, which every user could read in the service's command line. "
                "Give the URL in the app or in FUSEE_DB instead."
            )
        if named:
            secrets["FUSEE_DB"] = named
    elif address and (named or is_installers_own):  # Otherwise the app names its database.
        target_flags.append(f"--db={address}")
    file_flags = []
    is_system = bool(user) or services.is_administrator()
    if kind == "systemd" and is_system and (database.dialect.is_server or not address):
        file_flags.append(f"--pidfile={services.state_folder(name)}/daemon.pid")
    elif address:
        file_flags.append(f"--pidfile={default_path(address, database.app, 'pid')}")
    if address and kind != "systemd":  # systemd keeps the log in its journal.
        file_flags.append(f"--log-file={default_path(address, database.app, 'log')}")
    folder = target.folder if target.app or options else os.path.abspath(os.sep)
    env = {key: os.environ[key] for key in _KEPT_VARIABLES if key in os.environ}
    if folder != os.path.realpath(folder):
        env["PWD"] = folder  # A reload then follows the link, which a deploy may have moved.
    return Service(
        name=name,
        argv=[sys.executable, "-P", "-m", "fusee", *target_flags, "run", *file_flags, *options],
        folder=folder,
        env=env,
        secrets=secrets,
        user=user,
        system=is_system,
        stop_timeout=(
            LONGEST_STOP if shutdown_timeout is None else int(shutdown_timeout) + _STOP_MARGIN
        ),
    )


def _database_of_user(user: str, *, kind: str, service: str) -> str | None:
    """None lets the node find the user's own database, for which the user needs a home folder."""
    has_home = os.path.isdir(os.path.expanduser(f"~{user}"))
    if kind == "systemd" and not has_home:
        return f"{services.state_folder(service)}/fusee.db"
    return None


def default_name(target: Target) -> str:
    stem = os.path.basename(target.app or "").partition(".")[0]
    own = os.path.basename(target.folder) if stem == "fusee" else stem
    return re.sub(r"[^A-Za-z0-9_]+", "-", f"fusee-{target.name or own}")[:100].rstrip("-")


def write(setup: Setup) -> None:
    for path, text in setup.files.items():
        draft = f"{path}.{os.urandom(4).hex()}"
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            mode = 0o600 if path in setup.private else 0o644
            with open(lockfolder.create(draft, mode), "wb") as file:
                file.write(text.encode(setup.encoding))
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
