"""Finds the project's `tasks` modules, and joins Django's migrations and system checks."""

from typing import Any

from django.apps import AppConfig, apps
from django.core import checks
from django.db.models.signals import post_migrate
from django.utils.module_loading import module_has_submodule


class FuseeConfig(AppConfig):  # type: ignore[misc]
    name = "fusee.contrib.django"
    label = "fusee"

    def ready(self) -> None:
        from fusee.contrib.django.instance import app

        app.registry.include += [
            f"{config.name}.tasks"
            for config in apps.get_app_configs()
            if module_has_submodule(config.module, "tasks")
        ]
        post_migrate.connect(_after_migrate, sender=self)
        checks.register(_check_sqlite)


def _after_migrate(using: str, **details: Any) -> None:
    from fusee.contrib.django.instance import app

    if using == app.alias:
        app.after_migrate()


def _check_sqlite(**details: Any) -> list[Any]:
    from fusee.contrib.django.instance import app

    wrapper = app.connection_at_start
    mode = wrapper.settings_dict["OPTIONS"].get("transaction_mode") or ""
    deferred = wrapper.vendor == "sqlite" and mode.upper() in ("", "DEFERRED")
    if not (app.shares_database and deferred):
        return []
    warning = checks.Warning(
        "Fusee's nodes write to this SQLite file too, so an atomic() block that reads and then "
        "writes can fail at once with 'database is locked'.",
        hint=f"Add 'OPTIONS': {{'transaction_mode': 'IMMEDIATE'}} to DATABASES[{app.alias!r}].",
        id="fusee.W001",
    )
    return [warning]
