"""Gates decide whether a job may start: limits, rates, and one run of a schedule at a time.

A gated job is blocked until its gate has room, and only then ready. So a gate's holders are its
ready and running jobs, which are counted and never kept as a number that a crash could leave wrong.
A start under a rate leaves a hold, which weighs on the gate until its period has passed.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache

from fusee.model import keys
from fusee.model.outcome import Claim
from fusee.model.states import BLOCKED, READY, RUNNING
from fusee.model.tasks import job_options
from fusee.store.change import Change, poke
from fusee.store.db import schema
from fusee.store.jobs import archive, waiting
from fusee.store.jobs.waiting import BATCH
from fusee.timing.durations import parse_rate
from fusee.timing.moments import SECOND

_START_MARGIN = 50_000  # a job starts a little after its claim, and a rate is about starts
_PAUSED = "SELECT name FROM fusee_queue WHERE app = ? AND paused > 0"
_rate = lru_cache(maxsize=1000)(parse_rate)


@lru_cache(maxsize=1 << 14)
def _parts(gate: str) -> tuple[tuple[int | None, str | None] | None, str]:
    limit, rate, _, name = gate.split("|", 3)
    own = int(limit) if limit else None, rate or None
    return own if limit or rate or gate == keys.UNKEYED else None, name


def _limits(change: Change, gate: str) -> tuple[int | None, str | None] | None:
    """The limit and the rate; or None while no node has declared the task."""
    own, name = _parts(gate)
    if own:
        return own
    task = change.task(name)
    return (task.options.get("limit"), task.options.get("rate")) if task else None


def end_holds(change: Change) -> None:
    rows = change.db.query(
        "SELECT id, gate FROM fusee_hold INDEXED BY fusee_hold_ends WHERE app = ? AND ends <= ? "
        f"ORDER BY ends LIMIT {BATCH} FOR UPDATE SKIP LOCKED",
        change.app,
        change.now,
    )
    if rows:
        change.db.execute(
            "DELETE FROM fusee_hold NOT INDEXED WHERE id IN ?", [row[0] for row in rows]
        )
        change.gates.update(row[1] for row in rows)


def open_gates(change: Change) -> None:
    """Makes ready as many blocked jobs as the touched gates have room for."""
    db, app = change.db, change.app
    rules = {gate: found for gate in change.gates if (found := _limits(change, gate))}
    change.gates.clear()
    if not rules:
        return
    if db.dialect.is_server:
        rows = sorted({zlib.crc32(gate.encode()) % schema.GATE_ROWS for gate in rules})
        db.query("SELECT id FROM fusee_gate NOT INDEXED WHERE id IN ? ORDER BY id FOR UPDATE", rows)
    by_room = _room(change, rules)
    ids: list[int] = []
    paused = bool(by_room and db.query(f"{_PAUSED} LIMIT 1", app))
    for room, gates in by_room.items():
        count = min(room, max(1, 2 * BATCH // len(gates)))
        front = _front(change, gates, count, paused)
        ids += front
        if count < room and len(front) >= count:
            change.gates.update(gates)  # the rest in a later turn
    if ids and db.dialect.is_server:
        sql = (
            f"SELECT id FROM fusee_job NOT INDEXED WHERE id IN ? AND state + 0 = {BLOCKED} FOR "
            "UPDATE SKIP LOCKED"
        )
        wanted, ids = len(ids), db.column(sql, ids)
        if len(ids) < wanted:  # a caller's transaction holds one, and may yet roll back
            poke(db, app, rules, change.now + SECOND // 4)
    if ids:
        db.execute(f"UPDATE fusee_job NOT INDEXED SET state = {READY} WHERE id IN ?", ids)
        change.readied = True


def _front(change: Change, gates: list[str], count: int, paused: bool) -> list[int]:
    """A job of a paused queue must not take a place that it cannot use."""
    db, app = change.db, change.app
    front = db.first_blocked(app, gates, count)
    if not (paused and front):
        return front
    sql = f"SELECT id, gate, queue IN ({_PAUSED}) FROM fusee_job NOT INDEXED WHERE id IN ?"
    rows = db.query(sql, app, front)
    clogged = {gate for _, gate, parked in rows if parked}
    sql = (
        f"SELECT id FROM fusee_job INDEXED BY fusee_job_gate WHERE gate = ? AND state = {BLOCKED} "
        f"AND app = ? AND queue NOT IN ({_PAUSED}) ORDER BY place, id LIMIT ?"
    )
    behind = [job for gate in clogged for job in db.column(sql, gate, app, app, count)]
    return [job for job, gate, _ in rows if gate not in clogged] + behind


def _room(change: Change, rules: dict[str, tuple[int | None, str | None]]) -> dict[int, list[str]]:
    ready: Counter[str] = Counter()
    holders: Counter[str] = Counter()
    # Read before the holds: a job that another node starts in between then counts twice, not never.
    for gate, state, count in change.db.query(
        "SELECT gate, state, count(*) FROM fusee_job INDEXED BY fusee_job_gate WHERE gate IN ? "
        f"AND state <= {RUNNING} AND app = ? GROUP BY gate, state",
        list(rules),
        change.app,
    ):
        holders[gate] += count
        ready[gate] += count * (state == READY)
    if rated := {gate: rate for gate, (_, rate) in rules.items() if rate}:
        ready.update(_recent_starts(change, rated))
    by_room = defaultdict(list)
    for gate, (limit, rate) in rules.items():
        room = limit - holders.get(gate, 0) if limit else 1 << 30
        if rate:
            room = min(room, _rate(rate)[0] - ready[gate])
        if room > 0:
            by_room[room].append(gate)
    return by_room


def _recent_starts(change: Change, rates: dict[str, str]) -> dict[str, int]:
    """Holds from before a release shortened the period are cut down to the new one."""
    db, where = change.db, "WHERE gate IN ? AND weight > 0 AND ends > ? AND app = ?"
    holds = "fusee_hold INDEXED BY fusee_hold_gate"
    sql = f"SELECT gate, sum(weight), max(ends) FROM {holds} {where} GROUP BY gate"
    rows = db.query(sql, list(rates), change.now, change.app)
    too_long = defaultdict(list)
    for gate, _, last in rows:
        if last > change.now + (length := _hold_length(rates[gate])):
            too_long[length].append(gate)
    for length, gates in too_long.items():
        end = db.now() + length  # another node may have started a job since our turn began
        db.execute(f"UPDATE {holds} SET ends = ? {where}", end, gates, end, change.app)
    return {gate: int(weight) for gate, weight, _ in rows}


def _hold_length(rate: str) -> int:
    return int(_rate(rate)[1] * SECOND) + _START_MARGIN


def charge(change: Change, claims: Iterable[Claim]) -> None:
    """Records the starts that count against a rate."""
    rows = []
    for gate, count in Counter(claim.gate for claim in claims if claim.gate).items():
        found = _limits(change, gate)
        if found and found[1]:
            rows.append((gate, _hold_length(found[1]), count))
    if rows:
        now = change.db.now()  # the turn may have begun a good while ago
        rows = [(gate, now + period, count) for gate, period, count in rows]
        change.db.insert("fusee_hold", ["gate", "ends", "weight"], rows, shared={"app": change.app})


def catch_up(change: Change, ungated: list[Claim]) -> set[int]:
    """Sends to their gates the jobs that were enqueued before their task had one."""

    @cache
    def gate_of(name: str, own: str | None) -> str | None:
        task = change.known[name]
        options = job_options(task.options, own)
        keyed = task.keyed and keys.is_gated(task, options)
        return keys.UNKEYED if keyed else keys.job_gate(task, options)

    late = [(c.id, g) for c in ungated if not c.schedule and (g := gate_of(c.task, c.options))]
    change.db.update("fusee_job", ["id", "gate"], late)
    waiting.release(change, late)
    return {job for job, _ in late}


def move_runs(change: Change, new: Mapping[str, str | None]) -> None:
    """Takes unfinished jobs along to their schedule's new gate, or a run would start beside them.

    Of the Python jobs that were enqueued by hand, `catch_up` takes those with no gate. One that
    runs stays, since its end may be recorded in bulk, unread.
    """
    if not new:
        return
    db, kind = change.db, "substr(lane, 1, 1)"
    moves = (
        f"({kind} IN ('{keys.SCHEDULES}', '{keys.COMMANDS}') "
        f"OR ({kind} = '{keys.WORKERS}' AND gate IS NOT NULL AND state + 0 <> {RUNNING}))"
    )
    sql = f"SELECT id FROM fusee_job WHERE app = ? AND task IN ? AND {moves}"
    ids = db.column(sql, change.app, list(new))
    sql = f"SELECT {archive.WAITING_COLUMNS} FROM fusee_job NOT INDEXED WHERE id IN ? AND {moves}"
    locked = map(archive.Waiting._make, db.query(f"{sql} ORDER BY id FOR UPDATE", ids))
    jobs = [job for job in locked if job.gate != new[job.task]]
    change.db.update("fusee_job", ["id", "gate"], [(job.id, new[job.task]) for job in jobs])
    waiting.release(change, [(j.id, new[j.task]) for j in jobs if j.state in (READY, BLOCKED)])
    change.gates.update(job.gate for job in jobs if job.gate)


def touch_all(change: Change) -> None:
    """After a limit has changed, any gate may have room."""
    sql = (
        "SELECT DISTINCT gate FROM fusee_job INDEXED BY fusee_job_due WHERE "
        f"{schema.in_state(BLOCKED)} AND app = ?"
    )
    change.gates.update(change.db.column(sql, change.app))
