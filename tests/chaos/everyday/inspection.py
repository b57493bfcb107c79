"""Looks at a shop that is left alone: does each waiting job have a reason, and is it told truly?

It knows what people have switched off, and works out from that alone what may be waiting. A
complaint counts only if it lasts, since the nodes go on working while it looks.
"""

import json
import re
from dataclasses import dataclass

from chaos.checker import STUCK
from chaos.everyday import catalogue
from chaos.everyday.checker import entry_of, matches
from fusee.model.jobs.gates import parsed_rate
from fusee.model.states import READY, RUNNING, SCHEDULED, WaitReason

UNTRUE = "`why` and `health` tell the truth"
# What `why` says of each obstacle, and the problem that `health` reports for it.
_WORDS = {
    "paused": "has been paused",
    "maintenance": "in maintenance",
    "no host": "It runs only on",
    "unknown task": "No live node knows|The live nodes that know|no live node knows it",
}
_NEVER = {
    "database",
    "no node",
    "no worker",
    "stuck",
    "late",
    "not released",
    "unserved queue",
    "unfit arguments",
    "unknown resource",
    "cannot end",
    "waiting",
}


@dataclass
class Scene:
    entries: dict
    releases: dict  # by live node
    paused: set
    in_maintenance: set
    closed: set  # resources
    now: float
    jobs: list  # unfinished
    failed: set  # the names of tasks that have failed jobs
    starts: list  # from the ledger
    needs: dict  # by job: those that it waits for in a workflow


def complaints(scene, why, health):
    """Promise and text, each by a key that stays the same while the complaint lasts."""
    found, problems = {}, set()
    for job in scene.jobs:
        entry = entry_of(job.task, scene.entries)
        if job.state == RUNNING and entry.role == "loop":
            continue
        obstacles = _obstacles(scene, job, entry)
        identity = job.id, job.state, job.wait_reason, job.attempt, job.due
        if not _may_wait(scene, job, entry, obstacles):
            text = f"job {job.id} {job.task} could go on, and does not: {why(job.id)}"
            found[STUCK, identity] = text
        elif lie := _lie(job, obstacles, why(job.id)):
            found[UNTRUE, identity] = f"{lie}: {why(job.id)}"
        if job.state == READY and obstacles <= {"no host", "unknown task"}:
            problems |= obstacles
    told = {problem.kind: problem.reason for problem in health}
    for kind in told.keys() & _NEVER:
        found[UNTRUE, kind] = f"health says: {told[kind]}"
    for kind in problems - told.keys():
        found[UNTRUE, kind] = f"health does not report {kind!r}"
    is_all_known = min(scene.releases.values()) == catalogue.RELEASES - 1
    if "unknown task" in told and is_all_known:
        found[UNTRUE, "known"] = f"health says: {told['unknown task']}"
    if "no host" in told and len(scene.releases) == len(catalogue.LABELS):
        found[UNTRUE, "hosts"] = f"health says: {told['no host']}"
    return found


def _obstacles(scene, job, entry):
    """What keeps every job like this one from starting."""
    found = {"paused"} if (job.queue or "default") in scene.paused else set()
    patterns = re.findall(r"[\w*]+", job.hosts or "") or [None]
    nodes = {node for node in scene.releases if any(matches(one, node) for one in patterns)}
    able = {node for node in nodes if scene.releases[node] >= entry.since}
    if not nodes:
        is_away = any(matches(one, host) for one in patterns for host in scene.in_maintenance)
        return found | ({"no host", "maintenance"} if is_away else {"no host"})
    if (able or nodes) <= scene.in_maintenance:
        found.add("maintenance")
    return found if able else found | {"unknown task"}


def _may_wait(scene, job, entry, obstacles):
    if job.state == RUNNING:
        return False
    if job.state == READY:
        return bool(obstacles)
    if job.state == SCHEDULED:
        return job.due / 1e6 > scene.now or bool(obstacles)
    others = [other for other in scene.jobs if other.id != job.id]
    siblings = [other for other in others if other.task == job.task]
    match WaitReason(job.wait_reason):
        case WaitReason.GATE:
            holders = [other for other in siblings if other.wait_reason != WaitReason.GATE]
            holders = [other for other in holders if _has_place(other, entry)]
            rates = entry.ever("rate")
            return bool(obstacles or holders) or any(_is_used(scene, r, job.task) for r in rates)
        case WaitReason.RESOURCE:
            return bool(obstacles) or _lacks_resource(scene, job, entry, others)
        case WaitReason.ORDER:
            is_strict = "strict" in entry.ever("ordered") and job.task in scene.failed
            return is_strict or any(_is_ahead(other, job, entry) for other in siblings)
        case WaitReason.DEPENDENCIES:
            return any(other.id in scene.needs.get(job.id, ()) for other in others)
        case WaitReason.CHILDREN:
            return any(other.parent == job.id for other in others)
        case WaitReason.SIGNAL:
            return True  # It has a timeout, which the end of the run lets pass.
    return bool(siblings) or any(other.schedule == job.schedule for other in others)


def _has_place(job, entry):
    """A pipeline or a schedule's run also keeps its place during a durable wait."""
    return (
        job.state in (READY, RUNNING)
        or job.wait_reason == WaitReason.RESOURCE
        or entry.body == "pipeline"
        or bool(entry.calls and job.schedule)
    )


def _key_of(job):
    args = json.loads(job.args or "{}")
    found = re.search(r'"key": ?(\d)', json.dumps(args))
    return found and found[1]


def _is_ahead(other, job, entry):
    has_same_key = "key" not in entry.steady or _key_of(other) == _key_of(job)
    # A job that came by name holds back every key until a worker has seen it.
    return (has_same_key or other.state == READY) and (
        other.id < job.id or other.wait_reason != WaitReason.ORDER
    )


def _is_used(scene, rate, task=None):
    """Generously, since the ledger does not show a pipeline's starts or those of other releases."""
    count, period = parsed_rate(rate)
    if task and entry_of(task, scene.entries).body == "pipeline":
        return True
    recent = [s for s in scene.starts if s.time > scene.now - period - 3]
    return sum(task in (None, start.task) for start in recent) >= (count if task else count // 2)


def _lacks_resource(scene, job, entry, others):
    uses = {name for names in entry.ever("uses") for name in names}
    if job.schedule and entry.role == "task":  # a data schedule may name any
        uses = set(catalogue.RESOURCES)
    if uses & scene.closed or (
        "api" in uses and _is_used(scene, catalogue.RESOURCES["api"]["rate"])
    ):
        return True
    has_group = entry.ever("group") or (job.schedule and entry.role == "task")
    return bool(has_group) and any(other.schedule and other.attempt for other in others)


def _lie(job, obstacles, sentences):
    text = " ".join(sentences)
    if "has yet to" in text and not obstacles:
        return "it blames a node for a wait that has a cause"
    if job.queue is None or (job.wait_reason == WaitReason.DEPENDENCIES and not job.hosts):
        return None  # It gets its task's queue and hosts only when it is admitted.
    told = {obstacle for obstacle, words in _WORDS.items() if re.search(words, text)}
    if told - obstacles:
        return f"it claims {sorted(told - obstacles)}"
    if obstacles and not told and job.state == READY:
        return f"it leaves out {sorted(obstacles)}"
    return None
