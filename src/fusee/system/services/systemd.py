"""The unit file for Linux; see systemd.service(5) and systemd.exec(5)."""

import os
import shutil

from fusee.system.services.definition import Service, Setup

_UNIT = """\
[Unit]
Description=Fusee node ({name})
Wants=network-online.target
After=network-online.target time-sync.target
StartLimitIntervalSec=0

[Service]
Type=notify
{settings}
StateDirectory={name}
StateDirectoryMode=0700
Environment=FUSEE_STATE_DIR=%S/{name}
ExecReload={reload}
Restart=on-failure
RestartSec=2
# The node is ready only once it has imported the app and migrated the database.
TimeoutStartSec=30min
WatchdogSec=120
# Only the supervisor gets SIGTERM, and it lets the running jobs finish.
KillMode=mixed
TimeoutStopSec={stop_timeout}
# A job that runs out of memory must not stop the others.
OOMPolicy=continue

[Install]
WantedBy={target}
"""


def state_folder(name: str) -> str:
    """systemd makes this folder, and gives it to the service's user."""
    return f"/var/lib/{name}"


def setup(service: Service, folder: str | None) -> Setup:
    # systemctl would read a bare name such as `shop.timer` as a unit of another type.
    unit_name = f"{service.name}.service"
    unit_folder = folder or _usual_folder(service)
    unit_path = os.path.join(unit_folder, unit_name)
    secrets_path = os.path.join(unit_folder, f"{service.name}.env")
    files = {unit_path: _unit(service, secrets_path)}
    if service.secrets:
        files[secrets_path] = _environment_file(service.secrets)

    systemctl = ["systemctl"] if service.system else ["systemctl", "--user"]
    enable = [
        [*systemctl, "daemon-reload"],
        [*systemctl, "enable", unit_path if folder else unit_name],
    ]
    if not service.system:  # A user's services otherwise run only while that user is logged in.
        enable.append(["loginctl", "enable-linger"])
    start = [*systemctl, "start", unit_name]
    return Setup(files=files, enable=enable, start=start, private=(secrets_path,))


def _usual_folder(service: Service) -> str:
    if service.system:
        return "/etc/systemd/system"
    config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return f"{config}/systemd/user"


def _unit(service: Service, secrets_path: str) -> str:
    # systemd expands variables in the arguments, but not in the program's own path.
    program, *arguments = service.argv
    argv = [program, *(argument.replace("$", "$$") for argument in arguments)]
    # This setting takes no quotes. systemd would drop a final blank, and would join the next
    # line to a final backslash, so a slash follows them.
    working_folder = service.folder
    if working_folder.endswith((" ", "\\")):
        working_folder += "/"
    settings = [f"ExecStart={' '.join(map(_quoted, argv))}", f"WorkingDirectory={working_folder}"]
    for name, value in service.env.items():
        settings.append("Environment=" + _quoted(f"{name}={value}"))
    if service.secrets:
        settings.append(f"EnvironmentFile={secrets_path}")
    if service.user:
        settings.append(f"User={service.user}")
    kill = shutil.which("kill", path="/usr/bin:/bin")
    return _UNIT.format(
        name=service.name,
        settings="\n".join(settings).replace("%", "%%"),  # A single % would start a specifier.
        reload=f"{kill} -HUP $MAINPID" if kill else '/bin/sh -c "kill -HUP $MAINPID"',
        stop_timeout=service.stop_timeout,
        target="multi-user.target" if service.system else "default.target",
    )


def _environment_file(variables: dict[str, str]) -> str:
    special = '\\"$`'
    return "".join(f"{name}={_quoted(value, special)}\n" for name, value in variables.items())


def _quoted(word: str, special: str = '\\"') -> str:
    """Puts a word in double quotes if it needs them, with a backslash before each `special`."""
    escaped = "".join(f"\\{letter}" if letter in special else letter for letter in word)
    needs_quotes = escaped != word or word == "" or any(letter in word for letter in " ';")
    return f'"{escaped}"' if needs_quotes else word
