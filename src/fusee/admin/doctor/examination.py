"""Runs every check, in an order in which each finds what it needs from those before it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from fusee.admin.doctor import app, database, machine, permissions, service, time_zones
from fusee.admin.doctor.findings import Finding, Level, problem, skipped
from fusee.admin.doctor.subject import Subject
from fusee.config.target import Target
from fusee.errors import FuseeError
from fusee.model.declarations import targets
from fusee.model.text import addresses

_CHECKS: dict[str, Callable[[Subject], Iterator[Finding]]] = {
    "python": machine.check_python,
    "app": app.check_app,
    "driver": app.choose_database,
    "files": permissions.check_database_files,
    "database": database.check_database,
    "lock folder": permissions.check_lock_folder,
    "time zones": time_zones.check_time_zones,
    "mail": machine.check_mail,
    "alerts": machine.check_alerts,
    "workers": machine.check_workers,
    "service": service.check_service,
}
_URL = re.compile(r"[A-Za-z][\w+.-]*://[^\s'\"]+")


class Report(NamedTuple):
    findings: list[Finding]

    def count(self, level: Level) -> int:
        return sum(finding.level is level for finding in self.findings)

    @property
    def ok(self) -> bool:
        return self.count(Level.PROBLEM) == 0

    def to_data(self) -> dict[str, Any]:
        return {"ok": self.ok, "findings": [asdict(finding) for finding in self.findings]}


def examine(target: Target, *, service_name: str | None = None) -> Report:
    subject = Subject(target, service_name)
    findings: list[Finding] = []
    for name, check in _CHECKS.items():
        try:
            for finding in check(subject):
                findings.append(finding)
        except FuseeError as refusal:  # A node would meet it too, and it says what to do.
            findings.append(problem(name, str(refusal)))
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            findings.append(skipped(name, f"The check broke off ({cause}). Check this by hand."))
    return Report([replace(one, message=_URL.sub(_hidden, one.message)) for one in findings])


def _hidden(url: re.Match[str]) -> str:
    """An app's own error may quote any URL, and people paste this report into bug reports."""
    if addresses.kind_of(url[0]) == addresses.SQLITE:  # It is no server's URL.
        return targets.masked(url[0])
    return addresses.without_password(url[0])
