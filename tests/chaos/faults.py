"""The faults. Each lasts for its call, and returns False if it found nothing to act on."""

import contextlib
import signal
import time
from collections.abc import Callable
from typing import NamedTuple

import psutil
from support.project import alive
from support.waiting import until

from chaos import clock, ledger
from chaos.stage import send
from fusee.admin.operations import daemons
from fusee.daemon import pidfile
from fusee.errors import DatabaseError, FuseeError

PATIENCE = 60  # for what should take a second or two, on a machine that may be very busy


class Draw(NamedTuple):
    stage: object
    actor: object
    seconds: float  # how long it lasts
    pick: float  # from 0 to 1

    def one_of(self, processes):
        return [processes[int(self.pick * len(processes))]] if processes else []


class Fault(NamedTuple):
    act: Callable
    weight: int
    target: str  # "nodes", "producers", "connected" or "" for the whole stage
    uses: tuple  # no two faults use the same part of one target at a time
    needs_server: bool


FAULTS = {}
PROCESSES, NETWORK = "processes", "network"


def fault(weight, target="", uses=(), needs_server=False, among=FAULTS):
    def register(act):
        among[act.__name__] = Fault(act, weight, target, uses, needs_server)
        return act

    return register


@contextlib.contextmanager
def edge(kind, draw):
    """Marks a time in which docs/promises.md promises less. SQLite has no such times."""
    if draw.stage.server:
        ledger.write("edge", kind, draw.actor.name)
    yield
    if draw.stage.server:
        ledger.write("edge-over", kind, draw.actor.name)


def _restart(draw, others):
    node = draw.actor
    node.kill(others)
    ledger.write("killed", node.process.pid)
    time.sleep(draw.seconds * (draw.pick < 0.3))
    node.start()
    until(lambda: node.loads or not node.alive, PATIENCE, f"{node.name} to start")


def _kill(processes):
    send(processes, "kill")
    return bool(processes)


def _freeze(processes, seconds):
    send(processes, "suspend")
    time.sleep(seconds * bool(processes))
    send(processes, "resume")
    return bool(processes)


@fault(5, "nodes", [PROCESSES])
def kill_supervisor(draw):
    _restart(draw, [])


@fault(4, "nodes", [PROCESSES])
def kill_supervisor_and_keeper(draw):
    with edge(ledger.UNKEPT, draw):
        _restart(draw, draw.actor.keepers())


@fault(4, "nodes", [PROCESSES])
def kill_node(draw):
    with edge(ledger.UNKEPT, draw):  # a child that was born after the list was made
        _restart(draw, draw.actor.family())


@fault(6, "nodes", [PROCESSES])
def kill_keeper(draw):
    node, loads = draw.actor, draw.actor.loads
    if hit := _kill(node.keepers()):
        what = f"{node.name} to replace its keeper"
        until(lambda: node.loads > loads or not node.alive, PATIENCE, what)
    return hit


@fault(3, "nodes")
def kill_fork_server(draw):
    return _kill(draw.actor.fork_servers())


@fault(8, "nodes")
def kill_worker(draw):
    return _kill(draw.one_of(draw.actor.workers()))


@fault(4, "nodes")
def kill_command(draw):
    return _kill(draw.one_of(draw.actor.commands()))


@fault(1, "producers", [PROCESSES])
def kill_producer(draw):
    draw.actor.kill()
    draw.actor.start()


@fault(5, "nodes", [PROCESSES])
def freeze_supervisor(draw):
    return _freeze([draw.actor.process], draw.seconds)


@fault(3, "nodes", [PROCESSES])
def freeze_keeper(draw):
    return _freeze(draw.actor.keepers(), draw.seconds)


@fault(2, "nodes", [PROCESSES])
def freeze_keeper_and_kill_supervisor(draw):
    send([draw.actor.process, *draw.actor.keepers()], "suspend")
    _restart(draw, [])


@fault(2, "nodes", ["fork server"])
def freeze_fork_server(draw):
    return _freeze(draw.actor.fork_servers(), draw.seconds)


# Not during a cut: our SIGCONT would also end the keeper's own freeze.
@fault(7, "nodes", [PROCESSES, NETWORK])
def freeze_worker(draw):
    return _freeze(draw.one_of(draw.actor.workers()), draw.seconds)


@fault(4, "nodes", [PROCESSES, NETWORK])
def freeze_node(draw):
    with edge(ledger.SUSPENDED, draw):
        _freeze([draw.actor.process, *draw.actor.family()], draw.seconds)
        time.sleep(1)  # for its keeper to wake, and to see what time it is


@fault(6, "nodes", [PROCESSES])
def reload(draw):
    draw.actor.process.send_signal(signal.SIGHUP)


@fault(5, "nodes", [PROCESSES])
def restart(draw):
    """It lasts until the old node has finished its jobs. Another fault may foil the new one."""
    node = draw.actor
    old = node.process
    until(lambda: pidfile.running(node.pidfile).phase == "running", PATIENCE, "a PID file")
    try:
        new = daemons.restart(pidfile.running(node.pidfile), PATIENCE, node.pidfile)
    except FuseeError as error:
        assert "stays in charge" in str(error) and alive(old.pid), error
        return False
    node.process = psutil.Process(new.pid)
    until(lambda: not alive(old.pid), PATIENCE, f"the old {node.name} to finish its jobs")
    old.wait()
    return True


@fault(3, "nodes", [PROCESSES, NETWORK])
def maintenance(draw):
    """Once `wait` has returned, nothing may begin on that host until it is resumed."""
    from chaos.workload import app  # it reads the environment

    def succeeds(call):
        with contextlib.suppress(DatabaseError):  # another fault has taken the database away
            call()
            return True

    host = draw.actor.name
    until(lambda: succeeds(lambda: app.pause_all(host=host, wait=True)), PATIENCE, "a quiet host")
    ledger.write("quiet", host)
    time.sleep(draw.seconds)
    ledger.write("resuming", host)
    until(lambda: succeeds(lambda: app.resume_all(host=host)), PATIENCE, "maintenance to end")


@fault(10, "connected", [NETWORK], needs_server=True)
def cut(draw):
    draw.actor.proxy.cut()
    time.sleep(draw.seconds)
    draw.actor.proxy.mend()


@fault(4, "connected", [NETWORK], needs_server=True)
def delay(draw):
    draw.actor.proxy.delay = draw.pick**3
    time.sleep(draw.seconds)
    draw.actor.proxy.delay = 0


@fault(5, "connected", needs_server=True)
def reset(draw):
    draw.actor.proxy.reset()


@fault(6, "nodes", ["commit"], needs_server=True)
def drop_commit_answer(draw):
    """Of the next commit, or of the next that claims a job, or that finishes one."""
    after = draw.one_of([b"", b"attempt = attempt + 1", b"fusee_history"])[0]
    if draw.stage.database == "postgres":  # its statements are prepared, and sent by name
        after = b""
    return draw.actor.proxy.drop_commit_answer(after).wait(2)


@fault(1, "producers", ["commit"], needs_server=True)
def drop_producer_s_answer(draw):
    return draw.actor.proxy.drop_commit_answer().wait(2)


@fault(2, uses=["database"], needs_server=True)
def restart_database(draw):
    draw.stage.server.stop()
    time.sleep(draw.seconds / 2)
    draw.stage.server.start()


@fault(2, uses=["database"], needs_server=True)
def crash_database(draw):
    draw.stage.server.crash()
    draw.stage.server.start()


@fault(2, uses=["database"])
def fill_disk(draw):
    draw.stage.disk.fill()
    time.sleep(draw.seconds)
    draw.stage.disk.free()
    time.sleep(0.2)
    draw.stage.revive_server()


def _step_clock(seconds):
    ledger.write("clock", seconds)
    clock.step(seconds)
    ledger.write("clock", seconds)


@fault(1, uses=["clock"])
def clock_forward(draw):
    _step_clock(round(600**draw.pick, 3))


@fault(2, uses=["clock"])
def clock_back(draw):
    """And forward again, since what is due at a set time rightly waits for that time."""
    _step_clock(-(seconds := round(3600**draw.pick, 3)))
    time.sleep(draw.seconds)
    _step_clock(seconds)
