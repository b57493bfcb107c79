"""Servers whose settings a test may change, and apps that are closed afterwards."""

import contextlib
import os
from urllib.parse import urlsplit

import pytest
from support import servers

import fusee


@pytest.fixture(autouse=True)
def no_installed_mysql(tmp_path, monkeypatch):
    """The search for a local socket must never lead to a server that the tests did not start."""
    monkeypatch.setenv("MYSQL_UNIX_PORT", str(tmp_path / "no-server"))


@pytest.fixture
def server(server_kind, server_database):
    """The shared server that holds `server_database`."""
    return servers.shared(server_kind)


@pytest.fixture
def open_app():
    with contextlib.ExitStack() as cleanup:

        def open_app(url, **options):
            app = fusee.App(url, **options)
            cleanup.callback(app.close)
            return app

        yield open_app


@pytest.fixture
def set_default(server, server_database):
    """Changes a setting for the connections that are opened from now on, until the test ends."""
    with contextlib.ExitStack() as cleanup:

        def set_default(name, value):
            if isinstance(server, servers.Postgres):
                database = urlsplit(server_database).path[1:]
                server.admin(f"ALTER DATABASE {database} SET {name} = {value}")
            else:
                [(before,)] = server.admin(f"SELECT @@global.{name}")
                cleanup.callback(server.admin, f"SET GLOBAL {name} = %s", [before])
                server.admin(f"SET GLOBAL {name} = {value}")

        yield set_default


@pytest.fixture
def make_user(server, server_database):
    """Makes an account that may use `server_database`, and returns the URL that logs in to it."""
    database = urlsplit(server_database).path[1:]

    def make_user(options=""):
        name = f"user_{os.urandom(4).hex()}"
        if isinstance(server, servers.Postgres):
            server.admin(f"CREATE ROLE {name} LOGIN PASSWORD '{server.password}' {options}")
            server.admin(f"ALTER DATABASE {database} OWNER TO {name}")
        else:
            account = f"{name}@'{servers.HOST}'"
            server.admin(f"CREATE USER {account} IDENTIFIED BY '{server.password}' {options}")
            server.admin(f"GRANT ALL ON {database}.* TO {account}")
        return server_database.replace(f"//{servers.USER}:", f"//{name}:")

    return make_user
