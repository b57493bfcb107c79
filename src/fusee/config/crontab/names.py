"""Names for crontab lines, which have none: words from the command, then a short digest.

A name depends on its own line alone. Numbering lines that look alike would rename a job whenever
another is added above it.
"""

import hashlib
import re
import unicodedata
from itertools import dropwhile, pairwise

_MAX_READABLE_LENGTH = 40
# A step that begins with one of these only prepares for the real work.
_PREPARES = re.compile(r"\[+|\.|cd|test|if|fi|command|which|source|export|set|umask|mkdir")
# These words only launch the program that follows them.
_LAUNCHES = re.compile(
    r"then|do|exec|env|nice|ionice|nohup|sudo|time|timeout|flock|chronic|run-one|"
    r"(ba|da|z)?sh|(php|python|perl|ruby|node)[0-9.]*|.*\.lock|-.*|[0-9]+[smhd]?|\w+=.*"
)
# The quoted value of a variable or an option may be a password. What follows a shell's -c is not
# such a value, but a command.
_QUOTED_VALUE = re.compile(
    r"(=|(?<!\S)(?!-[a-z]*c\s)-[\w-]+ ?)"
    r"""(?:"[^"]*(?:"|$)|'[^']*(?:'|$)|[^\s;&|'"]*\\.)+[^\s;&|]*"""
)
_EXTENSION = re.compile(r"\.(sh|bash|py|php|pl|rb|js)$")


def digest(*parts: str | None) -> str:
    return hashlib.sha256("\0".join(part or "" for part in parts).encode()).hexdigest()


def job_name(cron: str | None, user: str | None, command: str, stdin: str | None) -> str:
    return f"{_readable(command)}-{digest(cron, user, command, stdin)[:6]}"


def group_name(user: str | None, command: str) -> str:
    return f"{_readable(command)}-{digest(user, command)[:12]}"


def _readable(command: str) -> str:
    plain = unicodedata.normalize("NFKD", command[:500]).encode("ascii", "ignore").decode().lower()
    plain = _QUOTED_VALUE.sub(r"\1_", plain)
    plain = re.sub(r"""["'()]|[0-9]?[<>]+&? ?\S+""", " ", plain)  # Drops quotes and redirections.
    for step in re.split(r"[;&|{}`]", plain):
        words = list(dropwhile(_only_launches, step.split()))
        if words and "sleep" not in words and not _PREPARES.fullmatch(words[0]):
            parts = [_last_part(words[0])]
            for before, word in pairwise(words):
                if part := _name_part(word, before):
                    parts.append(part)
            if name := "-".join(re.findall("[a-z0-9]+", " ".join(parts[:3]))):
                return name[:_MAX_READABLE_LENGTH].rstrip("-")
    return "job"


def _only_launches(word: str) -> bool:
    return bool(_LAUNCHES.fullmatch(word) or _LAUNCHES.fullmatch(word.rpartition("/")[2]))


def _last_part(path: str) -> str:
    return _EXTENSION.sub("", path.rstrip("/").rpartition("/")[2])


def _name_part(word: str, before: str) -> str | None:
    """What an argument adds to a name. An option's value or a URL's path may be a secret."""
    if url := re.match(r"https?://(?:[^/]*@)?([^/:?]+)", word):
        return url[1]
    if word.startswith("/"):
        return _last_part(word)
    if not before.startswith("-") and re.fullmatch(r"[a-z][a-z0-9_:.-]*", word):
        return _last_part(word)
    return None
