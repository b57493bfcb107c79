"""Describes a program to the system's service manager, so that it starts at boot."""

import os
import sys

from fusee.errors import UsageError
from fusee.system.services import launchd, systemd, windows_task
from fusee.system.services.definition import Service as Service
from fusee.system.services.definition import Setup as Setup

_MANAGERS = {"systemd": systemd.setup, "launchd": launchd.setup, "windows": windows_task.setup}
KINDS = tuple(_MANAGERS)
NATIVE = {"darwin": "launchd", "win32": "windows"}.get(sys.platform, "systemd")

state_folder = systemd.state_folder


def is_administrator() -> bool:
    return sys.platform != "win32" and os.geteuid() == 0


def check_user(user: str) -> None:
    if sys.platform != "win32":
        import pwd

        try:
            pwd.getpwnam(user)
        except KeyError:
            raise UsageError(f"There is no user {user!r} on this machine; add it first.") from None


def describe(service: Service, kind: str, folder: str | None = None) -> Setup:
    """The files go into `folder` if one is given, and else where the manager looks for them."""
    texts = [*service.argv, service.folder, service.user or ""]
    texts += [*service.env.values(), *service.secrets.values()]
    if not all(text.isprintable() for text in texts):
        raise UsageError("A path or an option has a control character, which no service can take.")
    return _MANAGERS[kind](service, folder)
