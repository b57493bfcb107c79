"""The property list for macOS; see launchd.plist(5)."""

import os

from fusee.system.services.definition import Service, Setup


def setup(service: Service, folder: str | None) -> Setup:
    import plistlib

    usual_folder = "/Library/LaunchDaemons" if service.system else "~/Library/LaunchAgents"
    path = os.path.join(folder or os.path.expanduser(usual_folder), f"{service.name}.plist")
    properties = {
        "Label": service.name,
        "ProgramArguments": service.argv,
        "WorkingDirectory": service.folder,
        "EnvironmentVariables": service.env | service.secrets,
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ExitTimeOut": service.stop_timeout,
        # launchd throttles the CPU and the I/O of every other type, and of a job with none.
        "ProcessType": "Interactive",
    }
    if service.user:
        properties["UserName"] = service.user
    return Setup(
        files={path: plistlib.dumps(properties).decode()},
        enable=[],
        start=["launchctl", "load", "-w", path],
        private=(path,) if service.secrets else (),
    )
