"""What every command is handed: the app and the database that the user has named."""

import os
from functools import cached_property
from typing import TYPE_CHECKING

import click

from fusee.cli import output

if TYPE_CHECKING:
    from fusee.config.target import Target
    from fusee.store.database import Database


class Context:
    """Nothing is imported or opened until a command asks for it."""

    def __init__(self) -> None:
        self.settings: dict[str, str] = {}  # Those of app, db and name that were given.
        self._database: Database | None = None

    @cached_property
    def target(self) -> "Target":
        from fusee.config.target import Target

        return Target(**self.settings)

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

    def changed(self, what: str, data: object = None) -> None:
        """Reports a change, given with no full stop, and whether any node will act on it.

        With `data`, that is printed as JSON, and the report goes to standard error.
        """
        from fusee.admin.listings import nodes

        database = self.database()
        app = "" if database.app == "default" else f"app {database.app} in "
        report = f"{what} ({app}{database.shown})."
        if data is None:
            output.say(report)
        else:
            output.warn(report)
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
