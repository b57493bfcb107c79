"""`manage.py fusee ...`: the `fusee` command, aimed at this project."""

import contextlib
import os
import sys
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from fusee.cli.main import main

_DJANGO_OPTIONS = ("--settings", "--pythonpath")  # manage.py has applied them already


class Command(BaseCommand):  # type: ignore[misc]
    help = "Run Fusee's nodes, and look at or change its jobs and schedules."
    requires_system_checks = ()

    def add_arguments(self, parser: Any) -> None:
        parser.add_argument("args", nargs="...")

    def print_help(self, prog_name: str, subcommand: str) -> None:
        main(["--help"])

    def run_from_argv(self, argv: list[str]) -> None:
        """Goes round argparse, which would take `--help` and `--version` for its own."""
        words, rest = [], iter(argv[2:])
        for word in rest:
            if word == "--":
                words += [word, *rest]
            elif word in _DJANGO_OPTIONS:
                next(rest, None)
            elif word.partition("=")[0] not in _DJANGO_OPTIONS:
                words.append(word)
        sys.exit(_run(words))

    def handle(self, *words: str, **options: Any) -> None:
        """For `call_command`."""
        with contextlib.redirect_stdout(options.get("stdout") or sys.stdout):
            code = _run(list(words))
        if code:
            raise CommandError(f"fusee exited with code {code}.", returncode=code)


def _run(words: list[str]) -> int:
    from fusee.contrib.django.instance import app

    if app.under_test:
        raise CommandError("`fusee` would use the real database; in a test, call the app instead.")
    # In the environment, since workers, a detached daemon and the dashboard all import it afresh.
    ours = [os.path.abspath(p) for p in sys.path if not p.startswith((sys.prefix, sys.base_prefix))]
    folders = [os.path.abspath(sys.path[0]), *ours, os.environ.get("PYTHONPATH", "")]
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(filter(None, folders)))
    os.environ["FUSEE_APP"] = app.module
    return main(words)
