"""Keeps what a job prints and logs as its attempt's output, and passes it on to the node's log."""

import contextlib
import logging
import sys
from collections.abc import Iterator

from fusee.worker.capture.records import capture_logging as capture_logging
from fusee.worker.capture.records import capture_structlog as capture_structlog
from fusee.worker.capture.streams import Stream
from fusee.worker.capture.streams import capture_descriptors as capture_descriptors
from fusee.worker.capture.streams import capture_streams as capture_streams
from fusee.worker.capture.streams import print_to_descriptors as print_to_descriptors


@contextlib.contextmanager
def captured() -> Iterator[None]:
    """Captures streams and logging for a while, for jobs that run in their caller's process."""
    root = logging.getLogger()
    level, factory = root.level, logging.getLogRecordFactory()
    handler = capture_logging()
    try:
        with (
            contextlib.redirect_stdout(Stream(sys.stdout)),
            contextlib.redirect_stderr(Stream(sys.stderr)),
        ):
            yield
    finally:
        root.removeHandler(handler)
        root.setLevel(level)
        logging.setLogRecordFactory(factory)
