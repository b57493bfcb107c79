"""Picks the line of a failed command's output that says what went wrong.

That is seldom the last one: PHP ends with "thrown in …", and Node with its version.
"""

import re

_SEARCHED = 32_000  # bytes from the end of the output
_LONGEST = 300
_MATCHED = 1000  # characters of a line, so that no pattern takes long
_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")  # GNU tools send a K along with each colour.

_PHP_FATAL = re.compile(r"(?:^|PHP )(?:Fatal|Parse) error: +(.+)")
_PHP_NEXT = re.compile(r"Next ([\w\\]+\b.* in .+:\d+)$")  # it wraps the exception before it
_LARAVEL_HEADING = re.compile(r"In \S+\.php line \d+:$")  # Symfony's console prints it too
_PYTHON_TRACEBACK = re.compile(r"(?:  \+ Exception Group )?Traceback \(most recent call last\):$")
_NODE_VERSION = re.compile(r"Node\.js v\d+\.")
_NODE_POINTER = re.compile(r"\s*\^+$")
_FRAME = re.compile(r"\s+(?:at \S|from \S+:\d+|\.\.\. \d+ )|#\d+ |Stack trace:$")
_ALARM = re.compile(
    r"\b(?:\w*error|\w*exception|fatal|panic|failed|cannot|can't|could not|unable to|denied|refused"
    r"|not found|no such|unbound variable|parameter not set)\b",
    re.IGNORECASE,
)
_ADVICE = re.compile(r"Try '.+ --help' for more|make(?:\[\d+\])?: (?:\*\*\*|Leaving)|\++ \w")
_NEARBY = 5  # Further from the end than this, an alarming line may be about something else.
_AFTER_TRACE = 10  # lines that a shutdown handler or a wrapper script may print after a trace


def pick(output: bytes) -> str:
    text = _COLOURS.sub("", output[-_SEARCHED:].decode(errors="replace"))
    lines = [line[:_MATCHED].rstrip() for line in text.splitlines() if line[:_MATCHED].strip()]
    found = _of_php(lines) or _of_node(lines) or _of_python(lines) or _of_any_program(lines)
    line = found.strip()
    return line if len(line) <= _LONGEST else f"{line[:_LONGEST]}…"


def _last_match(pattern: re.Pattern[str], lines: list[str]) -> int | None:
    return next((at for at in reversed(range(len(lines))) if pattern.search(lines[at])), None)


def _is_near_the_end(lines: list[str], start: int) -> bool:
    """A script that went on long after an error has failed over something else."""
    later = [line for line in lines[start:] if not _FRAME.match(line) and not line[0].isspace()]
    return len(later) <= _AFTER_TRACE


def _of_php(lines: list[str]) -> str | None:
    heading = _last_match(_LARAVEL_HEADING, lines[:-1])
    if heading is not None and _is_near_the_end(lines, heading):
        return lines[heading + 1]
    start = _last_match(_PHP_FATAL, lines)
    if start is None or not _is_near_the_end(lines, start):
        return None
    wrappers = [found[1] for line in lines[start:] if (found := _PHP_NEXT.match(line))]
    return wrappers[-1] if wrappers else _PHP_FATAL.findall(lines[start])[0]


def _of_node(lines: list[str]) -> str | None:
    """Node prints the line of source, a pointer under it, and then what was thrown."""
    end = _last_match(_NODE_VERSION, lines)
    if end is None or not _is_near_the_end(lines, end):
        return None
    pointer = next((at for at in reversed(range(end - 1)) if _NODE_POINTER.match(lines[at])), None)
    return None if pointer is None else lines[pointer + 1]


def _of_python(lines: list[str]) -> str | None:
    """The exception is the first line after the frames, and its message may go on for more."""
    start = _last_match(_PYTHON_TRACEBACK, lines)
    if start is None or not _is_near_the_end(lines, start):
        return None
    unframed = (line.removeprefix("  | ") for line in lines[start + 1 :])
    return next((line for line in unframed if not line[:1].isspace()), None)


def _of_any_program(lines: list[str]) -> str:
    telling = [line for line in lines if not _FRAME.match(line) and not _ADVICE.match(line)]
    nearby = (telling or lines)[-_NEARBY:]
    alarming = _last_match(_ALARM, nearby)
    return nearby[-1 if alarming is None else alarming] if nearby else ""
