"""Runs a fresh copy of the example shop in the folder .demo, with its dashboard."""

import argparse
import shutil
import signal
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import fusee

HERE = Path(__file__).resolve().parent
FOLDER = Path(".demo").resolve()
FUSEE = [sys.executable, "-m", "fusee"]
PROGRAM = shutil.which("fusee", path=Path(sys.executable).parent) or "fusee"

INTRODUCTION = f"""\
The shop imports orders every 3 seconds, and fulfils each with a durable function.
Open the dashboard at the address below, or try these in another terminal:

  cd {FOLDER}
  alias fusee={PROGRAM}
  fusee why import_orders         # a slow import makes the next one skip
  fusee jobs --state blocked      # order 1 is large, and waits for you
  fusee signal approved:1         # let it go on
  fusee failures                  # mails that failed, by their cause
  fusee resources                 # two tasks share the CRM's limit and rate
  fusee logs backup               # a pipeline of shell commands, step by step
  fusee logs shop.fulfil          # the card's number is hidden
  fusee logs shop.book_sales      # one call for a batch of jobs
  fusee pause --all --for 20s     # maintenance: nothing starts
  fusee changes                   # who did that
  fusee report                    # each task's day, with the trouble first

Ctrl-C stops the shop.
"""


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def run_shop(options: list[str]) -> int:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(0o700)
    for name in ("shop.py", "fusee.toml", "orders.csv"):
        shutil.copy(HERE / name, FOLDER)
    print(INTRODUCTION, flush=True)
    node = subprocess.Popen([*FUSEE, "run", *options], cwd=FOLDER)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to the node too
    signal.signal(signal.SIGTERM, lambda *_: node.terminate())
    if code := node.wait():
        return code
    for listing in ("status", "queues"):
        print(f"\n$ fusee {listing}", flush=True)
        subprocess.run([*FUSEE, listing], cwd=FOLDER, check=True)
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--for", dest="duration", help="stop after this long, as 30s")
    parser.add_argument("--web", metavar="ADDR", help="the dashboard's address")
    parser.add_argument("--no-web", action="store_true", help="run without the dashboard")
    given = parser.parse_args()
    options = ["--for", given.duration] if given.duration else []
    if not given.no_web and find_spec("uvicorn"):
        options += ["--web", given.web or free_address()]
    try:
        with fusee.lock(f"demo in {FOLDER}"):
            return run_shop(options)
    except fusee.LockHeld as held:
        print(f"The demo is already running. {held}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
