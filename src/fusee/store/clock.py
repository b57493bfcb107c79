"""Corrects waits after the database's clock has stepped back.

A wait that was given as a duration remembers when it began. If that now lies in the future, the
wait begins again from the present, and so lasts its own length at most. A time that somebody named,
and a cron line's next time, stay as they are. Any node may do this, and more than once.

As in cron, a step of over three hours is a correction: the clock was wrong, and so is all that was
stored by it. A cron line then goes on from the present too.
"""

from fusee.store import incidents
from fusee.store.hosts import maintenance
from fusee.store.jobs import control, rates
from fusee.store.jobs.change import BATCH, Change, Event
from fusee.store.jobs.durable import waits
from fusee.store.schedules import schedule_rows
from fusee.store.schedules.schedule_rows import ScheduleRow
from fusee.store.todo import Todo, TodoKind
from fusee.timing.moments import SECOND

LEAST_STEP = 2 * SECOND  # a smaller one is waited out
_CORRECTION = 3 * 3600 * SECOND


def stepped_back(change: Change) -> None:
    change.db.execute("UPDATE fusee_app SET clock = ? WHERE app = ?", change.now, change.app)
    maintenance.rewind(change, future=change.now + _CORRECTION)
    incidents.rewind(change)
    change.todos += [Todo(TodoKind.REWIND_SCHEDULES), Todo(TodoKind.REWIND_JOBS)]
    change.note("", "clock", "the database's clock has stepped back; waits count from now")


def rewind_jobs(change: Change, todo: Todo) -> None:
    has_more_starts = not rates.rewind(change)
    reached = control.restart_future_waits(change, todo.reached, change.now + LEAST_STEP)
    waits.rewind(change, todo.reached, reached, change.now + LEAST_STEP)
    if reached is not None or has_more_starts:
        change.todos.append(todo._replace(reached=reached or todo.reached))


def rewind_schedules(change: Change, todo: Todo) -> None:
    now = change.now
    rest = f"NOT INDEXED WHERE id > ? AND app = ? ORDER BY id LIMIT {BATCH} FOR UPDATE"
    rows = schedule_rows.select(change.db, rest, todo.reached, change.app)
    ahead = [row for row in rows if _latest_moment(row) > now + LEAST_STEP]
    for row in ahead:
        cursor = row.next_run
        row.rewind(now)
        row.forget_future(now, future=now + _CORRECTION)
        if cursor and row.next_run and row.next_run < cursor:
            _note_repeats(change, row, cursor)
    columns = ["next_run", "aimed", "backoff", "changed", "last_success", "booted"]
    schedule_rows.save(change.db, ahead, columns)
    if len(rows) == BATCH:
        change.todos.append(todo._replace(reached=rows[-1].id))


def _latest_moment(row: ScheduleRow) -> int:
    return max(row.aimed or 0, row.last_end or 0, row.changed, row.booted or 0)


def _note_repeats(change: Change, row: ScheduleRow, old_cursor: int) -> None:
    rule = row.plan.rule_for(row.name)
    assert rule is not None and row.next_run is not None
    times = 1 if row.plan.loops else rule.missed(row.next_run, old_cursor - 1, keep=1)[0]
    detail = "the clock has stepped back, so times that it had passed are due again"
    change.events.append(Event(row.name, change.now, "clock", change.now, times, None, detail))
