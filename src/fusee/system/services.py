"""Describes a program to the system's service manager, so that it starts at boot."""

import os
import shutil
import subprocess
import sys
from typing import NamedTuple

from fusee.errors import UsageError

KINDS = ("systemd", "launchd", "windows")
NATIVE = {"darwin": "launchd", "win32": "windows"}.get(sys.platform, "systemd")


class Service(NamedTuple):
    name: str
    argv: list[str]
    folder: str
    env: dict[str, str]
    secrets: dict[str, str]  # variables that other users must not read
    user: str | None
    system: bool  # it is the machine's, and not one user's own
    stop_timeout: int


class Setup(NamedTuple):
    files: dict[str, str]  # by path: the definition, and then any secrets
    enable: list[list[str]]  # the commands that make it start at boot
    start: list[str]
    encoding: str = "utf-8"
    private: tuple[str, ...] = ()


def is_administrator() -> bool:
    return sys.platform != "win32" and os.geteuid() == 0


def check_user(user: str) -> None:
    if sys.platform != "win32":
        import pwd

        try:
            pwd.getpwnam(user)
        except KeyError:
            raise UsageError(f"There is no user {user!r} on this machine; add it first.") from None


def state_folder(name: str) -> str:
    """systemd makes it, and gives it to the service's user."""
    return f"/var/lib/{name}"


def describe(service: Service, kind: str, place: str | None = None) -> Setup:
    """`place` is a folder for the files, instead of the system's own."""
    words = (*service.argv, service.folder, *service.env.values(), *service.secrets.values())
    if not all(word.isprintable() for word in (*words, service.user or "")):
        raise UsageError("A path or an option has a control character, which no service can take.")
    return {"systemd": _systemd, "launchd": _launchd, "windows": _task}[kind](service, place)


def _quoted(word: str, special: str = '\\"') -> str:
    escaped = "".join(f"\\{letter}" if letter in special else letter for letter in word)
    return f'"{escaped}"' if escaped != word or not word or set(word) & set(" ';") else word


def _systemd(service: Service, place: str | None) -> Setup:
    name = service.name
    config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    usual = "/etc/systemd/system" if service.system else f"{config}/systemd/user"
    unit, secrets = (os.path.join(place or usual, f"{name}.{end}") for end in ("service", "env"))
    # systemd expands variables in the arguments, but not in the program's own path.
    argv = [service.argv[0], *(word.replace("$", "$$") for word in service.argv[1:])]
    given = [
        f"ExecStart={' '.join(map(_quoted, argv))}",
        f"WorkingDirectory={service.folder}",
        *(f"Environment={_quoted(f'{key}={value}')}" for key, value in service.env.items()),
        *([f"EnvironmentFile={secrets}"] if service.secrets else []),
        *([f"User={service.user}"] if service.user else []),
    ]
    own = "\n".join(given).replace("%", "%%")
    kill = shutil.which("kill", path="/usr/bin:/bin")
    text = f"""\
[Unit]
Description=Fusee node ({name})
Wants=network-online.target
After=network-online.target time-sync.target
StartLimitIntervalSec=0

[Service]
Type=notify
{own}
StateDirectory={name}
StateDirectoryMode=0700
Environment=FUSEE_STATE_DIR=%S/{name}
ExecReload={f"{kill} -HUP $MAINPID" if kill else '/bin/sh -c "kill -HUP $MAINPID"'}
Restart=on-failure
RestartSec=2
WatchdogSec=120
# Only the supervisor gets SIGTERM, and it lets the running jobs finish.
KillMode=mixed
TimeoutStopSec={service.stop_timeout}
# A job that runs out of memory must not stop the others.
OOMPolicy=continue

[Install]
WantedBy={"multi-user.target" if service.system else "default.target"}
"""
    files = {unit: text}
    if service.secrets:
        pairs = ((key, _quoted(value, '\\"$`')) for key, value in service.secrets.items())
        files[secrets] = "".join(f"{key}={value}\n" for key, value in pairs)
    control = ["systemctl", *["--user"] * (not service.system)]
    enable = [[*control, "daemon-reload"], [*control, "enable", unit if place else name]]
    enable += [["loginctl", "enable-linger"]] * (not service.system)
    return Setup(files, enable, [*control, "start", name], private=(secrets,))


def _launchd(service: Service, place: str | None) -> Setup:
    import plistlib

    usual = "/Library/LaunchDaemons" if service.system else "~/Library/LaunchAgents"
    path = os.path.join(place or os.path.expanduser(usual), f"{service.name}.plist")
    data = {
        "Label": service.name,
        "ProgramArguments": service.argv,
        "WorkingDirectory": service.folder,
        "EnvironmentVariables": service.env | service.secrets,
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ExitTimeOut": service.stop_timeout,
        **({"UserName": service.user} if service.user else {}),
    }
    start = ["launchctl", "load", "-w", path]
    private = (path,) if service.secrets else ()
    return Setup({path: plistlib.dumps(data).decode()}, [], start, private=private)


def _task(service: Service, place: str | None) -> Setup:
    import getpass
    from xml.sax.saxutils import escape

    import platformdirs

    if service.secrets:
        raise UsageError(
            "A scheduled task cannot keep the database's password secret. Name the database in "
            "the app or its TOML file instead."
        )
    path = os.path.join(place or platformdirs.user_state_dir("fusee"), f"{service.name}.xml")
    # S4U runs it with nobody logged on, and so with no window. By default a task is ended after
    # three days, or when a laptop is unplugged, and runs at a low priority.
    text = f"""\
<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <Triggers><BootTrigger><Enabled>true</Enabled></BootTrigger></Triggers>
  <Principals>
    <Principal id="Owner">
      <UserId>{escape(service.user or getpass.getuser())}</UserId>
      <LogonType>S4U</LogonType>
    </Principal>
  </Principals>
  <Settings>
    <MultipleInstancesPolicy>IgnoreNew</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
    <Priority>4</Priority>
    <RestartOnFailure><Interval>PT1M</Interval><Count>255</Count></RestartOnFailure>
  </Settings>
  <Actions Context="Owner">
    <Exec>
      <Command>{escape(service.argv[0])}</Command>
      <Arguments>{escape(subprocess.list2cmdline(service.argv[1:]))}</Arguments>
      <WorkingDirectory>{escape(service.folder)}</WorkingDirectory>
    </Exec>
  </Actions>
</Task>
"""
    enable = [["schtasks", "/Create", "/F", "/TN", service.name, "/XML", path]]
    return Setup({path: text}, enable, ["schtasks", "/Run", "/TN", service.name], "utf-16")
