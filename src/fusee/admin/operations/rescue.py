"""Finds the database of an app that does not load, for the commands that must work even then."""

import contextlib
import os
from typing import NamedTuple

from fusee.admin.operations import daemons
from fusee.config.target import Target
from fusee.config.toml import salvage
from fusee.daemon import last_run, pidfile
from fusee.daemon.last_run import Place
from fusee.errors import UsageError
from fusee.model.text import addresses
from fusee.store import fleet
from fusee.store.database import Database
from fusee.worker.loading.apps import LoadError

_DEFAULT = "default"


class _Clues(NamedTuple):
    """What the broken files still say."""

    database: str | None
    name: str | None
    from_environment: str | None
    is_complete: bool  # Where they name no database or name, they really have none.


def target_of_broken(target: Target, error: UsageError) -> Target:
    """A target with the same database and no app. Raises UsageError rather than guess."""
    clues, last = _clues(target, error), _last_place(target)
    address = target.db or clues.database or _unstated_database(clues, last, error)
    name = target.name or clues.name
    if name is None and clues.is_complete:
        name = _DEFAULT
    if name is None and last and last.database == addresses.without_password(address):
        name = last.app
    return Target.without_app(address, name or _only_app(address, error))


def _clues(target: Target, error: UsageError) -> _Clues:
    database, name, is_complete = None, None, False
    variables: dict[str, str] = {}
    if target.toml_file:
        settings, variables, is_complete = salvage.settings_of(target.toml_file)
        database, name = settings.get("database"), settings.get("name")
        is_complete &= "app" not in settings
    if isinstance(error, LoadError) and error.app:
        database, name = database or error.app.database, name or error.app.name
    named = variables.get("FUSEE_DB") or os.environ.get("FUSEE_DB")
    from_environment = addresses.resolve(named, target.folder) if named else None
    return _Clues(database, name, from_environment, is_complete)


def _last_place(target: Target) -> Place | None:
    """That of a service with this app, or else that of this user's last node."""
    origin = None
    with contextlib.suppress(UsageError):  # The app's file may be gone.
        origin = target.origin
    if origin is None:
        return None
    services = daemons.of_services(lambda state: last_run.key_of(origin) in state.origins)
    for state in map(pidfile.read_state, services):
        if state and state.database and state.app:
            return Place(state.database, state.app)
    return last_run.place_of(origin)


def _unstated_database(clues: _Clues, last: Place | None, error: UsageError) -> str:
    named = clues.from_environment
    if named and clues.is_complete:
        return named
    if last is None:
        if clues.is_complete:
            return addresses.own_database()
        raise UsageError(f"{error}\nUntil that is corrected, name the app's database with --db.")
    if named and addresses.without_password(named) == last.database:
        return named
    if "***" not in last.database:
        return last.database
    raise UsageError(
        f"{error}\nIts last node used {last.database}. Until the app is corrected, give that URL "
        "with its password in --db or FUSEE_DB."
    )


def _only_app(address: str, error: UsageError) -> str:
    with contextlib.closing(Database(address, create=False)) as database:
        names = database.read(fleet.apps)
    if len(names) > 1:
        raise UsageError(
            f"{error}\nUntil that is corrected, choose an app with --app-name: {', '.join(names)}."
        )
    return names[0] if names else _DEFAULT
