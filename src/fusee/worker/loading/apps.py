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
from fusee.model.declarations import registry as registries
from fusee.model.declarations.modules import SCRIPT, module_of_file
from fusee.model.declarations.registry import Registry, RunReached
from fusee.model.environment import env_files, of_commands, secrets
from fusee.model.nodes.messages import Source


class LoadError(UsageError):
    """The app could not be imported. The text ends with the frames that lie in the user's code."""

    def __init__(self, source: Source, error: BaseException, made: list[Registry]) -> None:
        self.app = made[0] if len(made) == 1 else None  # The import got as far as making it.
        frames = _users_frames(error)
        if isinstance(error, FuseeError):
            self.cause = f"could not be loaded: {error}"
        else:
            what = "".join(traceback.format_exception_only(error)).strip()
            self.cause = f"failed to import: {what}"
        lines = [f"\n  {frame.filename}, line {frame.lineno}: {frame.line}" for frame in frames]
        self.cause = secrets.hide(self.cause, secrets.of_process)
        super().__init__(f"{source.module or source.file} {self.cause}{''.join(lines)}")
        self.file = frames[-1].filename if frames else None
        self.line = frames[-1].lineno if frames else None
        if isinstance(error, SyntaxError) and error.filename and os.path.isfile(error.filename):
            # Its place is in no frame, since that code never ran.
            self.file, self.line = error.filename, error.lineno
            self.cause = f"failed to import: {type(error).__name__}: {error.msg}"


def load(source: Source) -> Registry:
    """Raises LoadError for whatever goes wrong in the user's code."""
    sys.path[:0] = [folder for folder in source.path if folder not in sys.path]
    sys.argv = source.argv or sys.argv
    env_files.apply(env_files.for_jobs(source.variables))
    secrets.remember(source.secrets)
    made_before = len(registries.made)
    registries.loading.append(source)
    try:
        try:
            module = _import(source)
        except RunReached as reached:  # The script calls app.run() with no guard.
            found = reached.registry
        else:
            found = _find(module, source, registries.made[made_before:])
        found.import_included()
    except (Exception, SystemExit) as error:
        raise LoadError(source, error, registries.made[made_before:]) from None
    finally:
        registries.loading.pop()
    if found.variables:
        secrets.remember(of_commands.app_secrets(found.declarations()))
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
    loaded = sys.modules.get(name)
    if loaded and getattr(loaded, "__file__", None) == source.file:
        return loaded
    # A script named like another module, such as queue.py, must not take that module's place.
    taken = name in sys.modules or name in sys.stdlib_module_names
    loader = importlib.machinery.SourceFileLoader(SCRIPT if taken else name, source.file)
    spec = importlib.util.spec_from_file_location(loader.name, source.file, loader=loader)
    assert spec is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    loader.exec_module(module)
    return module


def _find(module: ModuleType, source: Source, made: list[Registry]) -> Registry:
    """`made` has the apps that were created during the import, in any module."""
    found = _named_app(module, source) if source.attribute else _candidates(module, source, made)
    apps = [app for app in found if source.app in ("", app.name)]
    if len(apps) > 1:
        raise UsageError("it has several apps; name one, as in module:app.")
    if not apps:
        named = f" named {source.attribute}" if source.attribute else ""
        raise UsageError(
            f"it has no fusee.App{named}. "
            "Workers import the module to find the app, so create it at the top level."
        )
    return apps[0]


def _named_app(module: ModuleType, source: Source) -> list[Registry]:
    value: Any = getattr(module, source.attribute, None)
    if hasattr(value, "make_app"):  # It is a Daemon class.
        value = value.make_app(source.setup)
    registry = getattr(value, "registry", None)
    return [registry] if isinstance(registry, Registry) else []


def _candidates(module: ModuleType, source: Source, made: list[Registry]) -> list[Registry]:
    """The module's own apps, or else those that its import made, or else its Daemon classes."""
    apps = [value for value in vars(module).values() if isinstance(value, registries.HasRegistry)]
    called_app = getattr(module, "app", None)
    if not source.app and isinstance(called_app, registries.HasRegistry):
        apps = [called_app]
    if apps:
        return list(dict.fromkeys(app.registry for app in apps))  # One app may have two names.
    if made:
        return made
    return [daemon.make_app(source.setup).registry for daemon in _daemon_classes(module)]


def _daemon_classes(module: ModuleType) -> list[Any]:
    """The Daemon classes that it defines, less those that are only a base of another."""
    classes = {value for value in vars(module).values() if isinstance(value, type)}
    own = [cls for cls in classes if hasattr(cls, "make_app") and cls.__module__ == module.__name__]
    return [cls for cls in own if not any(cls in other.__bases__ for other in own)]


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """The last few, with the innermost at the end."""
    ours = (os.path.dirname(fusee.__file__), "<frozen", os.path.dirname(importlib.__file__))
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if not frame.filename.startswith(ours)][-5:]
