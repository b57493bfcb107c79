"""What this machine offers: its Python, its ways to send mail and alerts, and its cores."""

import json
import os
import platform
import sys
import sysconfig
from collections.abc import Iterator
from importlib.util import find_spec

from fusee.admin.doctor.findings import Finding, ok, problem, some_of, warning
from fusee.admin.doctor.subject import Subject
from fusee.model.declarations.targets import needs_apprise, require_apprise
from fusee.node.settings import Settings
from fusee.system import cpus, mail

_NEWEST_TESTED_PYTHON = (3, 15)
_EXTRAS = {
    "postgres": ("psycopg",),
    "mysql": ("pymysql",),
    "web": ("starlette", "uvicorn", "jinja2"),
    "alerts": ("apprise",),
    "metrics": ("prometheus_client",),
}


def check_python(subject: Subject) -> Iterator[Finding]:
    implementation = platform.python_implementation()
    build = ["free-threaded"] if sysconfig.get_config_var("Py_GIL_DISABLED") else []
    if os.path.isdir(os.path.join(sys.base_prefix, "conda-meta")):
        build.append("from conda")
    parts = [f"{implementation} {platform.python_version()}", *build, f"at {sys.executable}"]
    found = ", ".join(parts)
    if implementation != "CPython" or sys.version_info[:2] > _NEWEST_TESTED_PYTHON:
        newest = ".".join(map(str, _NEWEST_TESTED_PYTHON))
        advice = f"Fusee is tested on CPython up to {newest}; use that if you meet trouble."
        yield warning("python", f"{found}. {advice}")
    else:
        yield ok("python", f"{found}.")
    # The checks of the driver and of the alerts report an extra that the app needs and lacks.
    installed = [extra for extra, modules in _EXTRAS.items() if all(map(find_spec, modules))]
    yield ok("extras", f"Installed: {', '.join(installed) or 'none'}.")


def check_mail(subject: Subject) -> Iterator[Finding]:
    names = [name for name, options in subject.schedules.items() if options.get("mailto")]
    if not names or subject.has_smtp:
        return
    if program := mail.find_sendmail():
        yield ok("mail", f"It goes through {program}.")
    else:
        yield problem("mail", f"`mailto` is set for {some_of(names)}, but {mail.NO_SENDMAIL}")


def check_alerts(subject: Subject) -> Iterator[Finding]:
    targets = list(subject.notify)
    for options in subject.schedules.values():
        targets += options.get("notify") or ()
    require_apprise(targets)
    if any(map(needs_apprise, targets)):
        yield ok("alerts", "apprise is installed. `fusee notify test` would send a trial.")


def check_workers(subject: Subject) -> Iterator[Finding]:
    usual, quota = Settings().workers, cpus.cpu_quota()
    if quota is None:
        yield ok("workers", f"There is no CPU quota here. A node has {usual} by default.")
        return
    found = f"The CPU quota here is {quota:g}, for which a node has {usual} by default."
    workers = sum(json.loads(node.info).get("workers", 0) for node in subject.local_nodes or ())
    if workers > usual:
        yield warning(
            "workers",
            f"{found} The running nodes have {workers}, and are throttled along with their jobs "
            "if those compute. Unless they mostly wait, lower --workers or raise the quota.",
        )
    else:
        yield ok("workers", found)
