"""The floor for commands: a loop that does nothing but start them."""

import signal
import subprocess
import time

from bench.probe import SETTINGS, command


def work():
    commands = [command(number) for number in range(SETTINGS["commands"])]
    time.sleep(SETTINGS["due"] - time.time())
    for child in [subprocess.Popen(argv) for argv in commands]:
        child.wait()
    signal.pause()
