"""Runs nodes under faults, or through a year of everyday use, and checks Fusee's promises."""

import argparse
import os
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from support import disks

from chaos.everyday.runner import Year
from chaos.everyday.stage import ShopStage
from chaos.runner import Run
from chaos.stage import Stage

_SHOWN = 15
MODES = {"faults": (Stage, Run), "everyday": (ShopStage, Year)}


def parse():
    parser = argparse.ArgumentParser(prog="python -m chaos", description=__doc__)
    add = parser.add_argument
    add("--mode", choices=list(MODES), default="faults")
    add("--database", choices=["sqlite", "postgres", "mysql"], default="sqlite")
    add("--faults", type=int, default=200, help="how many faults, or everyday acts (default: 200)")
    add("--seed", type=int, default=random.randrange(1_000_000), help="default: a random one")
    add("--only", nargs="+", metavar="KIND", help=", ".join(Run.FAULTS | Year.FAULTS))
    add("--singly", action="store_true", help="one long fault at a time, on a busy node")
    add(
        "--without",
        choices=["token", "freeze", "sweep"],
        help="patch this guard out, and stop at the first overlap",
    )
    add(
        "--folder", type=Path, help="a new folder for the ledger and logs, kept even if all is well"
    )
    options = parser.parse_args()
    kinds = MODES[options.mode][1].FAULTS
    options.only = options.only or list(kinds)
    if not set(options.only) <= set(kinds):
        parser.error(f"--mode {options.mode} has only these kinds: {', '.join(kinds)}")
    if options.database == "sqlite" and all(kinds[kind].needs_server for kind in options.only):
        parser.error("these faults need --database postgres or mysql")
    return options


def report(run, figures):
    print("faults:", ", ".join(f"{kind} {count}" for kind, count in sorted(run.made.items())))
    for name, value in figures.items():
        print(f"{name}: {value:,}")
    faults = run.ledger().faults
    for breach in run.breaches[:_SHOWN]:
        print(f"BREACH of '{breach.promise}' with seed {run.stage.seed}: {breach.text}")
        if breach.line:
            before = [text for line, text in faults if line < breach.line][-4:]
            print(f"  at line {breach.line} of the ledger, after the faults {'; '.join(before)}")
    print(f"{run.made.total():,} faults, {len(run.breaches):,} breaches")


def main():
    options = parse()
    if not disks.is_isolated():
        if not disks.can_isolate():
            sys.exit(f"The fault runner cannot run here: {disks.NEEDS}.")
        os.execvp("unshare", [*disks.ISOLATED, sys.executable, "-u", *sys.orig_argv[1:]])
    print(
        *(f"--{name} {getattr(options, name)}" for name in ("mode", "database", "faults", "seed"))
    )
    if options.folder:
        options.folder.mkdir(parents=True)
    folder = Path(options.folder or tempfile.mkdtemp(prefix="fusee-chaos-")).absolute()
    began = time.monotonic()
    new_stage, new_run = MODES[options.mode]
    with new_stage(options.database, folder, options.seed, options.without) as stage:
        stage.build()
        run = new_run(stage, options.only, options.singly)
        figures = run.play(options.faults, stop_early=bool(options.without))
        if run.breaches or options.folder:
            stage.save_evidence()
    report(run, figures | {"seconds": round(time.monotonic() - began)})
    if run.breaches or options.folder:
        print(f"The ledger, the logs and the store's rows are in {folder}")
    else:
        shutil.rmtree(folder)
    sys.exit(bool(run.breaches))


if __name__ == "__main__":
    main()
