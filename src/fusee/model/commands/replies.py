"""The line that gives a resident process its job, and the replies that any command may send."""

import json
import math
from datetime import datetime
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw, Struct

from fusee.errors import ArgumentError, UsageError
from fusee.model import limits
from fusee.model import options as opts
from fusee.model.calls import payload
from fusee.model.jobs import outcome as kinds
from fusee.model.jobs.outcome import Claim, FurtherJob, Outcome
from fusee.model.jobs.raises import Snooze
from fusee.model.text.cleaning import printable, storable
from fusee.timing.typed import begins_with_year

_SHOWN = 200  # characters of a bad reply
_ABSENT = Raw()
_NULL = Raw(b"null")
# JSON may have these between its values or, the last three, inside its strings. Some languages'
# way of reading a line would stop at each of them.
_LINE_BREAKS = {"\n": " ", "\r": " ", "\x85": r"\u0085", "\u2028": r"\u2028", "\u2029": r"\u2029"}


class BadReply(Exception):
    pass


class _Enqueue(Struct, forbid_unknown_fields=True):
    task: str
    args: Raw = _NULL
    options: dict[str, Any] | tuple[()] | None = None  # PHP writes an empty array as []


class Reply(Struct, forbid_unknown_fields=True, gc=False):
    id: int | None = None  # If it is given, it must be that of the job in hand.
    result: Raw = _ABSENT
    error: str | None = None
    retry_after: str | float | None = None
    abort: str | None = None
    snooze: str | float | None = None
    idle: bool | None = None
    progress: tuple[float, float | None] | None = None
    note: str | None = None
    enqueue: _Enqueue | None = None

    @property
    def is_heartbeat(self) -> bool:
        return self.progress is not None or self.note is not None

    def outcome(self) -> Outcome | None:
        """None if the job goes on."""
        if self.error is None and self.abort is None and self.snooze is None:
            if self.retry_after is not None:
                raise BadReply("a reply has retry_after but no error")
            if self.result or self.idle is not None:
                return _done(self.result)
            if not self.is_heartbeat and self.enqueue is None:
                raise BadReply('a reply says nothing; {"result": null} says that the job is done')
            return None
        endings = [name for name in ("error", "abort", "snooze") if getattr(self, name) is not None]
        if self.result not in (_ABSENT, _NULL):
            endings.append("result")
        if len(endings) > 1:
            raise BadReply(f"a reply has both {endings[0]} and {endings[1]}; a job ends in one way")
        if self.abort is not None:
            return Outcome(kinds.ABORTED, _error_text(self.abort))
        if self.snooze is not None:
            later = _later(self.snooze, "snooze")
            return Outcome(kinds.SNOOZED, delay=later.delay, at=later.at)
        failed = Outcome(kinds.FAILED, _error_text(self.error))
        if self.retry_after is not None:
            later = _later(self.retry_after, "retry_after")
            failed.retry_after, failed.at = later.delay, later.at
        return failed

    def further_job(self) -> FurtherJob | None:
        if (wish := self.enqueue) is None:
            return None
        args = b"{}" if wish.args == _NULL else bytes(wish.args)
        try:
            task = opts.check_name(wish.task, "task")
            options = opts.parse(dict(wish.options or {}), (*opts.JOB, *opts.CALL))
            payload.check_size(args, "args")
            if not args.startswith((b"{", b"[")):
                raise UsageError("args must be a JSON object or array.")
        except (ValueError, TypeError, OverflowError) as error:
            raise BadReply(f"a reply's job cannot be enqueued: {error}") from None
        return FurtherJob(task, args.decode(), msgspec.json.encode(options).decode())


_decode = msgspec.json.Decoder(Reply).decode


def parse(text: bytes | None) -> Reply:
    if text is None:
        raise BadReply(
            f"a reply is longer than {limits.REPLY:,} bytes; store the data elsewhere, and reply "
            "with its id or path"
        )
    try:
        reply = _decode(text.decode())
        if reply.progress and not all(math.isfinite(number or 0) for number in reply.progress):
            raise BadReply("a reply's progress is not finite")
    except payload.BAD_JSON as error:
        cause = "it is not UTF-8" if isinstance(error, UnicodeError) else _brief(str(error))
        raise BadReply(f"a reply could not be read ({cause}): {excerpt(text)}") from None
    return reply


def excerpt(text: bytes) -> str:
    return _brief(text.decode(errors="replace").strip())


def _brief(text: str) -> str:
    return printable(storable(text, _SHOWN))


def _done(result: Raw) -> Outcome:
    if not result or result == _NULL:
        return Outcome(kinds.DONE)
    data = bytes(result)
    try:
        payload.check_size(data, payload.RESULT)
    except ArgumentError as error:  # The work is done, and must not be done again.
        return Outcome(kinds.DONE, str(error))
    return Outcome(kinds.DONE, result=data.decode())


def _error_text(text: str | None) -> str:
    return storable(text or "the command replied that it failed, and gave no cause", limits.ERROR)


def _later(value: str | float, what: str) -> Snooze:
    """A duration, or a time with its offset."""
    try:
        if isinstance(value, str) and begins_with_year(value):
            return Snooze(datetime.fromisoformat(opts.OPTIONS["at"](value, what)))
        return Snooze(opts.DURATION.parse(value, what))
    except (ValueError, OverflowError) as error:
        raise BadReply(f"in a reply, {error}") from None


def job_line(claim: Claim) -> bytes:
    args = claim.args or "{}"
    if not args.isprintable():
        for character, replacement in _LINE_BREAKS.items():
            args = args.replace(character, replacement)
    task = _as_json(claim.task)
    # Another program's line reader may end a line at a character that JSON leaves as it is.
    meta = f',"meta":{json.dumps(json.loads(claim.meta))}' if claim.meta else ""
    line = f'{{"id":{claim.id},"task":{task},"attempt":{claim.attempt},"args":{args}{meta}}}\n'
    return line.encode()


@lru_cache(maxsize=1024)
def _as_json(name: str) -> str:
    return msgspec.json.encode(name).decode()
