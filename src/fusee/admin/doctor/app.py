"""Loads as much of the app as will load, and finds its database."""

import contextlib
from collections.abc import Iterator

from fusee.admin.doctor.findings import Finding, ok, problem, skipped
from fusee.admin.doctor.subject import Subject
from fusee.config import app_check, checks
from fusee.config.sources import source_from
from fusee.config.target import Target
from fusee.config.toml.toml_file import TomlFile
from fusee.errors import UsageError
from fusee.model.text import addresses
from fusee.store.database import Database

_MOST_PROBLEMS = 10


def check_app(subject: Subject) -> Iterator[Finding]:
    target = subject.target
    if target.app is None:
        yield ok("app", "None is named, so only what the database holds is checked.")
        return
    if target.toml_file:
        declared, problems = checks.check_file(target.toml_file, system=False, syntax_only=False)
    else:
        source = source_from(target.app, target.folder)
        source.app = target.name or source.app
        declared, problems = app_check.check_app(source, syntax_only=False)
    subject.notify, subject.has_smtp = declared.notify, bool(declared.mail.smtp)
    subject.schedules = {schedule.name: schedule.options for schedule in declared.schedules}
    for found in problems[:_MOST_PROBLEMS]:
        yield problem("app", f"{str(found).rstrip('.')}. Correct it, then run `fusee check`.")
    if len(problems) > _MOST_PROBLEMS:
        more = len(problems) - _MOST_PROBLEMS
        yield problem("app", f"There are {more:,} more problems; `fusee check` lists them.")
    if not problems:
        yield ok("app", f"{target.app} loads, and this machine has what its commands need.")


def choose_database(subject: Subject) -> Iterator[Finding]:
    """Raises UsageError if the database's driver is not installed."""
    target = subject.target
    try:
        _ = target.registry
    except UsageError:  # `check_app` has reported it.
        address = _address_of_broken_app(target)
        if address is None:
            yield skipped("database", "The app cannot say which it uses. Name it with --db.")
        else:
            subject.database = Database(address, target.name or "default", create=False)
    else:
        subject.database = target.database()


def _address_of_broken_app(target: Target) -> str | None:
    in_file = None
    with contextlib.suppress(UsageError):
        if target.toml_file and isinstance(file := checks.read(target.toml_file), TomlFile):
            in_file = file.program().database
    return target.db or in_file or addresses.from_environment()
