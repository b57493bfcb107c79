"""Runs a node as a program: `fusee run` and `app.run()` both come here."""

import logging
from collections.abc import Callable
from typing import Any

from fusee.node import journal
from fusee.node.settings import Program, parse_settings
from fusee.node.supervisor import Node


def serve(provide: Callable[[], Program], **options: Any) -> None:
    """Returns when the node has stopped."""
    settings = parse_settings(**options)
    _show_log()
    Node(provide, settings).run()


def _show_log() -> None:
    """A program that has set up logging keeps its own."""
    log = journal.log
    if not log.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s %(message)s"))
        log.addHandler(handler)
    if log.level == logging.NOTSET:
        log.setLevel(logging.INFO)
