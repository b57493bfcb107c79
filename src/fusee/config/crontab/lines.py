"""One line of a crontab: a job's schedule, user, command and input, or a comment."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from fusee.config.crontab.names import digest
from fusee.errors import UsageError
from fusee.timing.recurrence.cron import MAX_CRON, without_names
from fusee.timing.rule import Rule
from fusee.timing.typed import short_text, shown

_BLANKS = re.compile(r"[ \t]+")
_USER = re.compile(r"[\w][\w.@-]{0,63}\$?")
# No program has such a name, so the line has a time field too many.
_TIME_FIELD = re.compile(r"[*?0-9][*?0-9,/#-]*|((mon|tue|wed|thu|fri|sat|sun)[-,]?)+", re.I)
_ACCOUNTS = ("root", "www-data", "nobody")
_RANDOM = re.compile(r"([0-9]{0,2})~([0-9]{0,2})(?:/([1-9][0-9]?))?")
_NOT_PROSE = re.compile(r"([*0-9][^ ]* ){2}([^ ]+ ){2}[*0-9]|@[a-z]+ |m(in(ute)?)? h(our)? ", re.I)


class _FieldRange(NamedTuple):
    lowest: int
    highest: int
    highest_drawn: int  # The end of a ~ that names none.


# Days are drawn up to 28, so that no month is left out. Weekday 7 would be a second Sunday.
_FIELD_RANGES = (
    _FieldRange(0, 59, highest_drawn=59),
    _FieldRange(0, 23, highest_drawn=23),
    _FieldRange(1, 31, highest_drawn=28),
    _FieldRange(1, 12, highest_drawn=12),
    _FieldRange(0, 7, highest_drawn=6),
)


@dataclass(frozen=True)
class Entry:
    cron: str | None  # None for @reboot
    user: str | None
    command: str
    stdin: str | None
    mail_only_on_failure: bool
    notes: list[str]


def parse_entry(line: str, *, system: bool) -> Entry:
    line = line.removeprefix("-").lstrip(" \t")  # To cronie, a dash means "do not log this".
    count = 1 if line.startswith("@") else 5
    *fields, rest = _BLANKS.split(line, count)
    _check_fields(fields, count, line)
    cron = _schedule(fields, rest)
    notes = []
    if any("~" in field for field in fields):
        notes.append(f"~ is drawn once and then kept, which gives {shown(cron)}.")
    user, rest = _user(rest, system=system)
    word, after_word = _first_word(rest)
    mail_only_on_failure = word == "-n"
    if mail_only_on_failure:
        rest = after_word
        notes.append("-n means mail only on failure, as in cronie. Debian's cron would run it.")
    typed, stdin = _split_input(rest)
    command = re.sub(r"\\([\\%])", r"\1", typed)
    if not command:
        raise UsageError(f"There is no command after the {'user' if system else 'schedule'}.")
    notes += _command_notes(typed, stdin)
    return Entry(cron, user, command, stdin, mail_only_on_failure, notes)


def comment_text(line: str) -> str:
    """A comment's words: none for a ruler, the column heading or a job that is commented out."""
    printable = "".join(char if char.isprintable() else " " for char in line[:1000])
    text = " ".join(printable.lstrip("#").split())
    return "" if _NOT_PROSE.match(text) else text.strip("#=-*_|+ ")


def _first_word(text: str) -> tuple[str, str]:
    word, *rest = _BLANKS.split(text, 1)
    return word, "".join(rest)


def _check_fields(fields: list[str], count: int, line: str) -> None:
    if odd := re.search(r"[^ -~]", " ".join(fields) or line):
        raise UsageError(
            f"The schedule has the character U+{ord(odd[0]):04X}, which copying from a page or "
            "document can leave. Type it again, with plain spaces."
        )
    if len(fields) < count:
        raise UsageError(
            f"{shown(line)} is not a whole line. Write five time fields or a macro such as "
            "@daily, and then the command; or NAME=value."
        )


def _schedule(fields: list[str], rest: str) -> str | None:
    text = short_text(" ".join(fields), "The schedule", MAX_CRON).lower()
    if text == "@reboot":
        return None
    if "~" in text and len(fields) == 5:
        text = _drawn(text.split(), seed=digest(text, rest))
    cron = Rule.from_data({"cron": text, "timezone": "UTC"}).cron
    if _TIME_FIELD.fullmatch(extra := _first_word(rest)[0]):
        raise UsageError(
            f"{shown(extra)} looks like a time field too many: a crontab line has five. "
            "For seconds, add the job with `fusee add --cron`."
        )
    return cron


def _drawn(fields: list[str], seed: str) -> str:
    """The fields with each `a~b` replaced by a value that depends only on the line."""
    for index, numbered in enumerate(without_names(fields)):
        if "~" in numbered:
            fields[index] = ",".join(_draw(term, index, seed) for term in numbered.split(","))
    return " ".join(fields)


def _draw(term: str, index: int, seed: str) -> str:
    if "~" not in term:
        return term
    if found := _RANDOM.fullmatch(term):
        field = _FIELD_RANGES[index]
        low = int(found[1] or field.lowest)
        default_high = field.highest if low > field.highest_drawn else field.highest_drawn
        high = int(found[2] or default_high)
        if field.lowest <= low <= high <= field.highest:
            # With a step, only the first value is drawn, from within the first step.
            choices = range(low, high + 1)[: int(found[3] or 60)]
            value = choices[int(digest(seed, str(index), term), 16) % len(choices)]
            return f"{value}-{high}/{found[3]}" if found[3] else str(value)
    raise UsageError(f"{shown(term)} is not a random range that fits its field. Write ~ or 10~20.")


def _user(text: str, *, system: bool) -> tuple[str | None, str]:
    word, rest = _first_word(text)
    if not system:
        if word in _ACCOUNTS and rest:
            raise UsageError(
                f"The command begins with {word!r}, which looks like a user column. "
                "Read the file with --system, or give the program's full path."
            )
        return None, text
    if not _USER.fullmatch(word):
        raise UsageError(
            f"{shown(word)} is not a user name. A system crontab names a user between schedule "
            "and command; read a user's own crontab without --system."
        )
    return word, rest


def _split_input(text: str) -> tuple[str, str | None]:
    """The first bare % ends the command. What follows is input, with a new line for each %."""
    end = next((found for found in re.finditer(r"\\.|%", text) if found[0] == "%"), None)
    command = (text[: end.start()] if end else text).rstrip(" \t")
    if end is None or end.end() == len(text):
        return command, None
    meanings = {"%": "\n", r"\%": "%"}
    stdin = re.sub(r"\\.|%", lambda found: meanings.get(found[0], found[0]), text[end.end() :])
    return command, stdin.removesuffix("\n") + "\n"


def _command_notes(typed: str, stdin: str | None) -> list[str]:
    notes = []
    if typed.endswith("&") and not typed.endswith("\\&"):
        notes.append(
            "the command ends in &, so the job ends at once, and Fusee cannot see its result or "
            "keep two runs apart. Remove the &."
        )
    if stdin is not None:
        notes.append(
            r"as in cron, % ends the command and the rest is its input. "
            r"Write \% for a percent sign."
        )
    if "\\\\" in typed:
        notes.append(r"\\ becomes \, as in Debian's cron. cronie would keep both.")
    if typed.endswith("\\"):
        notes.append("as in cron, a backslash at the end does not continue the line.")
    return notes
