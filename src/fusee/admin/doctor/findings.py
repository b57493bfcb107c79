"""What a check has found."""

import enum
from dataclasses import dataclass


class Level(enum.StrEnum):
    OK = "ok"
    WARNING = "warning"  # Jobs run, but a promise is weaker or trouble is near.
    PROBLEM = "problem"  # Something fails now, or will when it is first used.
    SKIPPED = "skipped"  # The check could not run.


@dataclass(frozen=True)
class Finding:
    check: str  # a fixed name, by which a program can pick a finding out
    level: Level
    message: str  # Unless all is well, it ends with what to do.


def ok(check: str, message: str) -> Finding:
    return Finding(check, Level.OK, message)


def warning(check: str, message: str) -> Finding:
    return Finding(check, Level.WARNING, message)


def problem(check: str, message: str) -> Finding:
    return Finding(check, Level.PROBLEM, message)


def skipped(check: str, message: str) -> Finding:
    return Finding(check, Level.SKIPPED, message)


def some_of(names: list[str], most: int = 5) -> str:
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown
