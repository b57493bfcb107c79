"""Log records, which keep their level, logger, extras and traceback, and gain their job."""

import json
import logging
import sys
from collections.abc import Iterator
from typing import Any

from fusee.model import limits
from fusee.model.calls.masks import Mask
from fusee.model.environment import secrets
from fusee.model.nodes import log_lines
from fusee.model.nodes.log_lines import Fields
from fusee.model.text.cleaning import storable
from fusee.worker.capture.streams import Stream, fields_of
from fusee.worker.context import running

_OWN = ("fusee_job", "fusee_task", "fusee_attempt")  # An `extra` must not have a record's names.
_NO_EXTRAS = {*vars(logging.makeLogRecord({})), "message", "asctime", "fusee", *_OWN}


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        extras = "".join(f" {name}={value!r}" for name, value in _extras(record).items())
        return f"{record.levelname} {record.name}: {record.message}{extras}"


_formatter = _Formatter()


def _extras(record: logging.LogRecord) -> Fields:
    """As JSON data, without secrets."""
    given = {str(name): value for name, value in vars(record).items() if name not in _NO_EXTRAS}
    given |= given.pop("fusee_extras", {})
    extras = {name: _as_data(value) for name, value in given.items() if not name.startswith("_")}
    return extras and json.loads(Mask().hide(json.dumps(extras)))


def _as_data(value: object) -> object:
    try:
        text = json.dumps(value, default=str, allow_nan=False)
    except (TypeError, ValueError, RecursionError):
        return storable(str(value), limits.NOTE)
    return json.loads(text) if len(text) <= limits.ERROR else storable(text, limits.NOTE)


def _write(stream: Stream, record: logging.LogRecord, formatted: str) -> None:
    job = running()
    if job:
        formatted = job._hide(formatted)
        job.log(formatted)
    if stream.tee.mark:
        line = _for_json_log(stream.tee.mark, record, formatted)
    else:
        line = _for_text_log(formatted, fields_of(job))
    stream.tee.echo(f"{line}\n", job)


def _for_json_log(mark: str, record: logging.LogRecord, formatted: str) -> str:
    job = running()
    fields = {"level": record.levelname.lower(), "event": "log", "logger": record.name}
    fields |= fields_of(job)
    if "\n" not in formatted and log_lines.json_object(formatted):  # by the app's own formatter
        return log_lines.head(mark, fields) + formatted
    told = {"message": storable(record.getMessage(), limits.ERROR)}
    if record.exc_info and not record.exc_text:
        record.exc_text = _formatter.formatException(record.exc_info)
    if trace := record.exc_text or record.stack_info:
        told["traceback"] = storable(trace, limits.ERROR)
    whole = log_lines.with_extras(fields | told, _extras(record))
    return log_lines.head(mark, secrets.hide_in_data(whole, job._secrets if job else ()))


def _for_text_log(formatted: str, job: Fields) -> str:
    if not job:
        return formatted
    if (own := log_lines.json_object(formatted)) is not None:
        return json.dumps(job | own)
    first, newline, rest = formatted.partition("\n")
    return f"{first} [job={job['job']} task={job['task']} attempt={job['attempt']}]{newline}{rest}"


class _Diversion(logging.Filter):
    """Writes a record in place of the app's handler, which would make it a bare line."""

    def __init__(self, handler: Any) -> None:
        self._handler = handler

    def filter(self, record: logging.LogRecord) -> bool:
        if not _is_captured(self._handler):
            return True
        try:
            _write(self._handler.stream, record, self._handler.format(record))
        except Exception:
            self._handler.handleError(record)
        return False


def _is_captured(handler: logging.Handler) -> bool:
    return isinstance(getattr(handler, "stream", None), Stream)


def _divert(handler: logging.Handler) -> None:
    """It must be the last filter, and a handler that writes in a way of its own is left alone."""
    filters = handler.filters
    is_diverted = bool(filters) and isinstance(filters[-1], _Diversion)
    if not is_diverted and type(handler).emit is logging.StreamHandler.emit:
        others = [one for one in filters if not isinstance(one, _Diversion)]
        handler.filters = [*others, _Diversion(handler)]


class _LogCopy(logging.Handler):
    """Takes the records that no handler already sends through our streams."""

    def emit(self, record: logging.LogRecord) -> None:
        others = list(_handlers_of(record))
        if any(_is_captured(handler) and record.levelno >= handler.level for handler in others):
            return
        try:
            formatted = _formatter.format(record)
            if others:
                if job := running():
                    job.log(formatted)
            # Python prints a record that has no handler at all, but this one now prevents that.
            elif isinstance(sys.stderr, Stream):
                _write(sys.stderr, record, formatted)
            else:
                print(formatted, file=sys.stderr)
        except Exception:
            self.handleError(record)


def _handlers_of(record: logging.LogRecord) -> Iterator[logging.Handler]:
    """The app's own."""
    logger: logging.Logger | None = logging.getLogger(record.name)
    while logger:
        for handler in logger.handlers:
            if type(handler) not in (_LogCopy, logging.NullHandler):
                yield handler
        logger = logger.parent


def capture_logging() -> logging.Handler:
    """Call it after the import, since `basicConfig` does nothing once the root has a handler."""
    root, make_record = logging.getLogger(), logging.getLogRecordFactory()

    def make_job_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record, job = make_record(*args, **kwargs), fields_of(running())
        vars(record).update({name: job.get(name.removeprefix("fusee_")) for name in _OWN})
        for handler in _handlers_of(record):  # The app may add one at any time.
            if _is_captured(handler):
                _divert(handler)
        return record

    logging.setLogRecordFactory(make_job_record)
    if not root.handlers and root.level == logging.WARNING:
        root.setLevel(logging.INFO)
    root.addHandler(handler := _LogCopy())
    return handler


def capture_structlog() -> None:
    """Call it once the app has had every chance to configure structlog, if it uses that."""
    structlog = sys.modules.get("structlog")
    if structlog is None:
        return

    def add_job(logger: object, method: str, event: Fields) -> Fields:
        # What goes on to `logging` is given its job there.
        return event if isinstance(logger, logging.Logger) else fields_of(running()) | event

    def to_logging(logger: object, method: str, event: Fields) -> None:
        level = logging.getLevelNamesMapping().get(event.pop("level").upper(), logging.INFO)
        message, raised = event.pop("event", ""), event.pop("exc_info", None)
        extra = {"fusee_extras": event}
        logging.getLogger("structlog").log(level, "%s", message, exc_info=raised, extra=extra)
        raise structlog.DropEvent

    processors = structlog.get_config()["processors"]  # Every logger shares this list.
    if not structlog.is_configured():  # Its default output is for a terminal.
        logging.getLogger("structlog").setLevel(logging.DEBUG)
        usual = [structlog.contextvars.merge_contextvars, structlog.processors.add_log_level]
        processors[:] = [*usual, structlog.dev.set_exc_info, to_logging]
    elif isinstance(processors, list):
        processors.insert(0, add_job)
