"""Imports the user's module and finds its app."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
import traceback
from types import ModuleType
from typing import Any

import fusee
from fusee.errors import FuseeError, UsageError
from fusee.model import registry as registries
from fusee.model.messages import Source
from fusee.model.modules import SCRIPT, module_of_file
from fusee.model.registry import Registry, RunReached


def load(source: Source) -> Registry:
    """Raises UsageError, with the part of the traceback that lies in the user's code."""
    sys.path[:0] = [folder for folder in source.path if folder not in sys.path]
    sys.argv = source.argv or sys.argv
    where = source.module or source.file
    first, module = len(registries.made), None
    registries.loading.append(source)
    try:
        try:
            module = _import(source)
        except RunReached as reached:  # a script that calls app.run() with no guard
            found = reached.registry
        else:
            found = _find(module, source, registries.made[first:])
        found.import_included()
    except FuseeError as error:
        raise UsageError(f"{where} could not be loaded: {error}{_frames(error)}") from None
    except (Exception, SystemExit) as error:
        what = "".join(traceback.format_exception_only(error)).strip()
        raise UsageError(f"{where} failed to import: {what}{_frames(error)}") from None
    finally:
        registries.loading.pop()
    found.database = source.database or found.database
    return found


def _import(source: Source) -> ModuleType:
    if source.module and ("." in source.module or not source.file):
        return importlib.import_module(source.module)
    if not os.path.isfile(source.file):
        raise UsageError("there is no such file. Name a Python file, a module or a TOML file.")
    name, root = module_of_file(source.file)
    if root not in sys.path:
        sys.path.insert(0, root)
    if "." in name:
        return importlib.import_module(name)
    if (loaded := sys.modules.get(name)) and getattr(loaded, "__file__", None) == source.file:
        return loaded
    taken = name in sys.modules or name in sys.stdlib_module_names
    loader = importlib.machinery.SourceFileLoader(SCRIPT if taken else name, source.file)
    spec = importlib.util.spec_from_file_location(loader.name, source.file, loader=loader)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _find(module: ModuleType, source: Source, made: list[Registry]) -> Registry:
    if source.attribute:
        value = getattr(module, source.attribute, None)
        if hasattr(value, "make_app"):  # a Daemon class
            value = value.make_app(source.setup)  # type: ignore[union-attr]
        found = [getattr(value, "registry", None)]
    else:
        values = [v for v in vars(module).values() if isinstance(v, registries.HasRegistry)]
        chosen = [v for v in values if v is getattr(module, "app", None)]
        candidates = values if source.app else chosen or values
        found = list(dict.fromkeys(v.registry for v in candidates)) or list(made)
        found = found or [kind.make_app(source.setup).registry for kind in _daemons(module)]
    apps = [one for one in found if isinstance(one, Registry) and source.app in ("", one.name)]
    if len(apps) > 1:
        raise UsageError("it has several apps; name one, as in module:app.")
    if not apps:
        raise UsageError(
            f"it has no fusee.App{f' named {source.attribute}' if source.attribute else ''}. "
            "Workers import the module to find the app, so create it at the top level."
        )
    return apps[0]


def _daemons(module: ModuleType) -> list[Any]:
    """The Daemon classes that it defines, less those that are only a base of another."""
    classes = {v for v in vars(module).values() if isinstance(v, type) and hasattr(v, "make_app")}
    own = [kind for kind in classes if kind.__module__ == module.__name__]
    return [kind for kind in own if not any(kind in other.__bases__ for other in own)]


def _frames(error: BaseException) -> str:
    ours = os.path.dirname(fusee.__file__)
    frames = [
        f"\n  {frame.filename}, line {frame.lineno}: {frame.line}"
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((ours, "<frozen", os.path.dirname(importlib.__file__)))
    ]
    return "".join(frames[-5:])
