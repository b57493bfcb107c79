"""Fusee in a Django project: `app` for Fusee's own decorators, and `Backend` for django.tasks.

Django imports this package before the settings are usable, so both are made on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fusee.contrib.django.backend import Backend as Backend
    from fusee.contrib.django.instance import app as app

_HOMES = {"app": "instance", "Backend": "backend"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
