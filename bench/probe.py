"""What runs inside every system's workers: the trial's settings and the body of a job."""

import json
import os
import struct
import time

SETTINGS = json.loads(os.environ["BENCH_SETTINGS"])
URL, FOLDER = SETTINGS["url"], SETTINGS["folder"]

LOG = os.path.join(FOLDER, "runs")
RUN = struct.Struct("<qdd")  # the job's number, its start and its end
_log = os.open(LOG, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)

COMMAND_LOG = os.path.join(FOLDER, "commands")
RETRY_LOG = os.path.join(FOLDER, "retries")  # a byte for each failed attempt
ROUNDS = 2  # how often each schedule's run is measured


def record(number, began=None):
    now = time.time()
    os.write(_log, RUN.pack(number, began or now, now))


def run(job):
    """Each run leaves a record, so that no figure rests on what a system says of itself."""
    record(job["id"])


def wait(job):
    """Stands for a synchronous call over a network."""
    began = time.time()
    time.sleep(SETTINGS["ms"] / 1000)
    record(job["id"], began)


def tick(index, round_):
    if round_ < ROUNDS:
        record(round_ * SETTINGS["schedules"] + index)


def command(number):
    """A command that notes its own start, at the cost of one exec."""
    return ["bash", "-c", f'echo "{number} ${{EPOCHREALTIME/,/.}}" >> "$0"', COMMAND_LOG]
