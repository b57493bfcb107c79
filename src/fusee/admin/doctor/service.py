"""Whether a node starts at boot, from a file that is still right, and whether one runs now."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterator

from fusee.admin.doctor.findings import Finding, ok, problem, skipped, some_of, warning
from fusee.admin.doctor.subject import Subject
from fusee.admin.operations.install import default_name
from fusee.system import services
from fusee.system.services import installed
from fusee.system.services.installed import Installed

_REINSTALL = "Run `fusee daemon install` again, with the options that it had."


def check_service(subject: Subject) -> Iterator[Finding]:
    name = subject.service_name or default_name(subject.target)
    service = installed.find(name, services.NATIVE)
    if service:
        yield from list(_faults(service)) or [ok("service", f"{service.path} is up to date.")]
    elif subject.service_name:
        yield problem("service", f"None is named {name}. Run `fusee daemon install --name {name}`.")
    else:
        yield ok("service", f"None is named {name}. `fusee daemon install` would make one.")

    if subject.local_nodes is None:
        yield skipped("node", "Only a database in working order can tell whether one runs here.")
    elif subject.local_nodes:
        yield ok("node", f"Running here: {some_of([str(node) for node in subject.local_nodes])}.")
    elif service:
        start = shlex.join(service.start)
        yield warning("node", f"None runs here. Read the service's log, and then run `{start}`.")
    else:
        yield ok("node", "None runs here. `fusee run` would start one.")


def _faults(service: Installed) -> Iterator[Finding]:
    path, program, folder = service.path, service.definition.program, service.definition.folder
    if not shutil.which(program):
        yield problem("service", f"{path} starts {program}, which is gone. {_REINSTALL}")
    # Every virtual environment's Python is a link to the same file, so the folder tells them apart.
    elif not os.path.samefile(os.path.dirname(program) or ".", os.path.dirname(sys.executable)):
        yield warning(
            "service",
            f"{path} starts {program}, and this report is about {sys.executable}. Run the doctor "
            "with that Python, or `fusee daemon install` with this one.",
        )
    if not os.path.isdir(folder):
        yield problem("service", f"{path} runs in {folder}, which is gone. {_REINSTALL}")
    if service.missing_settings:
        missing = ", ".join(service.missing_settings)
        yield warning("service", f"{path} lacks {missing}, which this release sets. {_REINSTALL}")
    if service.is_enabled is False:
        yield warning("service", f"{path} is not enabled, so no boot starts it. {_REINSTALL}")
