"""`ordered`: the jobs with one key stand in a line, and only the first may start.

A job stays in its line until it has finished, whatever it waits for meanwhile. Under "strict" it
stays when it has failed for good, until a person retries or cancels it. The claim checks the line
itself, and that check is the promise: blocking the others only keeps them out of the lanes.

A job that was enqueued without its task's code has no key until a worker has computed it. Until
then it stands in its task's *unsorted* line. It could have any key, so a later job that reaches the
claim joins it there, and goes back to its own line when it comes to the front.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from fusee.model import states
from fusee.model.calls import keys
from fusee.model.jobs.gates import NO_KEY, UNKNOWN_KEY
from fusee.model.jobs.lanes import UNADMITTED, Lane, LaneKind
from fusee.model.jobs.outcome import Attempt, Claim
from fusee.model.nodes.coverage import Obstacle
from fusee.model.states import EndReason, WaitReason
from fusee.store.catalog import Terms
from fusee.store.db.dialects.base import Session
from fusee.store.db.dialects.rows import Front
from fusee.store.db.schema import RUNNING_JOBS
from fusee.store.jobs import latest, transitions
from fusee.store.jobs.change import BATCH, Change
from fusee.store.jobs.hooks import Job
from fusee.store.jobs.rules.base import Rule, without
from fusee.store.jobs.transitions import Locked
from fusee.store.todo import Todo, TodoKind

_FRONT = Front("fusee_order", "job", "INDEXED BY fusee_order_line WHERE line = {} ORDER BY job")
_SWEEP = 500  # rows that a node reads for each turn, as it looks at all lines
_OWN_LINE = "(SELECT line FROM fusee_order WHERE job = fusee_job.id)"
# A worker computes the key of such a job at once, and the job then waits for the rest of its time.
_MAY_GET_KEY_EARLY = (WaitReason.DELAY, WaitReason.RETRY, WaitReason.GATE, WaitReason.ORDER)


class Ordering(Rule):
    def __init__(self, change: Change) -> None:
        super().__init__(change)
        self._touched: set[int] = set()  # lines whose first job may be blocked for nothing
        self._leaving: dict[int, bool] = {}  # ordered jobs that may be finishing: is each strict?

    def _lines_of(self, terms: Terms, jobs: Sequence[Job]) -> dict[int, int]:
        base, unset = _base(self.change.app, terms.name), terms.key_of(None)
        return {job.id: base ^ (unset if job.limit_key is None else job.limit_key) for job in jobs}

    def _ordered(self, jobs: Sequence[Job]) -> dict[int, int]:
        """Those of the jobs that are ordered, each with its line."""
        lines: dict[int, int] = {}
        for terms, own in self.change.by_terms(jobs):
            if terms.flow.is_ordered:
                lines |= self._lines_of(terms, own)
        return lines

    def _unsorted(self, terms: Terms) -> int:
        return _base(self.change.app, terms.name) ^ UNKNOWN_KEY

    def _enter(self, lines: Mapping[int, int]) -> None:
        self.db.upsert("fusee_order", ["job", "line"], list(lines.items()))

    def _remove(self, ids: list[int]) -> None:
        if ids:
            self.db.delete("fusee_order", "job", ids)

    # Joining and leaving a line.

    def on_arrive(self, jobs: Sequence[Job]) -> None:
        for terms, own in self.change.by_terms(jobs):
            if terms.flow.is_ordered:
                self._join(terms, transitions.lock(self.change, [job.id for job in own]))

    def on_revive(self, jobs: Sequence[Job]) -> None:
        self._touch_present_lines([job.id for job in jobs])
        self.on_arrive(jobs)

    def _touch_present_lines(self, ids: list[int]) -> None:
        """They may have joined those under other options, or under their task's other name."""
        self._touched.update(_lines_of_rows(self.db, ids).values())

    def _join(self, terms: Terms, jobs: list[Locked]) -> None:
        jobs = [job for job in jobs if job.lane_kind != LaneKind.NEW]
        lines = self._lines_of(terms, jobs)
        self._enter(lines)
        firsts = first_in(self.db, list(set(lines.values())))
        behind = []
        for job in jobs:
            line = lines[job.id]
            if line == self._unsorted(terms):
                self._touched.add(line)
            elif firsts[line] != job.id and job.waits_for_room:
                behind.append(job)
        # One that lacks its unique key goes to a worker first, since it may be a duplicate.
        behind = [job for job in behind if not terms.lacks_keys(job.limit_key, job.unique_key)]
        untouched = {lines[job.id] for job in behind} - self._touched
        transitions.block(self.change, behind, WaitReason.ORDER)
        self._touched -= self._sure_to_move({line: firsts[line] for line in untouched}, lines)

    def _sure_to_move(self, firsts: dict[int, int], joining: Mapping[int, int]) -> set[int]:
        """The lines whose first job will let the next go on when it ends.

        On a server, another transaction may be finishing it, and overlook those behind it. And it
        may have ended long ago, under other options than its task has now.
        """
        sure = {job for job in firsts.values() if job in joining}
        if not self.db.dialect.is_server:
            others = [job for job in firsts.values() if job not in sure]
            sure |= {job.id for job in transitions.peek(self.change, others)}
        return {line for line, job in firsts.items() if job in sure}

    def on_redeclare(self, jobs: Sequence[Job]) -> None:
        present = _lines_of_rows(self.db, [job.id for job in jobs])
        wanted = self._ordered(jobs)
        self._enter({job: line for job, line in wanted.items() if present.get(job) != line})
        self._touched.update(present.values(), wanted.values())
        self._drop(transitions.peek(self.change, list(present.keys() - wanted.keys())))

    def _drop(self, jobs: list[Locked]) -> None:
        """The jobs are ordered no longer."""
        self._remove([job.id for job in jobs])
        self._release(jobs)

    def _release(self, jobs: list[Locked]) -> None:
        blocked = [job for job in jobs if job.wait_reason == WaitReason.ORDER]
        transitions.release(self.change, blocked)

    def on_leave(self, jobs: Sequence[Job]) -> None:
        for terms, own in self.change.by_terms(jobs):
            if terms.flow.is_ordered:
                lines = self._lines_of(terms, own)
                self._touched.update(lines.values())
                self._leaving |= dict.fromkeys(lines, terms.flow.is_strict)
                if terms.needs_key:
                    self._touched.add(self._unsorted(terms))
                if (task := self.change.catalog.task(self.db, terms.name)) and task.names:
                    self._touch_present_lines(list(lines))

    def on_suspend(self, attempts: Sequence[Attempt]) -> None:
        lines = self._ordered([attempt.claim for attempt in attempts])
        latest.put(self.db, {line: job for job, line in lines.items()})

    def on_finish(self, ids: Sequence[int], reason: EndReason) -> None:
        if leaving := self._leaving:
            has_failed = reason.state == states.FAILED
            self._remove(
                [job for job in ids if job in leaving and not (has_failed and leaving[job])]
            )

    def on_dismiss(self, ids: Sequence[int]) -> list[int]:
        lines = _lines_of_rows(self.db, list(ids))
        self._remove(list(lines))
        self._touched.update(lines.values())
        return list(lines)

    def on_todos(self, todos: Sequence[Todo]) -> None:
        self._touched.update([one.subject for one in todos if one.kind == TodoKind.OPEN_LINE])

    def unflushed(self) -> list[Todo]:
        return [Todo(TodoKind.OPEN_LINE, line) for line in self._touched]

    # Starting.

    def may_start(self, lane: Lane, claims: list[Claim]) -> list[Claim]:
        withheld: list[Claim] = []
        for terms, own in self.change.by_terms(claims):
            if terms.flow.is_ordered:
                withheld += self._withhold(terms, own)
        return without(claims, {claim.id for claim in withheld})

    def _withhold(self, terms: Terms, claims: Sequence[Claim]) -> list[Claim]:
        change, unsorted = self.change, self._unsorted(terms)
        lines = self._lines_of(terms, claims)
        locked = change.locks.take([*lines.values(), unsorted], wait=False)
        # A job moves from admission to the unsorted line to its own, and is sought in that order.
        first_new = self._first_unadmitted(terms)
        first_unsorted = first_in(self.db, [unsorted]).get(unsorted)
        firsts = first_in(self.db, list(locked))
        busy = _under_way(self.db, change.app, list(locked))
        if unsorted not in locked:
            locked = set()
        passed_over, blocked, moved = [], [], {}
        for claim in claims:
            line = lines[claim.id]
            if busy.get(line) == claim.id:
                continue
            if line not in locked or (first_new and first_new < claim.id):
                passed_over.append(claim)
            elif first_unsorted and first_unsorted < claim.id:
                blocked.append(claim)
                moved[claim.id] = unsorted
            elif firsts.get(line) != claim.id or line in busy:
                moved[claim.id] = line  # its producer may not have known that it is ordered
                if line in busy or firsts.get(line, claim.id) < claim.id:
                    blocked.append(claim)
                else:
                    passed_over.append(claim)
        self._touch_present_lines(list(moved))
        self._enter(moved)
        transitions.block(change, blocked, WaitReason.ORDER)
        change.passed_over += len(passed_over)
        return blocked + passed_over

    def _first_unadmitted(self, terms: Terms) -> int | None:
        """No node has looked at these jobs yet, so any of them may belong in a line."""
        known = self.change.catalog.known.get(terms.name)
        names = (known and known.names) or [terms.name]
        lanes = [UNADMITTED, *(Lane(LaneKind.NEW, task=name) for name in names)]
        sql = (
            f"SELECT id FROM fusee_job INDEXED BY fusee_job_ready WHERE state = {states.READY} "
            "AND app = ? AND lane_key = ? AND place = 0 ORDER BY id LIMIT 1"
        )
        fronts = ", ".join([f"({sql})"] * len(lanes))
        values = [value for lane in lanes for value in (self.change.app, lane.key)]
        [ids] = self.db.query(f"SELECT {fronts}", *values)
        return min(filter(None, ids), default=None)

    # Letting the first job of a line go on.

    def flush(self) -> None:
        """On a server it takes locks that only a node should hold. Others leave it a todo."""
        if not self._touched or (self.db.dialect.is_server and not self.change.owner):
            return
        lines = self.change.locks.take(self._touched, wait=True)
        self._touched -= lines
        line_of = {job: line for line, job in first_in(self.db, list(lines)).items()}
        jobs = transitions.try_lock(self.change, list(line_of))
        if len(jobs) < len(line_of):
            found = {job.id for job in jobs}
            self._clear_finished({job: line for job, line in line_of.items() if job not in found})
        wanted = self._ordered(jobs)
        misplaced = [job for job in jobs if wanted.get(job.id) != line_of[job.id]]
        keyless = [job for job in jobs if job.limit_key is None and job.state != states.RUNNING]
        for line in {
            line_of[job.id] for job in (*misplaced, *filter(self._waits_for_key, keyless))
        }:
            self._sort_out(line)
        blocked = [
            job
            for job in jobs
            if job.wait_reason == WaitReason.ORDER and wanted.get(job.id) == line_of[job.id]
        ]
        blocked_lines = [line_of[job.id] for job in blocked]
        busy = _under_way(self.db, self.change.app, blocked_lines) if blocked else {}
        self._release([job for job in blocked if line_of[job.id] not in busy])

    def _waits_for_key(self, job: Locked) -> bool:
        """Nothing would bring it to a worker soon, and until then it holds back every key."""
        terms = self.change.catalog.terms(self.db, job.task, job.options)
        if not terms.needs_key or job.limit_key is not None:
            return False
        if job.state == states.READY and job.lane.refused_by:
            obstacles = self.change.catalog.coverage(self.db).obstacles(job.lane)
            return Obstacle.UNFIT_ARGUMENTS in obstacles
        return job.state in states.WAITING

    def _sort_out(self, line: int) -> None:
        """Sends the jobs at the front of a line to where they belong, or to get their keys."""
        ids = [job for _, job in self.db.fronts(_FRONT, [line], BATCH)]
        locked = {job.id: job for job in transitions.try_lock(self.change, ids)}
        jobs = [locked[job] for job in takewhile(locked.__contains__, sorted(ids))]
        wanted = self._ordered(jobs)
        leaving = list(takewhile(lambda job: wanted.get(job.id) != line, jobs))
        moved = {job.id: wanted[job.id] for job in leaving if job.id in wanted}
        self._enter(moved)
        self._drop([job for job in leaving if job.id not in wanted])
        keyless = [job for job in jobs if job.id in wanted and self._waits_for_key(job)]
        early = [job for job in keyless if job.wait_reason in _MAY_GET_KEY_EARLY]
        timed = [job for job in early if job.state == states.SCHEDULED]
        blocked = [job for job in early if job.state == states.BLOCKED]
        transitions.let_through_early(self.change, timed)
        transitions.let_through(self.change, blocked, with_place=False)
        # What these wait for is over only later, and they join a line when they have their keys.
        later = [job.id for job in keyless if job.wait_reason not in _MAY_GET_KEY_EARLY]
        self._remove(later)
        if leaving or later:
            self._touched.update(moved.values(), [line])

    def _clear_finished(self, line_of: dict[int, int]) -> None:
        """These first jobs could not be locked: another transaction has them, or they ended."""
        rows = self.db.query(
            "SELECT id, task, options FROM fusee_history NOT INDEXED "
            f"WHERE id IN ? AND state = {states.FAILED}",
            list(line_of),
        )
        terms = self.change.catalog.terms
        holding = {job for job, *sort in rows if terms(self.db, *sort).flow.is_strict}
        others = [job for job in line_of if job not in holding]
        unfinished = {job.id for job in transitions.peek(self.change, others)}
        self._remove([job for job in others if job not in unfinished])
        self._touched.update([line_of[job] for job in others])


def follow_new_names(change: Change, tasks: Collection[str]) -> None:
    """A line is known by its task's name, so a failed job that holds one must move with it."""
    db = change.db
    for name, rules in change.catalog.start_rules_of(db, set(tasks)).items():
        if not rules.task.names:
            continue
        failed = db.query(
            "SELECT id, (SELECT line FROM fusee_order WHERE job = fusee_history.id), limit_key "
            "FROM fusee_history INDEXED BY fusee_history_task WHERE app = ? AND task = ? "
            f"AND state = {states.FAILED} AND id IN (SELECT job FROM fusee_order)",
            change.app,
            name,
        )
        own, *aliases = (_base(change.app, one) for one in rules.task.names)
        moved = [
            (job, line ^ alias ^ own)
            for job, line, key in failed
            for alias in aliases
            if line ^ alias in (key, NO_KEY, UNKNOWN_KEY)
        ]
        db.upsert("fusee_order", ["job", "line"], moved)


@lru_cache(maxsize=4096)
def _base(app: str, task: str) -> int:
    return keys.number_for({"app": app, "ordered": task})


def _lines_of_rows(db: Session, ids: list[int]) -> dict[int, int]:
    """For those of the jobs that stand in a line, that line."""
    sql = "SELECT job, line FROM fusee_order NOT INDEXED WHERE job IN ?"
    return dict(db.query(sql, ids)) if ids else {}


def _under_way(db: Session, app: str, lines: list[int]) -> dict[int, int]:
    """By line, its job that is running, or whose attempt goes on after a durable wait.

    That job is not the first once an earlier one is retried, or is committed late.
    """
    resumes = (
        "SELECT resumes FROM fusee_job WHERE id = fusee_latest.job "
        f"AND COALESCE(wait_reason, 0) <> {WaitReason.ORDER:d}"
    )
    sql = (
        f"SELECT id, job FROM fusee_latest NOT INDEXED WHERE id IN ? AND ({resumes}) > 0 "
        f"UNION ALL SELECT {_OWN_LINE}, id {RUNNING_JOBS}"
    )
    return dict(db.query(sql, lines, app))


def first_in(db: Session, lines: list[int]) -> dict[int, int]:
    """By line, its first job."""
    return dict(db.fronts(_FRONT, sorted(lines), 1)) if lines else {}


def declarations(db: Session, app: str) -> set[str]:
    """Texts that change whenever the declaration of an ordered task does."""
    sql = "SELECT spec FROM fusee_task WHERE app = ? AND spec LIKE ?"
    return set(db.column(sql, app, '%"ordered"%'))


def lines_after(db: Session, app: str, line: int) -> tuple[list[int], int | None]:
    """For a node that looks at all lines in turn: the app's next few, and where to go on."""
    rows = db.query(
        "SELECT line, (SELECT app FROM fusee_job WHERE id = fusee_order.job) FROM fusee_order "
        f"INDEXED BY fusee_order_line WHERE line > ? ORDER BY line LIMIT {_SWEEP}",
        line,
    )
    reached = rows[-1][0] if len(rows) == _SWEEP else None
    return sorted({line for line, owner in rows if owner == app}), reached


class Ahead(NamedTuple):
    """The jobs that one in a line waits for."""

    first: int | None = None
    jobs: int = 0
    is_unsorted: bool = False  # the first has no key yet


def ahead_of(db: Session, app: str, job: int) -> Ahead:
    line = _lines_of_rows(db, [job]).get(job)
    [(first, count)] = db.query(
        "SELECT min(job), count(*) FROM fusee_order INDEXED BY fusee_order_line "
        "WHERE line = ? AND job < ?",
        *(line, job),
    )
    if first is None:  # a later job may have started before this one was retried or committed
        return Ahead(line and _under_way(db, app, [line]).get(line), 1)
    sql = "SELECT limit_key IS NULL FROM fusee_job NOT INDEXED WHERE id = ?"
    return Ahead(first, count, bool(db.value(sql, first) and not db.value(sql, job)))


def holding_back(db: Session, failed: list[int]) -> set[int]:
    """Those of the failed jobs that still stand in a line."""
    return set(_lines_of_rows(db, failed))
