"""Finds every problem of a Python app by importing it. No job runs."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from fusee.api.app import App
from fusee.api.task import Task
from fusee.config import machine
from fusee.config.problems import Problem
from fusee.errors import UsageError
from fusee.model.declarations import pipelines
from fusee.model.declarations.tasks import COMMAND, Declarations
from fusee.model.nodes.messages import Source
from fusee.worker.loading.apps import LoadError, load

_DECLARING_METHODS = ("task", "batch", "schedule", "command", "pipeline", "loop", "poll")


def check_app(
    source: Source, *, syntax_only: bool, is_alone: bool = False
) -> tuple[Declarations, list[Problem]]:
    """Imports the module, and carries on past each declaration that is refused.

    Unless it `is_alone`, a TOML file may declare the steps of its pipelines.
    """
    declared = Declarations([], [], [])
    name = source.file or source.module
    problems: list[Problem] = []
    with _collecting(problems, syntax_only=syntax_only), contextlib.redirect_stdout(sys.stderr):
        try:
            declared = load(source).declarations()
        except LoadError as error:
            problems.append(Problem(error.file or name, error.line or 0, error.cause))
    if is_alone and not problems:
        problems += [Problem(name, 0, cause) for _, cause in pipelines.problems(declared)]
    if not syntax_only and (cause := machine.missing_for_alerts(declared)):
        problems.append(Problem(name, 0, cause))
    return declared, problems


def _unchanged(function: Any) -> Any:
    return function


@contextlib.contextmanager
def _collecting(problems: list[Problem], *, syntax_only: bool) -> Iterator[None]:
    """Meanwhile, App's decorators add a mistake to `problems` and leave their function as it is."""

    def guard(declare: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(declare)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            caller = sys._getframe(1)
            if caller.f_globals.get("__name__", "").startswith("fusee."):
                return declare(*args, **kwargs)
            file, line = caller.f_code.co_filename, caller.f_lineno
            try:
                result = declare(*args, **kwargs)
            except UsageError as error:
                problems.append(Problem(file, line, str(error)))
                was_given_function = bool(args) and callable(args[-1])
                return args[-1] if was_given_function else _unchanged
            if not isinstance(result, Task):  # It is a decorator, and may yet refuse its function.
                return guard(result)
            if not syntax_only and result.handler.spec.kind == COMMAND:
                for missing in machine.missing_for(result.handler.spec.options):
                    problems.append(Problem(file, line, missing.cause))
            return result

        return guarded

    originals = {name: getattr(App, name) for name in _DECLARING_METHODS}
    for name, method in originals.items():
        setattr(App, name, guard(method))
    try:
        yield
    finally:
        for name, method in originals.items():
            setattr(App, name, method)
