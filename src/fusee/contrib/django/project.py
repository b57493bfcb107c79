"""What a node imports: the project that DJANGO_SETTINGS_MODULE names."""

from importlib import import_module

import django
from django.apps import apps
from django.conf import settings

from fusee.errors import UsageError

if not apps.ready:
    django.setup()
if not apps.is_installed("fusee.contrib.django"):
    raise UsageError("Add 'fusee.contrib.django' to INSTALLED_APPS, so that its tasks are found.")

app = import_module("fusee.contrib.django.instance").app
_ = app.store  # This raises now if the settings give no database that nodes can share.
if urls := getattr(settings, "ROOT_URLCONF", None):
    import_module(urls)  # This finds any task that a view imports, wherever it is declared.
