"""What people do to the shop. Each act returns False if there was nothing to act on."""

import contextlib
import random
import signal
from functools import partial

from support.waiting import until

from chaos import clock, faults, ledger
from chaos.everyday import calendar, catalogue, releases
from chaos.faults import PATIENCE
from fusee.errors import FuseeError, NotFound, UsageError
from fusee.model.states import DONE

ACTS = {}
act = partial(faults.fault, among=ACTS)
FLEET = "fleet"  # One person at a time changes which nodes run, and with what code.
_REPEATERS = "schedule", "loop", "poll"


def _rng(draw):
    return random.Random(draw.pick)


def _toggle(draw, switched_off, names):
    """A name, and whether to switch it off. What is off is soon switched on again."""
    rng = _rng(draw)
    name = rng.choice(sorted(switched_off) if switched_off and rng.random() < 0.7 else names)
    switched_off ^= {name}
    return name, name in switched_off


@act(26, uses=["clock"])
def time_passes(draw):
    stops = draw.stage.stops
    seconds = stops.pop(0) - clock.now() if stops else 0
    calendar.leap(draw.stage, round(max(seconds, 1), 3))


def reload(stage, node):
    loads = node.loads
    node.process.send_signal(signal.SIGHUP)
    until(lambda: node.loads > loads, PATIENCE, f"{node.name} to reload")
    stage.releases[node.name] = stage.release


@act(8, uses=[FLEET])
def deploy(draw):
    """Or roll back. Now and then it reaches only one node."""
    stage, rng = draw.stage, _rng(draw)
    stage.deploy((stage.release + rng.randrange(1, catalogue.RELEASES)) % catalogue.RELEASES)
    ledger.write("command", "deploy", stage.release)
    for node in stage.nodes[: 1 if rng.random() < 0.3 else None]:
        reload(stage, node)


@act(2, uses=[FLEET, faults.PROCESSES])
def restart(draw):
    node = _rng(draw).choice(draw.stage.nodes)
    faults.restart(draw._replace(actor=node))
    draw.stage.releases[node.name] = draw.stage.release


def _stop(stage, node):
    stage.nodes.remove(node)
    node.process.send_signal(signal.SIGTERM)
    until(lambda: not node.alive, PATIENCE, f"{node.name} to stop")
    stage.stopped[node.name] = node
    del stage.releases[node.name]


def start(stage, name):
    node = stage.start_node(name)
    until(lambda: node.loads, PATIENCE, f"{name} to start")


@act(2, uses=[FLEET])
def stop_and_start(draw):
    _stop(draw.stage, node := _rng(draw).choice(draw.stage.nodes))
    start(draw.stage, node.name)


@act(4, uses=[FLEET, "maintenance"])
def add_or_retire_host(draw):
    stage = draw.stage
    if "node3" not in stage.releases:
        return start(stage, "node3")
    _stop(stage, next(node for node in stage.nodes if node.name == "node3"))
    if draw.pick < 0.6:
        if "node3" in stage.in_maintenance:
            end_maintenance(stage, "node3")
        if stage.hosts["node3"] != "node3":  # A retired host no longer answers to its old name.
            _rename(stage)
        assert stage.fusee("hosts", "retire", "node3"), "node3 could not be retired"
    return True


@act(4, uses=[FLEET, "maintenance"])
def rename_host(draw):
    stage = draw.stage
    if "node3" not in stage.releases:
        start(stage, "node3")
    if "node3" in stage.in_maintenance:
        end_maintenance(stage, "node3")
    _stop(stage, next(node for node in stage.nodes if node.name == "node3"))
    _rename(stage)
    start(stage, "node3")


def _rename(stage):
    old = stage.hosts["node3"]
    new = stage.hosts["node3"] = catalogue.OTHER_HOST if old == "node3" else "node3"
    assert stage.fusee("hosts", "rename", old, new), f"{old} could not be renamed"


@act(3, uses=["import"])
def import_commands(draw):
    draw.stage.import_commands(_rng(draw).randrange(catalogue.RELEASES))


@act(4, uses=["crowd"])
def a_crowd_comes(draw):
    draw.stage.customers.crowd()


def end_maintenance(stage, host):
    stage.in_maintenance.discard(host)
    ledger.write("resuming", host)
    stage.fusee("resume", "--all", "--host", stage.hosts[host])


@act(5, uses=["maintenance"])
def maintenance(draw):
    stage = draw.stage
    host, begins = _toggle(draw, stage.in_maintenance, sorted(stage.releases))
    if begins:
        name = stage.hosts[host]
        assert stage.fusee("pause", "--all", "--host", name, "--wait"), "maintenance was refused"
        ledger.write("quiet", host)
    else:
        end_maintenance(stage, host)


@act(6, uses=["queues"])
def pause_or_resume(draw):
    queue, pauses = _toggle(draw, draw.stage.paused, catalogue.QUEUES)
    draw.stage.fusee("pause" if pauses else "resume", queue)


@act(4, uses=["resources"])
def close_or_open_resource(draw):
    name, closes = _toggle(draw, draw.stage.closed, list(catalogue.RESOURCES))
    draw.stage.fusee("resources", "set", name, *(["--limit", 0] if closes else ["--reset"]))


@act(8)
def switch(draw):
    rng = _rng(draw)
    name = rng.choice(draw.stage.of_role(*_REPEATERS)).name
    command = rng.choice(["on", "on", "on", "off", "stop", "trigger"])
    is_done = draw.stage.fusee(command, name)
    if command == "trigger":
        ledger.write("by-hand", name, draw.stage.newest_job())
    return is_done


@act(6)
def edit(draw):
    """It gives a schedule an option of another release, or takes one away."""
    rng = _rng(draw)
    entry = rng.choice(draw.stage.of_role("schedule", "loop"))
    changes = dict.fromkeys(rng.choice(entry.changing)) | rng.choice(entry.changing)
    ledger.write("command", "edit", entry.name, changes)
    try:
        draw.stage.app.schedules[entry.name].edit(**releases.with_policy(changes))
    except (NotFound, UsageError):
        return False
    return True


@act(6)
def add_or_remove_data_schedule(draw):
    stage, rng = draw.stage, _rng(draw)
    name = f"reminder-{rng.randrange(4)}"
    if rng.random() < 0.25:
        return stage.fusee("remove", name)
    entry = rng.choice([e for e in stage.of_role("task") if e.body != "batch"])
    options = catalogue.draw_options(rng, catalogue.TRAITS["data"])
    for option in options.keys() & (entry.steady.keys() | {"limit"}):
        del options[option]  # The checker holds its runs to their task's word.
    step = stage.apps[-1][1][entry.name].step(ticket=name, key=0, act=rng.choice(["ok", "slow"]))
    ledger.write("command", "add", name, entry.name, options)
    try:
        stage.app.schedules.add(name, step, replace=True, **releases.with_policy(options))
    except UsageError:
        return False
    return True


def _some(draw, jobs):
    return [job.id for job in _rng(draw).sample(jobs, min(len(jobs), 8))]


@act(5)
def cancel(draw):
    if jobs := _some(draw, draw.stage.unfinished()):
        draw.stage.fusee("cancel", *jobs)
    return bool(jobs)


@act(3)
def cancel_in_bulk(draw):
    return draw.stage.fusee("cancel", "--task", _rng(draw).choice(draw.stage.of_role("task")).name)


@act(6)
def retry(draw):
    """Jobs that did not succeed, a few that did, and some that wait."""
    stage = draw.stage
    jobs = stage.finished(f"state <> {DONE} OR id % 16 = 0") + stage.unfinished()[::4]
    if jobs := _some(draw, jobs):
        ledger.write("retried", *jobs)
        if from_start := draw.pick < 0.2:
            ledger.write("forgets", *jobs)
        stage.fusee("retry", *jobs, *(["--from-start"] if from_start else []))
    return bool(jobs)


@act(2)
def reschedule(draw):
    if jobs := _some(draw, draw.stage.unfinished())[:3]:
        ledger.write("retried", *jobs)
    for job in jobs:
        with contextlib.suppress(FuseeError):  # It has started.
            draw.stage.app.job(job).reschedule(_rng(draw).choice([0.1, "3h"]))
    return bool(jobs)


@act(3)
def retry_in_bulk(draw):
    stage, rng = draw.stage, _rng(draw)
    name = rng.choice(stage.of_role("task", "schedule")).name
    stage.fusee("retry", "--task", name, "--state", rng.choice(["failed", "cancelled"]))
    ledger.write("by-hand", name, stage.newest_job())


@act(6, uses=["transaction"])
def hold_a_transaction(draw):
    seconds = draw.pick * (3 if draw.stage.server else 0.4)  # On SQLite, it holds up everyone.
    draw.stage.customers.in_transaction(seconds, commits=_rng(draw).random() < 0.7)


@act(1, uses=["backup"])
def back_up(draw):
    if draw.stage.server:
        return False
    assert draw.stage.fusee("backup", draw.stage.folder / "backup.db", "--force"), "no backup"
    return True


@act(4)
def look_around(draw):
    """None of these may fail, whatever is going on."""
    rng = _rng(draw)
    command = rng.choice(["status", "jobs", "queues", "resources", "hosts", "report", "failures"])
    assert draw.stage.fusee(command), f"`fusee {command}` failed"
    draw.stage.fusee("why", rng.choice(list(draw.stage.entries)))
    for job in _some(draw, draw.stage.unfinished())[:2]:
        draw.stage.fusee("show", job)
