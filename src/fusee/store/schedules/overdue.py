"""When a schedule has gone too long without a success."""

from fusee.model.nodes.coverage import Coverage
from fusee.model.schedules.plans import ON
from fusee.store.schedules.schedule_rows import ScheduleRow
from fusee.timing.durations import format_duration
from fusee.timing.moments import SECOND


def overdue_at(row: ScheduleRow, coverage: Coverage) -> int | None:
    """The count starts afresh when the schedule is switched on or changed.

    It stands still during maintenance. If it began again afterwards, a few minutes of maintenance
    each night would hide a daily job that never succeeds.
    """
    limit = row.plan.options.get("overdue")
    if not limit or row.switch != ON or row.retired or row.plan.is_template:
        return None
    since = max(row.last_success or 0, row.changed)
    deadline = since + int(limit * SECOND)
    period = coverage.maintenance_of(row.plan.lane._replace(task=row.task_name))
    if period is None or period.ends <= since:
        return deadline
    return period.ends + max(0, deadline - max(since, period.began))


def explain(row: ScheduleRow) -> str:
    limit = format_duration(row.plan.options["overdue"])
    return f"no run has succeeded for more than {limit}" + (f"; {row.reason}" if row.reason else "")
