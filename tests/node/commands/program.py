"""A resident command that behaves as each job says. `--once` makes it an ordinary one."""

import json
import os
import subprocess
import sys
import time

TOKEN = os.environ["FUSEE_REPLY"].encode()


def write(data):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def line(reply):
    return TOKEN + b" " + json.dumps(reply).encode() + b"\n"


def note(*words):
    with open("notes", "a") as file:
        file.write(json.dumps([words, os.getpid(), time.time()]) + "\n")


def run(args, attempt, job=None):
    if attempt > args.get("attempts", attempt):
        args = {"note": args.get("note")}
    if args.get("note"):
        note(args["note"], attempt)
    write(args.get("print", "").encode("latin-1") * args.get("times", 1))
    write(b"".join(map(line, args.get("first", []))))
    if args.get("child"):
        note("child", subprocess.Popen([sys.executable, "-c", "import time; time.sleep(99)"]).pid)
    if args.get("mute"):
        os.closerange(1, 3)
    for _ in range(args.get("beats", 0)):
        write(line({"note": "alive"}))
        time.sleep(0.1)
    while "hold" in args and not os.path.exists(f"released-{args['hold']}"):
        time.sleep(0.005)
    if "raw" in args:
        write(TOKEN + b" " + args["raw"].encode("latin-1") * args.get("times", 1) + b"\n")
    elif "die" not in args:
        reply = args.get("reply", {"result": os.getpid()})
        write(line({"id": job, **reply} if args.get("names_it") else reply))
    if "then" in args:
        time.sleep(args.get("pause", 0))
        if sys.platform == "linux":  # It then has the next job before the keeper wakes up.
            os.sched_setaffinity(os.getppid(), own_core := {min(os.sched_getaffinity(0))})
            os.sched_setaffinity(0, own_core)
            os.sched_setscheduler(os.getppid(), os.SCHED_BATCH, os.sched_param(0))
        write(line(args["then"]))
    if "die" in args or "exit" in args:
        sys.exit(args.get("die", args.get("exit")))


if "--once" in sys.argv:
    run(json.load(sys.stdin), int(os.environ["FUSEE_ATTEMPT"]))
else:
    for text in sys.stdin.buffer:
        job = json.loads(text)
        run(job["args"], job["attempt"], job["id"])
    note("end of input")
