"""The definition of a scheduled task for Windows."""

import os
import subprocess
import sys

from fusee.errors import UsageError
from fusee.system.services.definition import Service, Setup

# S4U runs the task with nobody logged on, and so with no window. By default a task runs at a low
# priority, and is ended after three days or when a laptop is unplugged.
_TASK = """\
<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <Triggers><BootTrigger><Enabled>true</Enabled></BootTrigger></Triggers>
  <Principals>
    <Principal id="Owner">
      <UserId>{user}</UserId>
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
      <Command>{program}</Command>
      <Arguments>{arguments}</Arguments>
      <WorkingDirectory>{folder}</WorkingDirectory>
    </Exec>
  </Actions>
</Task>
"""


def setup(service: Service, folder: str | None) -> Setup:
    import getpass
    from xml.sax.saxutils import escape

    import platformdirs

    if service.secrets:
        raise UsageError(
            "A scheduled task cannot keep the database's password secret. Name the database in "
            "the app or its TOML file instead."
        )
    path = os.path.join(folder or platformdirs.user_state_dir("fusee"), f"{service.name}.xml")
    arguments = ["-P", "-m", "fusee.system.services.restart", *service.argv]
    text = _TASK.format(
        user=escape(service.user or getpass.getuser()),
        program=escape(sys.executable),
        arguments=escape(subprocess.list2cmdline(arguments)),
        folder=escape(service.folder),
    )
    return Setup(
        files={path: text},
        enable=[["schtasks", "/Create", "/F", "/TN", service.name, "/XML", path]],
        start=["schtasks", "/Run", "/TN", service.name],
        encoding="utf-16",
    )
