"""What has run in a period, from the history. Its cost follows the jobs of that period."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from fusee.model import states
from fusee.model.states import EndReason
from fusee.store import tallies
from fusee.store.db.dialects.base import Session
from fusee.store.queries.job_queries import IS_INTERNAL, IS_RETRYING, host_of_job
from fusee.store.queries.shown_jobs import as_text

_FINISHED = "FROM fusee_history INDEXED BY fusee_history_state WHERE app = ? AND state = ?"
# Their work was done by another job, or they are counted among the skips.
_NO_RUNS = [int(EndReason[name]) for name in ("SKIPPED", "DUPLICATE", "MERGED", "REPLACED")]
_LENGTH = "CASE WHEN finished < started THEN 0 ELSE finished - started END"


@dataclass
class Activity:
    """One task's jobs that have finished. The times are those of each job's last attempt."""

    by_state: Counter[int] = field(default_factory=Counter)
    retries: int = 0
    timed: int = 0
    total_time: int = 0
    longest: int = 0
    hosts: set[str] = field(default_factory=set)
    last_failure: int | None = None  # the job's id


def activity(db: Session, app: str, start: int, end: int, host: str | None) -> dict[str, Activity]:
    found: dict[str, Activity] = {}
    for state in states.FINISHED:
        # The jobs of a group ran on one host, so it is looked up for one of them.
        rows = db.query(
            "SELECT task, count(*), sum(CASE WHEN attempt > 1 THEN attempt - 1 ELSE 0 END), "
            f"count(started), sum({_LENGTH}), max({_LENGTH}), max(id) {_FINISHED} "
            f"AND finished >= ? AND finished < ? AND NOT end_reason IN ? AND NOT {IS_INTERNAL} "
            "GROUP BY task, owner, CASE WHEN owner IS NULL AND attempt > 0 THEN id END",
            *(app, state, start, end, _NO_RUNS),
        )
        hosts = _hosts_of(db, [row[-1] for row in rows])
        for task, jobs, retries, timed, total_time, longest, last in rows:
            ran_on = hosts.get(last)
            if host not in (None, ran_on):
                continue
            one = found.setdefault(as_text(task), Activity())
            one.by_state[state] += jobs
            one.retries += int(retries)
            one.hosts.update(filter(None, [ran_on]))
            if state != states.CANCELLED:  # A run that was cut short says nothing of its length.
                one.timed += timed
                one.total_time += int(total_time or 0)
                one.longest = max(one.longest, longest or 0)
            if state == states.FAILED:
                one.last_failure = max(one.last_failure or 0, last)
    return found


class Retrying(NamedTuple):
    jobs: int
    latest: int  # the job's id


def retrying(db: Session, app: str, host: str | None) -> dict[str, Retrying]:
    """By task, the unfinished jobs that have had a failed attempt."""
    on_host = "" if host is None else f" AND {host_of_job('fusee_job')} = ?"
    rows = db.query(
        f"SELECT task, count(*), max(id) FROM fusee_job NOT INDEXED WHERE app = ? "
        f"AND {IS_RETRYING} AND NOT {IS_INTERNAL}{on_host} GROUP BY task",
        *([app] if host is None else [app, host]),
    )
    return {as_text(task): Retrying(jobs, latest) for task, jobs, latest in rows}


def _hosts_of(db: Session, jobs: list[int]) -> dict[int, str | None]:
    sql = f"SELECT id, {host_of_job('fusee_history')} FROM fusee_history NOT INDEXED WHERE id IN ?"
    return dict(db.query(sql, jobs))


def skips(db: Session, app: str, kinds: Collection[str], start: int, end: int) -> Counter[str]:
    """By task. A streak of skips is one row, and counts by its share of the period."""
    found: Counter[str] = Counter()
    for task, first, last, times in db.query(
        "SELECT COALESCE((SELECT s.task FROM fusee_schedule s WHERE s.app = fusee_event.app "
        "AND s.name = fusee_event.subject), subject), first_at, last_at, times FROM fusee_event "
        "INDEXED BY fusee_event_last WHERE app = ? AND last_at >= ? AND first_at < ? AND kind IN ?",
        *(app, start, end, list(kinds)),
    ):
        share = (min(last, end) - max(first, start)) / (last - first) if last > first else 1
        found[task] += max(1, round(times * share))
    return found


def undelivered(db: Session, app: str, start: int, end: int) -> int:
    """The alerts, pings and mails that were given up."""
    sql = f"SELECT count(*) {_FINISHED} AND finished >= ? AND finished < ? AND {IS_INTERNAL}"
    endings = {states.FAILED: "", states.CANCELLED: f" AND end_reason = {EndReason.EXPIRED:d}"}
    return sum(db.value(sql + more, app, state, start, end) for state, more in endings.items())


def pruned_until(db: Session, app: str) -> int:
    """Jobs that were done before this time may be missing from the history; 0 if none is."""
    found = tallies.read(db, app, "minute", f"minute IN ({tallies.KEPT}, {tallies.TOTAL})")
    done = {minute: tally.done for minute, tally in found.items()}
    if done.get(tallies.KEPT, 0) >= done.get(tallies.TOTAL, 0):
        return 0
    return int(db.value(f"SELECT min(finished) {_FINISHED}", app, states.DONE) or db.now())
