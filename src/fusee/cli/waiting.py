"""`fusee trigger --wait`: follows a run to its end, as if it ran in this terminal."""

import time

from fusee.admin.explain import why
from fusee.admin.listings import jobs
from fusee.admin.listings.logs import Reader
from fusee.admin.listings.records import Record
from fusee.cli import output
from fusee.cli.context import Context
from fusee.cli.following import Printer
from fusee.errors import DatabaseUnavailable

_EXIT_STILL_GOING = 124  # as timeout(1) has it
_EXPLAIN_AFTER = 2.0  # seconds in which nothing has come of a job


class _StillGoing(Exception):
    pass


def wait_for(context: Context, ids: list[int], patience: float, *, quiet: bool) -> list[Record]:
    """Returns the jobs as they then stand. Those of several hosts are printed one after another."""
    deadline, ended = time.monotonic() + patience, []
    try:
        for job in ids:
            ended.append(_follow(context, job, deadline, quiet=quiet))
    except (_StillGoing, KeyboardInterrupt) as error:
        unfinished = ids[len(ended) :]
        output.warn(f"The run goes on. `{context.command('cancel', *unfinished)}` ends it.")
        if isinstance(error, KeyboardInterrupt):
            raise
        return ended + [jobs.get(context.database(), job) for job in unfinished]
    return ended


def exit_code(runs: list[Record]) -> int:
    """The first that is not 0."""
    return next(filter(None, map(_exit_code, runs)), 0)


def _follow(context: Context, job: int, deadline: float, *, quiet: bool) -> Record:
    """Returns the job once it has finished, which is after all its retries."""
    database = context.database()
    reader, printer = Reader(database, job), Printer(quiet=quiet)
    next_look, has_explained = time.monotonic() + _EXPLAIN_AFTER, False
    try:
        for piece in reader.read():
            printer.print(piece)
        while not reader.finished:
            if time.monotonic() > deadline:
                raise _StillGoing
            printer.print_more(reader)
            if time.monotonic() > next_look and not reader.finished:
                next_look = time.monotonic() + _EXPLAIN_AFTER
                has_explained = _explain_wait(context, job, printer, already=has_explained)
    finally:
        printer.end_line()
    found = jobs.get(database, job)
    if found["replaced_by"]:  # A duplicate does its work.
        return _follow(context, found["replaced_by"], deadline, quiet=quiet)
    if found["state"] != "done" and not (printer.attempt and found["state"] == "failed"):
        output.warn(f"Job {job} is {found['state']}: {found['error']}")
    return found


def _explain_wait(context: Context, job: int, printer: Printer, *, already: bool) -> bool:
    """Says once why the job is not running, and returns whether it is still held up."""
    try:
        found = jobs.get(context.database(), job)
        is_held_up = found["cut_off"] or found["state"] in ("ready", "scheduled", "blocked")
        if is_held_up and not already:
            for line in why.explain(context.database(), job, prefix=context.prefix):
                printer.note(line)
    except DatabaseUnavailable:  # The printer has said so.
        return already
    return bool(is_held_up)


def _exit_code(job: Record) -> int:
    """The command's own, and for a signal what a shell would give. Any other failure is 1."""
    if not job["finished"]:
        return _EXIT_STILL_GOING
    if job["state"] == "done":
        return 0
    code = job["history"][-1]["exit_code"] if job["history"] and job["state"] == "failed" else None
    if not code:
        return 1
    return int(code if code > 0 else 128 - code)
