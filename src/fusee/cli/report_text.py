"""The report in words, for the terminal and for the daily mail."""

from datetime import datetime

from fusee.admin.listings.records import Record
from fusee.cli import formats, tables
from fusee.model.text.cleaning import counted, printable
from fusee.timing.durations import format_duration


def _length(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return format_duration(round(seconds, 0 if seconds >= 10 else 3))


COLUMNS: tables.Columns = {
    "NAME": "name",
    "STATUS": "status",
    "RUNS": "runs",
    "FAILED": "failed",
    "SKIPPED": "skipped",
    "CANCELLED": lambda row: row["cancelled"] or None,
    "RETRIES": lambda row: row["retries"] or None,
    "MEAN": lambda row: _length(row["mean_seconds"]),
    "LONGEST": lambda row: _length(row["longest_seconds"]),
    "HOSTS": lambda row: formats.shorten(",".join(row["hosts"]) or None, 60),
    "DETAILS": lambda row: formats.shorten(row["reason"]),
}


def summary(report: Record) -> str:
    runs, failed, skipped = (
        sum(row[count] for row in report["tasks"]) for count in ("runs", "failed", "skipped")
    )
    parts = [counted(runs, "run"), f"{failed:,} failed", f"{skipped:,} skipped"]
    if report["problems"]:
        parts.append(counted(len(report["problems"]), "problem"))
    if report["held_up"]:
        parts.append("work is held up")
    return ", ".join(parts)


def heading(report: Record) -> str:
    lines = [f"From {_local(report['since'])} to {_local(report['until'])}: {summary(report)}."]
    if report["pruned_until"]:
        lines.append(f"Runs before {_local(report['pruned_until'])} may have been pruned.")
    lines += [f"Problem: {printable(problem)}" for problem in report["problems"]]
    lines += [f"Held up: {printable(note)}" for note in report["held_up"]]
    return "\n".join(lines)


def _local(time: str) -> str:
    return f"{datetime.fromisoformat(time).astimezone():%Y-%m-%d %H:%M %Z}"
