"""The project's one App, made from its settings."""

import contextlib
import os
import shutil
import sys
import tempfile
import weakref
from functools import cached_property
from typing import TYPE_CHECKING, Any

from asgiref.sync import async_to_sync
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections

from fusee.api.app import App
from fusee.api.job import Job
from fusee.contrib.django import cleanup
from fusee.contrib.django.databases import address_of
from fusee.contrib.django.shared_connection import OnDjangoConnection
from fusee.errors import UsageError, suggest
from fusee.model.text import addresses
from fusee.store.database import Database

if TYPE_CHECKING:
    from fusee.node.inline import Wait

_DEFAULTS: dict[str, Any] = {
    "DATABASE": DEFAULT_DB_ALIAS,
    "NAME": "default",
    "INCLUDE": (),
    "NOTIFY": (),
    "DURABILITY": "power",
    "ATOMIC": True,
}


def _read_settings() -> dict[str, Any]:
    given = getattr(settings, "FUSEE", {})
    for name in given.keys() - _DEFAULTS.keys():
        hint = suggest(str(name).upper(), list(_DEFAULTS)) or f" It takes {', '.join(_DEFAULTS)}."
        raise ImproperlyConfigured(f"FUSEE has no setting {name!r}.{hint}")
    place = given.get("DATABASE", DEFAULT_DB_ALIAS)
    if isinstance(place, str) and place.isidentifier() and place not in connections:
        raise ImproperlyConfigured(
            f"FUSEE['DATABASE'] is {place!r}; give a key of DATABASES, a URL or a file's path."
        )
    return {**_DEFAULTS, **given}


class DjangoApp(App):
    def __init__(self) -> None:
        given = _read_settings()
        place = given["DATABASE"]
        self.alias: str = place if place in connections.settings else DEFAULT_DB_ALIAS
        self.connection_at_start = wrapper = connections[self.alias]
        self._name_at_start = wrapper.settings_dict["NAME"]
        self._shared = address_of(wrapper) if place == self.alias else None
        folder = os.fspath(getattr(settings, "BASE_DIR", ""))
        super().__init__(
            self._shared if place == self.alias else addresses.resolve(place, folder),
            name=given["NAME"],
            include=given["INCLUDE"],
            timezone=settings.TIME_ZONE,
            notify=given["NOTIFY"],
            connection=self._transaction if given["ATOMIC"] else None,
            durability=given["DURABILITY"],
        )
        self.module = f"{__package__}.project"
        self._configured = self.registry.database
        self.registry.close = self._close_for_fork
        self.around_job(self._around_each_job)

    @property
    def shares_database(self) -> bool:
        """Whether jobs live in Django's database, and so can be part of its transactions."""
        return self._shared is not None and self._shared == self.registry.database

    @property
    def under_test(self) -> bool:
        # The first sign is there even if the tests that were chosen need no test database.
        state = getattr(sys.modules.get("django.test.utils"), "_TestState", None)
        renamed = self.connection_at_start.settings_dict["NAME"] != self._name_at_start
        return hasattr(state, "saved_data") or renamed

    @property
    def store(self) -> Database:
        if self.under_test and self.registry.database == self._configured:
            return self._test_store
        if self.registry.database is None:
            raise UsageError(
                f"Nodes cannot share DATABASES[{self.alias!r}], which is in memory or is not "
                "SQLite, PostgreSQL or MySQL. Give FUSEE['DATABASE'] a file's path or a URL."
            )
        return super().store

    @property
    def reader(self) -> Database:
        """The store as this thread sees it, with the jobs of its open transaction."""
        wrapper = None if self.under_test else self._open_transaction()
        return OnDjangoConnection(wrapper, self.store.address, self.name) if wrapper else self.store

    @cached_property
    def _test_store(self) -> OnDjangoConnection:
        wrapper = self.connection_at_start
        address = None if wrapper.vendor == "sqlite" else address_of(wrapper)
        if address is None:
            folder = tempfile.mkdtemp(prefix="fusee-")
            file, address = tempfile.mkstemp(dir=folder)
            os.close(file)
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return OnDjangoConnection(wrapper, address, self.name)

    def after_migrate(self) -> None:
        """In tests Django also calls this when it has emptied its own tables."""
        if self.under_test:
            with contextlib.suppress(UsageError):  # It is raised again if a test enqueues.
                self._test_store.reset()
        elif self.shares_database:
            self.store.read(lambda db: None)  # Its first use makes or upgrades the tables.
            self.close()

    def _open_transaction(self) -> Any:
        wrapper = connections[self.alias]
        is_open = wrapper.in_atomic_block or (wrapper.connection and not wrapper.autocommit)
        return wrapper if is_open and (self.shares_database or self.under_test) else None

    def _transaction(self) -> Any:
        wrapper = self._open_transaction()
        if wrapper and wrapper.in_atomic_block and not self.under_test:
            ring = self.store.dialect.ring  # A node that was woken now would find nothing yet.
            if all(ring != waiting[1] for waiting in wrapper.run_on_commit[-10:]):
                wrapper.on_commit(ring)
        return wrapper

    def _around_each_job(self, job: Any) -> Any:
        with (
            cleanup.savepoint_in_test() if self.under_test else cleanup.closing_old_connections(job)
        ):
            yield

    def _close_for_fork(self) -> None:
        self.close()
        cleanup.close_all()

    def enqueue_action(self, thing: object, action: str, **options: Any) -> Job:
        self.registry.import_included()  # A view need not import the module with the handler.
        return super().enqueue_action(thing, action, **options)

    def jobs_of(self, thing: object) -> list[Job]:
        self.registry.import_included()
        return super().jobs_of(thing)

    def _async_job_runner(self) -> "Wait | None":
        """An async job's queries come back to this thread, and so see a TestCase's data."""
        from fusee.model.calls.awaiting import awaited

        return None if cleanup.in_event_loop() else async_to_sync(awaited)


app = DjangoApp()
