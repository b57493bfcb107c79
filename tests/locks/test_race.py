import os
import random
import signal
import sys

import pytest

from fusee.locks.local.machine_lock import lock

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork")

# The witness is an fcntl lock, which knows nothing of flock and is also freed by death. A dying
# process closes its files in order, so the witness is opened first.
RACE = """
import fcntl, mmap, random
from pathlib import Path
name = Path(sys.argv[1]) if os.sep in sys.argv[1] else sys.argv[1]
witness = os.open(sys.argv[2], os.O_RDWR | os.O_CREAT)
chance = random.Random(int(sys.argv[3]))
turns = mmap.mmap(-1, 50)

def race(slot):
    wait = [0, 100, 100, 100, True, True, True, True, True, True][slot % 10]
    while turns[slot] < 30:
        try:
            with lock(name, wait=wait):
                fcntl.lockf(witness, fcntl.LOCK_EX | fcntl.LOCK_NB)
                turns[slot] += 1
                if random.random() < 0.04:
                    os.kill(os.getpid(), signal.SIGKILL)
                os.sched_yield()
                fcntl.lockf(witness, fcntl.LOCK_UN)
        except LockHeld:
            time.sleep(0.02)

def start(slot):
    if pid := os.fork():
        racers[pid] = slot
        return
    try:
        race(slot)
        os._exit(0)
    except BaseException as error:
        print(repr(error))
        os._exit(1)

import logging, psutil, fusee.locks.local.acquisition, fusee.timing.durations
logging.disable()
racers, deaths, next_kill = {}, 0, 0
for slot in range(50):
    start(slot)
while racers:
    pid, status = os.waitpid(-1, os.WNOHANG)
    if not pid:
        time.sleep(0.01)
        # Kills follow progress. By the clock, a busy machine's last racers would die as they start.
        if (taken := sum(turns[:])) >= next_kill:
            next_kill = taken + 15
            os.kill(chance.choice(list(racers)), signal.SIGKILL)
    elif (slot := racers.pop(pid)) >= 0 and os.WIFSIGNALED(status):
        deaths += 1
        start(slot)
print(sum(turns[:]), deaths > 20)
"""


@pytest.mark.parametrize("kind", ["name", "path"])
def test_fifty_racing_processes_with_random_kills_never_overlap_or_stick(run, tmp_path, kind):
    name = "race" if kind == "name" else tmp_path / "race.lock"
    race = run.python(RACE, name, tmp_path / "witness", 1)
    assert race.finish() == 0, race.err
    assert race.out == "1500 True\n"
    with lock(name):
        pass


def test_wrappers_killed_at_random_never_overlap(run, tmp_path):
    command = (
        "import fcntl, sys, time; file = open(sys.argv[1], 'w'); print(flush=True);"
        "fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB); time.sleep(0.03); file.close()"
    )
    argv = "--wait", "x", "--", sys.executable, "-c", command, tmp_path / "witness"
    wrappers = [run.wrapper(*argv) for _ in range(12)]
    victims = random.Random(1).sample(wrappers, 6)
    for victim in victims:
        victim.line()
        victim.kill()
    for wrapper in wrappers:
        assert wrapper.finish() in ((0, -signal.SIGKILL) if wrapper in victims else (0,))
        assert "Traceback" not in wrapper.err
