"""django.tasks, or before Django 6 its backport, under one set of names."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured

# A project that has moved to Django 6 may still use the backport, and then has it installed.
_BACKPORT = not find_spec("django.tasks") or "django_tasks" in apps.app_configs
_ROOT = "django_tasks" if _BACKPORT else "django.tasks"
if not find_spec(_ROOT):
    raise ImproperlyConfigured(
        "Fusee's task backend needs Django 6, or on Django 5.2 `pip install django-tasks`."
    )

base: Any = import_module(f"{_ROOT}.base")
signals: Any = import_module(f"{_ROOT}.signals")
BaseTaskBackend: Any = import_module(f"{_ROOT}.backends.base").BaseTaskBackend
TaskResultDoesNotExist: Any = import_module(f"{_ROOT}.exceptions").TaskResultDoesNotExist
normalize_json: Any = import_module(
    "django_tasks.utils" if _BACKPORT else "django.utils.json"
).normalize_json
