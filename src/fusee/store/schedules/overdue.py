"""When a schedule has gone too long without a success."""

from fusee.model.schedules.plans import ON
from fusee.store.schedules.schedule_rows import ScheduleRow
from fusee.timing.durations import format_duration
from fusee.timing.moments import SECOND


def overdue_at(row: ScheduleRow) -> int | None:
    """The count starts afresh when the schedule is switched on or changed."""
    limit = row.plan.options.get("overdue")
    if not limit or row.switch != ON or row.retired:
        return None
    return max(row.last_success or 0, row.changed) + int(limit * SECOND)


def explain(row: ScheduleRow) -> str:
    limit = format_duration(row.plan.options["overdue"])
    return f"no run has succeeded for more than {limit}" + (f"; {row.reason}" if row.reason else "")
