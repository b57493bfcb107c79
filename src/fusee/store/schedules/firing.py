"""Makes the jobs of due schedules, and moves their cursors in the same transaction."""

from collections.abc import Iterable, Sequence

from fusee.model import due, keys, states
from fusee.model import options as opts
from fusee.model.due import Busy
from fusee.store.change import Change, Event
from fusee.store.db.dialects.rows import split_shared
from fusee.store.jobs import control, waiting
from fusee.store.schedules import schedule_rows
from fusee.store.schedules.schedule_rows import ScheduleRow
from fusee.timing.moments import SECOND

BATCH = 500
_LOOP_CHECK = 5 * SECOND  # a loop at full strength looks again, in case a job was cancelled
# A run is `created` at the time that it stands for.
_COLUMNS = ["schedule", "task", "created", *schedule_rows.PLACED, "gate", "state", "options"]


def fire_due(change: Change) -> None:
    rows = schedule_rows.select(
        change.db,
        "INDEXED BY fusee_schedule_next WHERE app = ? AND next_run <= ? "
        f"ORDER BY next_run LIMIT {BATCH} FOR UPDATE SKIP LOCKED",
        change.app,
        change.now,
    )
    if not rows:
        return
    gates = [row.gate for row in rows]
    busy = busy_gates(change, [gate for gate in gates if gate])
    runs = []
    for row, gate in zip(rows, gates, strict=True):
        plan, before = row.plan, busy.get(gate, _IDLE)
        firing = due.fire(row.name, plan, row.next_run or 0, change.now, before, row.backoff)
        for skipped in firing.skipped:
            _note_skip(change, row, skipped, before)
        if firing.runs:
            row.skip_kind = row.skip_since = None
            runs += [(row, gate, moment) for moment in firing.runs]
            if before.oldest and plan.options.get("overlap") == "replace":
                control.cancel(
                    change, unfinished(change, row), "replaced by the schedule's next run"
                )
        row.next_run = firing.next_run
        if plan.loops and row.next_run is None:
            row.next_run = change.now + _LOOP_CHECK
    # On a server only a gate's lock makes its count sure, and gates are locked later, all at once.
    idle = () if change.db.dialect.is_server else (g for g in gates if g and g not in busy)
    insert_runs(change, runs, idle)
    schedule_rows.save(change.db, rows, ["next_run", "skip_kind", "skip_since"])


_IDLE = Busy()


def busy_gates(change: Change, gates: list[str]) -> dict[str | None, Busy]:
    """The unfinished jobs at each gate, whether a schedule or a person made them."""
    found: dict[str | None, Busy] = {}
    for gate, job, state, since in change.db.query(
        "SELECT gate, id, state, COALESCE(started, created) FROM fusee_job "
        "INDEXED BY fusee_job_gate WHERE gate IN ? AND app = ?",
        gates,
        change.app,
    ):
        running, waits, oldest, first = found.get(gate, _IDLE)
        runs = state == states.RUNNING
        if not oldest or (runs and not running):
            oldest, first = job, since
        found[gate] = Busy(running + runs, waits + (not runs), oldest, first)
    return found


def unfinished(change: Change, row: ScheduleRow, waiting_only: bool = False) -> list[int]:
    sql = "SELECT id FROM fusee_job INDEXED BY fusee_job_schedule WHERE schedule = ?"
    return change.db.column(sql + f" AND state <> {states.RUNNING}" * waiting_only, row.id)


def requeue(change: Change, row: ScheduleRow) -> None:
    """A run that stayed in a queue which nobody serves would hold up all the later ones."""
    sql = (
        "SELECT id, gate, state FROM fusee_job INDEXED BY fusee_job_schedule WHERE schedule = ? "
        f"AND substr(lane, 1, 1) = '{keys.SCHEDULES}' ORDER BY id FOR UPDATE"
    )
    jobs = change.db.query(sql, row.id)
    rows = [(job, *row.placement) for job, _, _ in jobs]
    change.db.update("fusee_job", ["id", *schedule_rows.PLACED], rows)
    # Through its gate again, since either queue may be paused.
    waiting.release(change, [job[:2] for job in jobs if job[2] in (states.READY, states.BLOCKED)])


def insert_runs(
    change: Change, runs: Sequence[tuple[ScheduleRow, str | None, int]], free: Iterable[str] = ()
) -> list[int]:
    """A job for each schedule, gate and due time. The first at a `free` gate passes at once."""
    if not runs:
        return []
    rows, unused = [], set(free)
    for row, gate, moment in runs:
        passes = gate is None or gate in unused
        unused.discard(gate or "")
        state = states.READY if passes else states.BLOCKED
        rows.append((row.id, row.name, moment, *row.placement, gate, state, row.plan.job_options))
        if gate and not passes:
            change.gates.add(gate)
    change.readied = True
    same, columns, own = split_shared(_COLUMNS, rows)
    shared = {"app": change.app, "args": "{}"} | opts.merged(same)
    return change.db.insert("fusee_job", columns, own, shared=shared, ids=True)


def _note_skip(change: Change, row: ScheduleRow, skipped: due.Skipped, busy: Busy) -> None:
    """Times that are skipped one after another, for one cause, share a record."""
    if row.skip_kind != skipped.kind or row.skip_since is None:
        row.skip_kind, row.skip_since = skipped.kind, skipped.first
    job = busy.oldest if skipped.kind == due.OVERLAP else None
    detail = f"skipped: {skipped.reason}"
    change.events.append(
        Event(row.name, row.skip_since, skipped.kind, skipped.last, skipped.times, job, detail)
    )
