"""Where a node's log goes when it is JSON or a file: there it takes in all its children print."""

import contextlib
import io
import json
import logging
import os
import threading
from datetime import UTC, datetime
from logging.handlers import MemoryHandler, RotatingFileHandler

from fusee.errors import UsageError
from fusee.model.text import printable
from fusee.node import journal
from fusee.system.files import access
from fusee.system.processes import background

OLD_FILES = 5
_OUTPUT = {"event": "output"}
_LONGEST_LINE = 1 << 16


class _Lines(logging.Formatter):
    """Output arrives many lines to a record, which keeps a chatty job cheap for the supervisor."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "fusee", {})
        lines = [line.removesuffix("\r") for line in record.getMessage().split("\n")]
        if not self._as_json:
            level = "OUTPUT" if fields is _OUTPUT else record.levelname
            head = f"{self.formatTime(record)} {level:7} "
            return "\n".join(head + printable(line) for line in lines)
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        common = {"time": time, "level": record.levelname.lower(), **fields}
        return "\n".join(json.dumps({**common, "message": line}) for line in lines)


class _Quiet(logging.Handler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A complaint about a full disk would be printed, and so come back here without end."""


class _Console(_Quiet, logging.StreamHandler):  # type: ignore[type-arg]
    pass


class _File(_Quiet, RotatingFileHandler):
    def emit(self, record: logging.LogRecord) -> None:
        if self.stream and access.identity(self.baseFilename) != self._identity:
            with contextlib.suppress(OSError):  # logrotate or a person has moved it away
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
    def __init__(self, as_json: bool, to_file: bool, size: int) -> None:
        """With `to_file`, lines are held until `open` names the file."""
        self.path: str | None = None
        self._size = size
        self._format = _Lines(as_json)
        self._diversion = background.Diversion()
        self._console = open(  # noqa: SIM115
            self._diversion.stderr, "w", encoding="utf-8", errors="backslashreplace"
        )
        self._handler = MemoryHandler(1)
        if not to_file:
            self._aim(_Console(self._console))
        self.early = b""  # the end of what was printed, for the report of a failed start
        self._propagated, journal.log.propagate = journal.log.propagate, False
        journal.log.addHandler(self._handler)
        self._pump = threading.Thread(target=self._copy, name="fusee-output", daemon=True)
        self._pump.start()

    def _aim(self, target: logging.Handler) -> None:
        target.setFormatter(self._format)
        self._handler.setTarget(target)
        self._handler.flush()

    def open(self, path: str) -> None:
        try:
            if os.path.exists(path) and os.path.samestat(os.stat(path), os.fstat(1)):
                raise UsageError(f"{path} is the node's own output; for that, give no log file.")
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            self._aim(_File(path, maxBytes=self._size, backupCount=OLD_FILES))
        except OSError as error:
            raise UsageError(
                f"The log file {path} cannot be written: {error.strerror}. Give a file in a "
                "folder that this user can write to."
            ) from None
        self.path = path

    def _copy(self) -> None:
        rest = b""
        while data := os.read(self._diversion.reader, 1 << 16):
            self.early = (self.early + data)[-4000:]
            whole, newline, rest = (rest + data).rpartition(b"\n")
            if newline:
                _log_output(whole)
            if len(rest) > _LONGEST_LINE:
                _log_output(rest)
                rest = b""
        if rest:
            _log_output(rest)
        os.close(self._diversion.reader)

    def to_console(self, line: str) -> None:
        with contextlib.suppress(OSError):  # whoever started us may have gone
            print(line, file=self._console, flush=True)

    def leave_console(self) -> None:
        background.silence(self._diversion.stdout)
        background.silence(self._diversion.stderr)

    def drain(self) -> None:
        """Takes the last output in, once the children are gone."""
        self._diversion.undo()
        self._pump.join(0.5)  # a daemon that a job left behind may hold the pipe for ever

    def close(self) -> None:
        journal.log.removeHandler(self._handler)
        journal.log.propagate = self._propagated
        with contextlib.suppress(OSError):
            if self._handler.target:
                self._handler.target.close()
        self._handler.close()
        with contextlib.suppress(OSError):
            self._console.close()
        os.close(self._diversion.stdout)


def _log_output(data: bytes) -> None:
    journal.log.info("%s", data.decode(errors="replace"), extra={"fusee": _OUTPUT})
