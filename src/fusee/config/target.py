"""Works out which app and which database the user means."""

import contextlib
import os
import sys
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from fusee.config.sources import source_from
from fusee.errors import UsageError
from fusee.model import limits
from fusee.model.declarations.registry import Registry
from fusee.model.declarations.tasks import Declarations
from fusee.model.environment import env_files, references
from fusee.model.options import check_name
from fusee.model.text import addresses, paths
from fusee.store.database import Database

if TYPE_CHECKING:
    from fusee.model.nodes.messages import Source
    from fusee.node.settings import Program

DEFAULT_FILE = "fusee.toml"


def _given_or_variable(given: str | None, variable: str) -> str | None:
    if given is not None:
        return given
    return os.environ.get(variable) or None


class Target:
    """The database is `db`, else the app's own, else FUSEE_DB, else the user's own.

    FUSEE_DB does not override an app's database, since the app's producers would not follow it.
    """

    def __init__(
        self, app: str | None = None, db: str | None = None, name: str | None = None
    ) -> None:
        self.folder = paths.here()
        self.app = _given_or_variable(app, "FUSEE_APP")
        if self.app is None and os.path.isfile(DEFAULT_FILE):
            self.app = DEFAULT_FILE
        self._given_db = db
        self.db = None if db is None else addresses.resolve(db, self.folder)
        self.name = _given_or_variable(name, "FUSEE_APP_NAME")
        if self.name is not None:
            check_name(self.name, "The app's name", limits.SHORT_NAME)

    @classmethod
    def without_app(cls, address: str, name: str) -> "Target":
        target = cls(db=address, name=name)
        target.app = None
        return target

    @property
    def origin(self) -> "Source | str | None":
        """The TOML file or the module, which need not be in working order."""
        return self.toml_file or (source_from(self.app, self.folder) if self.app else None)

    @property
    def toml_file(self) -> str | None:
        if self.app and self.app.lower().endswith(".toml"):
            return paths.absolute(self.app, self.folder)
        return None

    def program(self) -> "Program":
        """What a node runs. It reads the files afresh at each call, and imports no user code."""
        from fusee.node.settings import Program

        if self.toml_file:
            from fusee.config.toml import toml_file

            program = toml_file.load(self.toml_file)
            env_files.apply_own(program.declarations.variables)
        else:
            program = Program(None if self.app is None else source_from(self.app, self.folder))
        database = self.db or program.database
        if source := program.source:
            source.database = self.db or source.database
            source.app = self.name or source.app
        elif database is None:
            if named := os.environ.get("FUSEE_DB"):
                database = addresses.resolve(named, self.folder)
            else:
                database = addresses.own_database()
                program = replace(program, file_without_database=self.toml_file)
        return replace(program, database=database, name=self.name or program.name)

    @cached_property
    def _program(self) -> "Program":
        return self.program()

    @property
    def file_without_database(self) -> str | None:
        """The TOML file, if it names no database and so shares the user's own."""
        return self._program.file_without_database

    @cached_property
    def registry(self) -> Registry | None:
        """Imports the user's module, if there is one."""
        if self._program.source is None:
            return None
        from fusee.worker.loading.apps import load

        with contextlib.redirect_stdout(sys.stderr):  # What it prints is no part of a listing.
            return load(self._program.source)

    @cached_property
    def declarations(self) -> Declarations:
        declared = self._program.declarations
        return declared.plus(self.registry.declarations()) if self.registry else declared

    def database(self, *, create: bool = False) -> Database:
        app = self.registry or self._program
        address = app.database or self._program.database
        if address is None:
            raise UsageError(
                f"The app in {self.app} has no database; give App a path or a URL, pass --db, "
                "or set FUSEE_DB."
            )
        return Database(address, app.name, durability=app.durability, create=create)

    def arguments(self) -> list[str]:
        """The options that give another `fusee` the same target. A URL may hold a password."""
        database = self._given_db if references.has_any(self._given_db or "") else self.db
        options = {"--app": self.app, "--db": database, "--app-name": self.name}
        return [f"{option}={value}" for option, value in options.items() if value]
