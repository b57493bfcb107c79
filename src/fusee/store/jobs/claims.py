"""Takes ready jobs for a node."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

from fusee.model import states
from fusee.model.jobs.lanes import Lane, LaneKind
from fusee.model.jobs.outcome import Claim, with_followers
from fusee.store.db.schema import in_state, whole_args
from fusee.store.jobs import command_keys, transitions
from fusee.store.jobs.change import BATCH, Change
from fusee.store.jobs.insert import INLINE
from fusee.store.jobs.rules.base import without


def _columns(attempt: str) -> str:
    return (
        f"id, task, CASE WHEN size <= {INLINE} THEN args END, size, {attempt}, "
        "COALESCE(due, created), queue, meta, options, suspect, gate, limit_key, unique_key, "
        "expires, schedule, CASE WHEN schedule IS NOT NULL THEN created END, "
        "by_hand, parent, resumes"
    )


_COUNTED = "CASE WHEN resumes IS NULL THEN attempt + 1 ELSE attempt END"  # a wait uses no attempt
NEXT_ATTEMPT = _columns(_COUNTED)
_IN_ORDER = (
    f"FROM fusee_job INDEXED BY fusee_job_ready WHERE state = {states.READY} AND app = ? "
    "AND lane_key = ? ORDER BY place, id LIMIT ?"
)
_FRONT = f"{_IN_ORDER} FOR UPDATE SKIP LOCKED"
_FRONT_FROM = _FRONT.replace("ORDER BY", "AND place = ? AND id >= ? ORDER BY")
# The `+ 0` keeps PostgreSQL from using the index of lanes.
_BY_ID = (
    f"FROM fusee_job NOT INDEXED WHERE id IN ? AND state + 0 = {states.READY} AND app = ? "
    "AND lane_key = ? FOR UPDATE SKIP LOCKED"
)


class Room(Protocol):
    """What a node can start in this turn."""

    def wanted(self, lane: Lane) -> int:
        """How many of the lane's jobs are worth reading."""

    def assign(self, lane: Lane, claims: list[Claim]) -> list[Claim]:
        """Finds a worker for as many of the jobs as it can, in order, and returns those."""


def claim_lane(change: Change, lane: Lane, room: Room, lanes: Sequence[Lane] = ()) -> list[Claim]:
    """Reads the front of the lane, asks the rules, and claims what the node has room for.

    A queue may have several of the node's `lanes`, and priority holds across them.
    """
    least = _least_priority(change, lane, lanes)
    taken: list[Claim] = []
    withheld = followers = 0
    passed_over_before, left_in_lane = change.passed_over, 0
    while withheld < BATCH and followers < BATCH and (wanted := room.wanted(lane)):
        limit = asked = wanted + withheld  # reads grow, to get quickly past jobs that cannot start
        if least is not None:
            limit = sum(priority >= least for priority in _priorities(change, lane, limit))
        front = _read_front(change, lane, limit)
        ruled = under_rules(change, front)
        allowed, held_back = _allowed(change, lane, front, ruled)
        withheld += held_back
        assigned = room.assign(lane, allowed)
        if assigned:
            jobs = with_followers(assigned) if ruled else assigned
            _take(change, jobs, assigned, under_rules(change, jobs) if ruled else [])
            followers += len(jobs) - len(assigned)
            taken += assigned
        left_in_lane = change.passed_over - passed_over_before  # another read would meet them again
        is_lane_empty, is_room_full = len(front) < asked, len(assigned) < len(allowed)
        if is_lane_empty or is_room_full or left_in_lane:
            break
    if withheld > left_in_lane:  # a rule has moved jobs out of the lane, so others may be ready now
        change.readied = True
    return taken


def _read_front(change: Change, lane: Lane, limit: int) -> list[Claim]:
    def read(rest: str, *values: object) -> list[Claim]:
        return change.db.records(Claim, NEXT_ATTEMPT, rest, *values)

    known = change.fronts.get(lane.key)
    if isinstance(known, list):
        ids, change.fronts[lane.key] = known[:limit], known[limit:]
        found = read(_BY_ID, ids, change.app, lane.key) if ids else []
        return sorted(found, key=lambda claim: ids.index(claim.id))
    if known:
        found = read(_FRONT_FROM, change.app, lane.key, *known, limit)
        if len(found) == limit:
            return found
        change.has_passed_a_front = True  # Jobs of a lower priority may follow.
    return read(_FRONT, change.app, lane.key, limit)


def _least_priority(change: Change, lane: Lane, lanes: Sequence[Lane]) -> int | None:
    """The highest priority that waits in another lane of the same queue."""
    rivals = [
        one for one in lanes if one != lane and (one.kind, one.queue) == (lane.kind, lane.queue)
    ]
    return max((first for one in rivals for first in _priorities(change, one, 1)), default=None)


def _priorities(change: Change, lane: Lane, count: int) -> list[int]:
    sql = f"SELECT COALESCE(priority, 0) {_IN_ORDER}"
    return change.db.column(sql, change.app, lane.key, count)


def claim_ahead(change: Change, lane: Lane, ids: list[int], room: Room) -> list[Claim]:
    """Claims these jobs of the lane, out of their order, and even if the pool is full."""
    found = change.db.records(Claim, NEXT_ATTEMPT, _BY_ID, ids, change.app, lane.key)
    allowed, _ = _allowed(change, lane, found, under_rules(change, found))
    # They get the room that is reserved for schedules' runs.
    assigned = room.assign(lane._replace(kind=LaneKind.SCHEDULES), allowed) if allowed else []
    if assigned:
        jobs = with_followers(assigned)
        _take(change, jobs, assigned, under_rules(change, jobs))
    return assigned


def under_rules(change: Change, claims: list[Claim]) -> list[Claim]:
    """Those that a rule could have a say about. The others take the bulk path, and pay for none."""
    unscheduled = {claim.task for claim in claims if not claim.schedule}
    tasks = change.catalog.ruled_tasks(change.db, unscheduled)
    return [
        claim
        for claim in claims
        if claim.options
        or claim.suspect
        or claim.gate
        or claim.unique_key
        or claim.expires
        or claim.schedule
        or claim.parent
        or claim.resumes
        or (tasks and claim.task in tasks)
    ]


def _allowed(
    change: Change, lane: Lane, front: list[Claim], ruled: list[Claim]
) -> tuple[list[Claim], int]:
    """What may start, and how many jobs of the front may not.

    A batch may have jobs from beyond the front, and only its leader stands for it.
    """
    if not ruled:
        return front, 0
    claims = _set_aside_unknown(change, lane, ruled)
    if keyed := command_keys.fill_in(change, claims):  # the next read has them with their keys
        transitions.announce_arrival(change, transitions.lock(change, keyed))
        claims = without(claims, set(keyed))
    unkeyed = _lacking_keys(change, claims)
    if unkeyed:
        claims = [claim for claim in claims if not claim.keys_only]
    for rule in change.rules:
        claims = rule.may_start(lane, claims)
    claims = claims + unkeyed
    jobs = with_followers(claims)
    if claims == ruled and len(jobs) == len(claims):
        return front, 0
    ruled_ids = {claim.id for claim in ruled}
    not_leading = ruled_ids - {claim.id for claim in claims}
    allowed = [claim for claim in front if claim.id not in not_leading]
    allowed += [claim for claim in claims if claim.id not in ruled_ids]
    return allowed, len(not_leading.difference([job.id for job in jobs]))


def _set_aside_unknown(change: Change, lane: Lane, claims: list[Claim]) -> list[Claim]:
    """That this node lacks a task proves nothing. Its jobs wait for one that has it."""
    unknown = {claim.task for claim in claims}.difference(change.catalog.known)
    if not unknown:
        return claims
    by_task = defaultdict(list)
    for claim in claims:
        by_task[claim.task].append(claim)
    for task in unknown:
        transitions.set_aside(change, by_task[task], lane._replace(task=task))
    return [claim for claim in claims if claim.task not in unknown]


def _lacking_keys(change: Change, claims: list[Claim]) -> list[Claim]:
    """Marks the jobs whose keys only their task's own code can compute. No rule can judge those."""
    sorts = {(claim.task, claim.options) for claim in claims}
    terms = {sort: change.catalog.terms(change.db, *sort) for sort in sorts}
    needy = {sort: own for sort, own in terms.items() if own.needs_key or own.needs_unique_key}
    lacking = [
        claim
        for claim in (claims if needy else ())
        if (claim.limit_key is None or claim.options)
        and (own := needy.get((claim.task, claim.options)))
        and own.lacks_keys(claim.limit_key, claim.unique_key)
    ]
    for claim in lacking:
        claim.keys_only = True
    return lacking


def _take(change: Change, claims: list[Claim], leaders: list[Claim], ruled: list[Claim]) -> None:
    """`leaders` are the claims without the followers in batches."""
    has_followers = len(claims) > len(leaders)
    db = change.db
    where, values = db.among("id", [claim.id for claim in claims])
    # A follower may have been waiting, for its batch to fill or at a gate.
    ends_wait = ", wait_reason = NULL, waiting_since = NULL" if has_followers else ""
    db.send(
        f"UPDATE fusee_job NOT INDEXED SET state = {states.RUNNING}, owner = ?, started = ?, "
        f"attempt = {_COUNTED}{ends_wait} WHERE {where}",
        change.owner,
        change.now,
        *values,
    )
    if large := {claim.id: claim for claim in claims if claim.args is None}:
        sql = f"SELECT id, {whole_args('fusee_job')} FROM fusee_job NOT INDEXED WHERE id IN ?"
        for job, args in db.query(sql, list(large)):
            large[job].args = args
    if starting := [claim for claim in ruled if not claim.keys_only]:
        calls = starting
        if has_followers:
            leading = {claim.id for claim in leaders}
            calls = [claim for claim in starting if claim.id in leading]
        for rule in change.rules:
            rule.on_claim(calls if rule.counts_calls else starting)


def held_by(change: Change, owner: int) -> list[Claim]:
    """The claims that a node has."""
    rest = (
        f"FROM fusee_job INDEXED BY fusee_job_due WHERE {in_state(states.RUNNING)} "
        "AND app = ? AND owner = ?"
    )
    return change.db.records(Claim, _columns("attempt"), rest, change.app, owner)
