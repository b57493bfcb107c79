"""What every command is handed: the app and the database that the user has named."""

import os
from functools import cached_property
from typing import TYPE_CHECKING

import click

from fusee.cli import output
from fusee.errors import UsageError

if TYPE_CHECKING:
    from fusee.config.target import Target
    from fusee.store.database import Database


class Context:
    """Nothing is imported or opened until a command asks for it."""

    def __init__(self) -> None:
        self.settings: dict[str, str] = {}  # Those of app, db and name that were given.
        self.works_without_app = False  # The command goes on if the app is broken.
        self._database: Database | None = None

    @cached_property
    def target(self) -> "Target":
        from fusee.config.target import Target

        target = Target(**self.settings)
        if not self.works_without_app:
            return target
        try:
            _ = target.declarations
        except UsageError as error:
            return self.rescued(target, error)
        return target

    def rescued(self, broken: "Target", error: UsageError) -> "Target":
        from fusee.admin.operations.rescue import target_of_broken
        from fusee.model.text.addresses import without_password

        target = target_of_broken(broken, error)
        output.warn(
            f"Warning: {error}\nSince the app does not load, this goes by the database alone: "
            f"app {target.name} in {without_password(target.db or '')}."
        )
        return target

    def database(self, *, create: bool = False) -> "Database":
        """The first call decides whether a missing database is made, or is an error."""
        if self._database is None:
            self._database = self.target.database(create=create)
            if self.target.file_without_database and self.has_database():
                from fusee.node.cluster import neighbours

                neighbours.refuse_other(self._database, self.target.file_without_database)
        return self._database

    def has_database(self) -> bool:
        """False for a SQLite file that nobody has made yet."""
        database = self.database()
        return database.dialect.is_server or os.path.exists(database.address)

    def changed(self, what: str, data: object = None, *, aside: bool = False) -> None:
        """Reports a change, given with no full stop, and whether any node will act on it.

        With `data`, that is printed as JSON. Then, or if `aside`, the report goes to stderr.
        """
        from fusee.admin.listings import nodes

        database = self.database()
        app = "" if database.app == "default" else f"app {database.app} in "
        report = f"{what} ({app}{database.shown})."
        (output.warn if aside or data is not None else output.say)(report)
        if data is not None:
            output.print_json(data)
        if not nodes.alive(database):
            output.warn(f"No node is alive to act on it. Start one with `{self.command('run')}`.")

    @property
    def prefix(self) -> str:
        """`fusee` with the options that the user gave it, for commands that we suggest."""
        from shlex import quote

        from fusee.model.text.addresses import without_password

        flags = {"app": "-A", "db": "--db", "name": "--app-name"}
        words = ["fusee"]
        for setting, value in self.settings.items():
            words += [flags[setting], quote(without_password(value))]
        return " ".join(words)

    def command(self, *words: object) -> str:
        from shlex import join

        return f"{self.prefix} {join(map(str, words))}"

    def close(self) -> None:
        if self._database:
            self._database.close()


pass_context = click.make_pass_decorator(Context, ensure=True)
