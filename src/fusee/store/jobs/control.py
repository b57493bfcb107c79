"""What a person does to jobs and queues."""

from collections import defaultdict
from collections.abc import Collection

from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model import states
from fusee.model.states import EndReason, Transition, WaitReason
from fusee.model.text import id_ranges
from fusee.model.text.cleaning import storable
from fusee.store import fleet
from fusee.store.db.dialects.base import Session
from fusee.store.db.schema import in_state
from fusee.store.jobs import retried_runs, transitions, unique_keys
from fusee.store.jobs.change import BATCH, Change
from fusee.store.jobs.rules import dependencies
from fusee.store.todo import Todo, TodoKind

BY_HAND = "cancelled by an operator"
_RUNNING = f"FROM fusee_job INDEXED BY fusee_job_due WHERE {in_state(states.RUNNING)} AND app = ?"


def cancel(
    change: Change, ids: list[int], message: str = BY_HAND, reason: EndReason = EndReason.BY_HAND
) -> list[int]:
    """The jobs that were unfinished or held back others. A running one ends when its node acts."""
    jobs = transitions.lock(change, ids)
    idle = [job for job in jobs if job.state in Transition.END.sources]
    transitions.end(change, idle, reason, message)
    transitions.stop(change, [job for job in jobs if job.state == states.RUNNING], reason, message)
    task_of = {job.id: job.task for job in jobs}
    if reason is EndReason.BY_HAND:
        task_of |= _dismiss(change, [job for job in ids if job not in task_of])
        _record(change, "cancelled", task_of)
    return list(task_of)


def _dismiss(change: Change, ids: list[int]) -> dict[int, str]:
    """Those of the failed jobs that were holding back others, each with its task."""
    sql = (
        "SELECT id, task FROM fusee_history NOT INDEXED WHERE id IN ? AND app = ? "
        f"AND state = {states.FAILED} ORDER BY id FOR UPDATE"
    )
    failed = dict(change.db.query(sql, ids, change.app)) if ids else {}
    rules = change.rules if failed else []
    return {job: failed[job] for rule in rules for job in rule.on_dismiss(list(failed))}


def _record(change: Change, verb: str, task_of: dict[int, str]) -> None:
    """One entry for each task, in the record of who changed what."""
    by_task = defaultdict(list)
    for job, task in task_of.items():
        by_task[storable(str(task), 200)].append(job)
    for task, ids in by_task.items():
        if len(ids) == 1:
            change.record(task, verb, f"{verb} job {ids[0]}", ids[0])
        else:
            change.record(task, verb, f"{verb} {len(ids):,} jobs: {id_ranges.to_text(ids)}")


def withdraw(change: Change, ids: list[int], message: str) -> None:
    """Cancels jobs because of a change to their schedule, command, lock or alert address."""
    cancel(change, ids, message, EndReason.WITHDRAWN)


def withdraw_task(change: Change, task: str, message: str, *, running_too: bool) -> None:
    """The same for all the jobs that a task has now. No index finds them, so it goes in batches."""
    db = change.db
    if running_too:
        withdraw(change, db.column(f"SELECT id {_RUNNING} AND task = ?", change.app, task), message)
    last = transitions.newest_id(db)
    go_on_withdrawing(change, Todo(TodoKind.CANCEL_TASK, last, 0, task, message))


def go_on_withdrawing(change: Change, todo: Todo) -> None:
    ids = transitions.next_of_tasks(change, [todo.task or ""], todo)
    jobs = transitions.lock(change, ids, Transition.END)
    transitions.end(change, jobs, EndReason.WITHDRAWN, todo.message or "")


def reschedule(change: Change, ids: list[int], due: int, *, is_duration: bool) -> list[int]:
    """The jobs that were waiting, and now have this time."""
    jobs = transitions.lock(change, ids, Transition.POSTPONE)
    # No time ends a wait for a signal or for children.
    jobs = [job for job in jobs if job.wait_reason not in (WaitReason.SIGNAL, WaitReason.CHILDREN)]
    sleeping = [job for job in jobs if job.wait_reason == WaitReason.SLEEP]
    transitions.postpone(change, sleeping, WaitReason.SLEEP, due, is_duration=is_duration)
    dependent = [job for job in jobs if job.wait_reason == WaitReason.DEPENDENCIES]
    since = change.now if is_duration else None
    rows = [(job.id, due, since) for job in dependent]
    change.db.update("fusee_job", ["id", "due", "waiting_since"], rows)
    others = [job for job in jobs if job.wait_reason != WaitReason.DEPENDENCIES]
    awake = [job for job in others if job.wait_reason != WaitReason.SLEEP]
    transitions.postpone(change, awake, WaitReason.DELAY, due, is_duration=is_duration)
    if due <= change.now:
        transitions.release(change, others)
    _record(change, "rescheduled", {job.id: job.task for job in jobs})
    return [job.id for job in jobs]


def retry(change: Change, ids: list[int], only: Collection[int] | None = None) -> dict[int, int]:
    """For each job that was finished or waiting for its time, the job that now does its work.

    That is the job itself, with all its retries again, unless an unfinished job holds its unique
    key. With `only`, jobs in other states are passed over, and so is one that cannot run yet.
    """
    refuse = only is None and len(ids) == 1
    stranded = retried_runs.rejoin(change, ids)
    if stranded and refuse:
        raise UsageError(
            f"Job {ids[0]} is a run of {stranded[ids[0]]}, which no longer exists, so no node "
            "could run it. `fusee status` lists the schedules, and `fusee trigger` runs one now."
        )
    ids = [job for job in ids if job not in stranded]
    rows = change.db.query(
        "SELECT id, state, unique_key, task FROM fusee_history NOT INDEXED "
        "WHERE id IN ? AND app = ? ORDER BY id FOR UPDATE",
        ids,
        change.app,
    )
    finished = {job: key for job, state, key, _ in rows if only is None or state in only}
    done_by = _revive(change, _able_to_run(change, finished, refuse=refuse))
    _record(change, "retried", {job: task for job, _, _, task in rows if job in done_by})
    sleeping = {}
    if only is None or states.SCHEDULED in only:
        others = transitions.lock(change, [job for job in ids if job not in finished])
        sleeping = {job.id: job.task for job in others if job.state == states.SCHEDULED}
        _record(change, "brought forward", sleeping)
    holders = [by for job, by in done_by.items() if by != job]
    run_now(change, [*sleeping, *holders])
    return {job: job for job in sleeping} | done_by


def moved_since(change: Change, ids: list[int], moment: int) -> dict[int, int]:
    """Locks the jobs, and gives the state of each that has started or finished after `moment`."""
    moved = {}
    for table, time in ("fusee_job", "started"), ("fusee_history", "finished"):
        sql = f"SELECT id, state, {time} FROM {table} NOT INDEXED WHERE id IN ? ORDER BY id"
        for job, state, at in change.db.query(f"{sql} FOR UPDATE", ids):
            if at is not None and at > moment:
                moved[job] = state
    return moved


def run_now(change: Change, ids: list[int]) -> None:
    """Frees jobs from their schedule's windows, and from any wait for a time."""
    jobs = transitions.lock(change, ids, Transition.POSTPONE)
    change.db.update("fusee_job", ["id", "by_hand"], [(job.id, 1) for job in jobs])
    sleeping = [job for job in jobs if job.state == states.SCHEDULED]
    change.db.update("fusee_job", ["id", "due"], [(job.id, change.now) for job in sleeping])
    transitions.release(change, sleeping)


def reconsider_windows(change: Change, ids: list[int]) -> None:
    """After an edit, runs that wait for a window go back to the claim, which knows the new one."""
    jobs = transitions.lock(change, ids, Transition.RELEASE)
    waiting = [job for job in jobs if job.wait_reason == WaitReason.WINDOW]
    change.db.update("fusee_job", ["id", "due"], [(job.id, change.now) for job in waiting])
    transitions.release(change, waiting)


def move_stop_time(change: Change, ids: list[int], stop: int | None) -> None:
    """After an edit of `stop_at`, the runs that have started keep to the new time."""
    change.db.execute(
        "UPDATE fusee_job NOT INDEXED SET expires = ? WHERE id IN ? "
        f"AND (expires IS NOT NULL OR state = {states.RUNNING})",
        stop,
        ids,
    )


def _able_to_run(
    change: Change, finished: dict[int, str | None], *, refuse: bool
) -> dict[int, str | None]:
    """Without the jobs that need one which is gone, or has failed and is not being retried too."""
    able = dict(finished)
    for job in dependencies.without_inputs(change.db, list(finished)):
        if refuse:
            raise UsageError(
                f"Job {job} is so old that the jobs it waited for may have been pruned, and it "
                "would run without their results. Start its workflow anew."
            )
        del able[job]
    # A job is younger than those that it needs, so these have been judged before it is.
    for job, needs in sorted(dependencies.broken_needs(change.db, list(finished)).items()):
        if not all(need in able for need in needs):
            if refuse:
                raise UsageError(
                    f"Job {job} waits for job {dependencies.first_failure(change.db, job)}, which "
                    "failed or was cancelled. Retry that job, and this one follows."
                )
            del able[job]
    return able


def _revive(change: Change, jobs: dict[int, str | None]) -> dict[int, int]:
    """Takes each job with its unique key. One whose key is held hands its work to the holder."""
    db = change.db
    held = unique_keys.holders(db, [key for key in jobs.values() if key], lock=True)
    unique_keys.release(db, [one.id for one in held.values() if one.has_expired(change.now)])
    holder_of = {key: one.id for key, one in held.items() if not one.has_expired(change.now)}
    done_by = {job: holder_of.setdefault(key, job) if key else job for job, key in jobs.items()}
    merged = {job: by for job, by in done_by.items() if by != job}
    unique_keys.merge(
        db, [(one, None) for one in held.values() if one.id in merged.values()], change.now
    )
    revived = [job for job in jobs if job not in merged]
    # A step that a failure cancelled keeps its own time, as it would if it had only followed.
    followers = dependencies.cancelled_by_need(db, revived)
    transitions.revive(change, [job for job in revived if job not in followers], keep_time=False)
    transitions.revive(change, list(followers), keep_time=True)
    db.update("fusee_history", ["id", "replaced_by"], list(merged.items()))
    todos = [Todo(TodoKind.UPDATE_NEEDS, job) for job in merged]
    for rule in change.rules:
        rule.on_todos(todos)
    return done_by


def set_paused(change: Change, queue: str, paused: bool) -> None:
    row = (change.app, opts.JOB["queue"](queue, "The queue"), change.now if paused else 0)
    if paused == (row[1] in fleet.paused_since(change.db, change.app)):
        return
    change.db.upsert("fusee_queue", ["app", "name", "paused"], [row])
    done = "paused" if paused else "resumed"
    change.note("", done, f"queue {queue} {done}")
    change.signals = True


def first_ending(db: Session, ids: list[int]) -> int | None:
    """The first of these jobs that was cancelled and still runs."""
    sql = "SELECT min(id) FROM fusee_job NOT INDEXED WHERE id IN ? AND stop_reason IS NOT NULL"
    job: int | None = db.value(sql, ids)
    return job


def stop_requests(db: Session, app: str, owner: int) -> dict[int, str]:
    """The message for each of a node's jobs that must end."""
    sql = f"SELECT id, stop {_RUNNING} AND owner = ? AND stop_reason IS NOT NULL"
    return dict(db.query(sql, app, owner))


def restart_future_waits(change: Change, after: int, future: int) -> int | None:
    """Begins again, in a batch of jobs, the waits that seem to have begun in the future.

    Returns the id that it has reached, or None at the end of the table.
    """
    db = change.db
    rows = db.query(
        "SELECT id, CASE WHEN waiting_since > ? AND app = ? THEN 1 END FROM fusee_job NOT INDEXED "
        f"WHERE id > ? ORDER BY id LIMIT {BATCH}",
        *(future, change.app, after),
    )
    # MySQL's assignments see the earlier ones, so `waiting_since` comes last.
    db.execute(
        "UPDATE fusee_job NOT INDEXED SET due = due - waiting_since + ?, waiting_since = ? "
        "WHERE id IN ? AND waiting_since > ?",
        *(change.now, change.now, [job for job, is_ahead in rows if is_ahead], future),
    )
    return rows[-1][0] if len(rows) == BATCH else None
