"""The record of recent starts, against which rates are counted.

A claim is charged before its job starts, and the job may start only until a deadline. So its start
is counted as if it fell on that deadline, and a job that is handed back gets its charge back.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fusee.model.jobs.gates import parsed_rate
from fusee.model.jobs.outcome import Claim
from fusee.store.jobs.change import BATCH, Change
from fusee.timing.moments import SECOND

# The time to start in lengthens the period, so it is short unless the node's jobs keep missing it.
LEAST_ALLOWANCE = 50_000
MOST_ALLOWANCE = 2 * SECOND


class Starts(NamedTuple):
    gate: int
    rate: str
    claims: list[Claim]


def _period_of(rate: str) -> int:
    return int(parsed_rate(rate)[1] * SECOND)


def charge(change: Change, starts: Sequence[Starts]) -> None:
    if not starts:
        return
    now = change.db.now()  # the turn may have begun a good while ago
    deadline = now + max(change.start_allowance, LEAST_ALLOWANCE)
    rows = [
        (one.gate, deadline, deadline + _period_of(one.rate), len(one.claims)) for one in starts
    ]
    columns = ["gate", "began", "ends", "jobs"]
    ids = change.db.insert("fusee_start", columns, rows, shared={"app": change.app}, ids=True)
    for row_id, one in zip(ids, starts, strict=True):
        for claim in one.claims:
            claim.charges += (row_id,)
            claim.must_start_by(deadline)


def refund(change: Change, claims: Sequence[Claim]) -> None:
    charges = Counter(row_id for claim in claims for row_id in claim.charges)
    for row_id, jobs in sorted(charges.items()):
        change.db.send("UPDATE fusee_start SET jobs = jobs - ? WHERE id = ?", jobs, row_id)


def move(change: Change, new_gates: Mapping[int, int]) -> None:
    """A renamed task has new gates, where its starts under the old name must go on counting."""
    if new_gates:
        sql = "SELECT id, gate FROM fusee_start INDEXED BY fusee_start_gate WHERE gate IN ?"
        rows = change.db.query(sql, list(new_gates))
        change.db.update(
            "fusee_start", ["id", "gate"], [(row, new_gates[old]) for row, old in rows]
        )


def recent_starts(change: Change, rates: Mapping[int, str]) -> dict[int, int]:
    """By gate. Starts from before a deploy changed the period are counted under the new one."""
    if not rates:
        return {}
    db, starts = change.db, "fusee_start INDEXED BY fusee_start_gate"
    sql = (
        f"SELECT gate, sum(jobs), min(ends - began), max(ends - began) FROM {starts} "
        "WHERE gate IN ? AND ends > ? GROUP BY gate"
    )
    rows = db.query(sql, list(rates), change.now)
    changed = defaultdict(list)
    for gate, _, shortest, longest in rows:
        if not shortest == longest == (period := _period_of(rates[gate])):
            changed[period].append(gate)
    for period, gates in changed.items():
        sql = f"UPDATE {starts} SET ends = began + ? WHERE gate IN ? AND ends > ?"
        db.execute(sql, period, gates, change.now)
    return {gate: int(jobs) for gate, jobs, _, _ in rows}


def forget_old(change: Change) -> list[int]:
    """Deletes a batch of the starts that count no longer, and returns their gates."""
    db = change.db
    rows = db.query(
        "SELECT id, gate FROM fusee_start INDEXED BY fusee_start_ends WHERE app = ? AND ends <= ? "
        f"ORDER BY ends LIMIT {BATCH} FOR UPDATE SKIP LOCKED",
        change.app,
        change.now,
    )
    if rows:
        db.delete("fusee_start", "id", [row[0] for row in rows])
    return [gate for _, gate in rows]


def rewind(change: Change) -> bool:
    """After a step back of the clock, no start lies in the future. False if more are left to do."""
    latest = change.now + LEAST_ALLOWANCE
    ids = change.db.column(
        "SELECT id FROM fusee_start INDEXED BY fusee_start_ends WHERE app = ? AND ends > ? "
        f"AND began > ? LIMIT {BATCH}",
        *(change.app, latest, change.now + 2 * MOST_ALLOWANCE),
    )
    # MySQL's assignments see the earlier ones, so `began` comes last.
    sql = "UPDATE fusee_start NOT INDEXED SET ends = ends - began + ?, began = ? WHERE id IN ?"
    change.db.execute(sql, latest, latest, ids)
    return len(ids) < BATCH
