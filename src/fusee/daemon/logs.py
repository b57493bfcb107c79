"""A node's log when it is JSON or a file. It then also takes in all that the children print."""

import contextlib
import io
import json
import logging
import os
import threading
from datetime import UTC, datetime
from logging.handlers import MemoryHandler, RotatingFileHandler

from fusee.errors import UsageError
from fusee.model.environment import secrets
from fusee.model.nodes import log_lines
from fusee.model.text.cleaning import printable
from fusee.node import journal
from fusee.system.files import access
from fusee.system.processes import background

OLD_FILES = 5
_OUTPUT = {"event": "output"}
_LONGEST_LINE = 1 << 16
_OUTPUT_KEPT = 4000


class _LineFormatter(logging.Formatter):
    """Output arrives many lines to a record, which keeps a chatty job cheap for the supervisor."""

    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json
        self.mark = f"<{os.urandom(8).hex()}>" if as_json else ""

    def format(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "fusee", {})
        lines = [line.removesuffix("\r") for line in record.getMessage().split("\n")]
        if not self._as_json:
            level = "OUTPUT" if fields is _OUTPUT else record.levelname
            head = f"{self.formatTime(record)} {level:7} "
            return "\n".join(head + printable(line) for line in lines)
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        if fields is _OUTPUT:
            entries = (entry for line in lines for entry in log_lines.entries(line, self.mark))
            return "\n".join(json.dumps({"time": time, **entry}) for entry in entries)
        common = {"time": time, "level": record.levelname.lower(), **fields}
        return "\n".join(json.dumps({**common, "message": line}) for line in lines)


class _QuietHandler(logging.Handler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A complaint about a full disk would be printed, and so come back here without end."""


class _ConsoleHandler(_QuietHandler, logging.StreamHandler):  # type: ignore[type-arg]
    pass


class _FileHandler(_QuietHandler, RotatingFileHandler):
    def emit(self, record: logging.LogRecord) -> None:
        if self.stream and access.identity(self.baseFilename) != self._identity:
            with contextlib.suppress(OSError):  # logrotate or a person has moved the file away.
                self.stream.close()
            self.stream = None
        super().emit(record)

    def rotate(self, source: str, dest: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            access.rotate(source, dest)

    def _open(self) -> io.TextIOWrapper:
        file = open(  # noqa: SIM115
            self.baseFilename,
            "a",
            encoding="utf-8",
            errors="backslashreplace",
            opener=lambda path, flags: os.open(path, flags, 0o600),
        )
        self._identity = access.identity(self.baseFilename)
        return file


class Logs:
    def __init__(self, *, as_json: bool, to_file: bool, size: int) -> None:
        """With `to_file`, lines are held until `open` names the file."""
        self.path: str | None = None
        self._size = size
        self._formatter = _LineFormatter(as_json=as_json)
        os.environ[log_lines.MARK_VARIABLE] = self._formatter.mark
        self._redirect = background.OutputRedirect()
        self._console = open(  # noqa: SIM115
            self._redirect.original_stderr, "w", encoding="utf-8", errors="backslashreplace"
        )
        self._handler = MemoryHandler(capacity=1)  # It buffers only while it has no target.
        if not to_file:
            self._set_target(_ConsoleHandler(self._console))
        self._last_output = b""
        self._propagated = journal.log.propagate
        journal.log.propagate = False
        journal.log.addHandler(self._handler)
        self._copier = threading.Thread(target=self._copy_output, name="fusee-output", daemon=True)
        self._copier.start()

    def _set_target(self, target: logging.Handler) -> None:
        target.setFormatter(self._formatter)
        self._handler.setTarget(target)
        self._handler.flush()

    def open(self, path: str) -> None:
        try:
            if os.path.exists(path) and os.path.samestat(os.stat(path), os.fstat(1)):
                raise UsageError(f"{path} is the node's own output; for that, give no log file.")
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            self._set_target(_FileHandler(path, maxBytes=self._size, backupCount=OLD_FILES))
        except OSError as error:
            raise UsageError(
                f"The log file {path} cannot be written: {error.strerror}. Give a file in a "
                "folder that this user can write to."
            ) from None
        self.path = path

    def _copy_output(self) -> None:
        rest = b""
        while data := os.read(self._redirect.reader, 1 << 16):
            self._last_output = (self._last_output + data)[-_OUTPUT_KEPT:]
            whole, newline, rest = (rest + data).rpartition(b"\n")
            if newline:
                self._log_output(whole)
            if len(rest) > _LONGEST_LINE:
                self._log_output(rest)
                rest = b""
        if rest:
            self._log_output(rest)
        os.close(self._redirect.reader)

    def _log_output(self, data: bytes) -> None:
        """What the app prints as it is imported comes straight here, and has not been masked."""
        text = secrets.hide(data.decode(errors="replace"), secrets.of_process)
        journal.log.info("%s", text, extra={"fusee": _OUTPUT})

    def last_lines(self) -> list[str]:
        """The report of a failed start shows these."""
        return secrets.hide(
            self._last_output.decode(errors="replace"), secrets.of_process
        ).splitlines()

    @property
    def console(self) -> int:
        return self._redirect.original_stderr

    def to_console(self, line: str) -> None:
        with contextlib.suppress(OSError):  # Whoever started us may have gone.
            print(line, file=self._console, flush=True)

    def leave_console(self) -> None:
        background.silence(self._redirect.original_stdout)
        background.silence(self._redirect.original_stderr)

    def drain(self) -> None:
        """Takes the last output in, once the children are gone."""
        self._redirect.undo()
        self._copier.join(0.5)  # A daemon that a job left behind may hold the pipe for ever.

    def close(self) -> None:
        os.environ.pop(log_lines.MARK_VARIABLE, None)
        journal.log.removeHandler(self._handler)
        journal.log.propagate = self._propagated
        with contextlib.suppress(OSError):
            if self._handler.target:
                self._handler.target.close()
        self._handler.close()
        with contextlib.suppress(OSError):
            self._console.close()
        os.close(self._redirect.original_stdout)
