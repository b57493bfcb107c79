"""The variables that a command gets from env files: the app's, and its own.

A node adds them to its copy of the command's options, which it never stores or shows.
"""

import os
from collections.abc import Mapping
from typing import Any

from fusee.errors import UsageError
from fusee.model.declarations import mail, targets
from fusee.model.declarations.tasks import COMMAND, Declarations, TaskSpec
from fusee.model.environment import env_files, references, secrets

INHERITED = "inherited"  # The app's variables count as the node's own.
SECRETS = "secrets"


def app_secrets(declared: Declarations) -> list[str]:
    """An alert's URL is a secret as a whole, whatever its variable is called."""
    smtp_login = declared.mail.smtp.partition("://")[2].rpartition("@")[0]
    addresses = [*declared.notify, smtp_login.partition(":")[2]]
    for _, options in declared.schedules:
        addresses += _addresses(options)
    in_addresses = {name for address in addresses for name in references.names_in(address)}
    from_outside = {name: os.environ[name] for name in in_addresses if name in os.environ}
    return secrets.among(from_outside | declared.variables, also=in_addresses)


def with_app_variables(tasks: list[TaskSpec], declared: Declarations) -> list[TaskSpec]:
    found = app_secrets(declared)
    if not (declared.variables or found):
        return tasks
    more = {INHERITED: env_files.for_jobs(declared.variables), SECRETS: found}
    return [
        task._replace(options=task.options | more) if task.kind == COMMAND else task
        for task in tasks
    ]


def require_app_addresses(declared: Declarations) -> None:
    require_addresses({"notify": declared.notify}, declared.variables)
    if declared.mail.smtp:
        mail.server_of(declared.mail.smtp, os.environ | declared.variables)


def require_addresses(options: Mapping[str, Any], app_variables: Mapping[str, str]) -> None:
    """Raises UsageError unless a schedule's alerts and pings have all their variables."""
    if any(map(references.has_any, _addresses(options))):
        outer = {**os.environ, **app_variables}
        own = env_files.read(options.get("env_file", ()), outer)
        targets.require_variables(options, outer | own)


def _addresses(options: Mapping[str, Any]) -> list[str]:
    return [*options.get("notify", ()), options.get("ping", "")]


def ready_to_start(options: dict[str, Any]) -> dict[str, Any]:
    """Raises OSError if the command's own env file is unfit, as it would for a missing program."""
    if not options.get("env_file"):
        return options
    try:
        own = env_files.read(options["env_file"], os.environ | options.get(INHERITED, {}))
    except UsageError as error:
        raise OSError(str(error)) from None
    found = [*options.get(SECRETS, ()), *secrets.among(own)]
    return options | {"env": own | options.get("env", {}), SECRETS: found}
