"""Joins finished runs to their schedules again before a retry, since those may have moved on.

A renamed schedule's history follows it only in later transactions. And a host's copy is deleted
when its host is retired, or is merged into the copy of the host's new name.
"""

from fusee.store import catalog
from fusee.store.jobs.change import Change

_SCHEDULES = "SELECT id, name, task FROM fusee_schedule WHERE app = ?"


def rejoin(change: Change, ids: list[int]) -> dict[int, str]:
    """Returns the runs of copies that are gone, each with the copy's name. No node could run them.

    Call it before the jobs are locked: schedules are locked first, here as everywhere.
    """
    db, app = change.db, change.app
    runs = db.query(
        "SELECT id, task, schedule FROM fusee_history NOT INDEXED "
        "WHERE id IN ? AND app = ? AND schedule IS NOT NULL ORDER BY id",
        ids,
        app,
    )
    if not runs:
        return {}
    names = sorted({name for _, name, _ in runs})
    namesakes = {
        name: schedule
        for schedule, name, called_task in db.query(f"{_SCHEDULES} AND name IN ?", app, names)
        if called_task is None
    }
    wanted = sorted({*namesakes.values(), *(schedule for _, _, schedule in runs)})
    rows = db.query(f"{_SCHEDULES} AND id IN ? ORDER BY id FOR UPDATE", app, wanted)
    task_of = {schedule: called_task or name for schedule, name, called_task in rows}
    data_schedules = {schedule for schedule, _, called_task in rows if called_task}
    gone = {name for name in names if "@" in name and not catalog.find(db, app, name)}

    moved, stranded = [], {}
    for job, name, schedule in runs:
        heir = schedule if schedule in task_of else namesakes.get(name)
        if heir not in task_of:
            if name in gone:
                stranded[job] = name
        elif heir not in data_schedules and (task_of[heir], heir) != (name, schedule):
            moved.append((job, task_of[heir], heir))
    db.update("fusee_history", ["id", "task", "schedule"], moved)
    return stranded
