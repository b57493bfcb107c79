"""Hands an app to a node."""

import os
import sys
from collections.abc import Mapping
from typing import Any

from fusee.api.machinery.app_core import AppCore
from fusee.errors import UsageError
from fusee.model.declarations import registry as registries
from fusee.model.declarations.modules import MAIN
from fusee.model.declarations.tasks import WITHOUT_CODE
from fusee.model.nodes.messages import Source
from fusee.node.settings import Program


def source_of(module: str) -> Source | None:
    """How another process imports this module, if it can."""
    found = sys.modules.get(module)
    file, spec = getattr(found, "__file__", None), getattr(found, "__spec__", None)
    if not file or not os.path.isfile(file):
        return None
    source = Source(path=[os.path.abspath(folder) for folder in sys.path], argv=list(sys.argv))
    source.is_script = module in MAIN
    if spec and spec.name not in MAIN:
        source.module = spec.name
    source.file = os.path.abspath(file)
    return source


def program_of(app: AppCore, source: Source | None) -> Program:
    registry = app.registry
    if registries.loading:
        raise registries.RunReached(registry)
    registry.import_included()
    declared, address = registry.declarations(), app.store.address
    registry.close()
    if source:
        source.database, source.app = address, app.name
        return Program(source, expects=frozenset(task.name for task in declared.tasks))
    if any(task.kind not in WITHOUT_CODE for task in declared.tasks):
        raise UsageError(
            "This app was not made in a file, so workers cannot import its tasks. Put it in a "
            "module, or run its jobs in this process with app.drain()."
        )
    return Program(None, declared, address, app.name, registry.durability)


def run(app: AppCore, source: Source | None, options: Mapping[str, Any]) -> None:
    from fusee.daemon.service import serve

    serve(program_of(app, source), **options)
