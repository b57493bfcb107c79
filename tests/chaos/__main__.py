"""Runs three nodes under faults, and checks Fusee's five promises."""

import argparse
import os
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from support import disks

from chaos.faults import FAULTS
from chaos.runner import Run
from chaos.stage import Stage

_SHOWN = 15


def parse():
    parser = argparse.ArgumentParser(prog="python -m chaos", description=__doc__)
    add = parser.add_argument
    add("--database", choices=["sqlite", "postgres", "mysql"], default="sqlite")
    add("--faults", type=int, default=200, help="how many (default: 200)")
    add("--seed", type=int, default=random.randrange(1_000_000), help="default: a random one")
    add("--only", nargs="+", choices=list(FAULTS), metavar="KIND", help=", ".join(FAULTS))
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
    if options.database == "sqlite" and all(FAULTS[k].needs_server for k in options.only or FAULTS):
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
    print(f"--database {options.database} --faults {options.faults} --seed {options.seed}")
    if options.folder:
        options.folder.mkdir(parents=True)
    folder = Path(options.folder or tempfile.mkdtemp(prefix="fusee-chaos-")).absolute()
    began = time.monotonic()
    with Stage(options.database, folder, options.seed, options.without) as stage:
        stage.build()
        run = Run(stage, options.only or list(FAULTS), options.singly)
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
