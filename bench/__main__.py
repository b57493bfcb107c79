"""Run Fusee and its peers in turn, and hold the medians against the targets."""

import argparse
import collections
import compileall
import importlib.metadata
import json
import os
import platform
import sqlite3
import sys
from pathlib import Path

from bench import report
from bench.rows import DEFAULT, GROUPS

HERE = Path(__file__).resolve().parent
ROWS = {row.name: row for group in GROUPS.values() for row in group}


def arguments():
    menu = (f"  {name}: {' '.join(row.name for row in rows)}" for name, rows in GROUPS.items())
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog="groups and their rows:\n" + "\n".join(menu),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", help="rows, groups or 'all' (default: the groups up to costs)")
    add("--repeat", type=int, default=1, metavar="N", help="take the median of N runs")
    add("--only", choices=["fusee", "peers"], help="run one side alone")
    add("--scale", type=float, default=1, help="multiply every job count, for a quick trial")
    add("--out", type=Path, default=HERE / "results", help="folder for the JSON and the chart")
    options = parser.parse_args()
    choices = {name: [row] for name, row in ROWS.items()} | GROUPS | {"all": ROWS.values()}
    if unknown := set(options.names) - set(choices):
        parser.error(f"no row or group is called {min(unknown)!r}; --help lists them")
    if options.repeat < 1 or options.scale <= 0:
        parser.error("--repeat and --scale must be above 0")
    chosen = {row.name: row for name in options.names or DEFAULT for row in choices[name]}
    return options, list(chosen.values())


def machine():
    peers = [line.partition("=")[0] for line in (HERE / "requirements.txt").read_text().split()]
    return {
        "system": platform.platform(),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        "sqlite": sqlite3.sqlite_version,
        "packages": {name: importlib.metadata.version(name) for name in ["fusee", *peers]},
    }


def main():
    options, rows = arguments()
    compileall.compile_dir(HERE.parent / "src", quiet=1)  # as pip has done for the peers
    results = collections.defaultdict(list)
    for repeat in range(1, options.repeat + 1):
        print(f"\nMedians after run {repeat} of {options.repeat}\n{report.HEADING}")
        for row in rows:
            for trial in *row.others, row.ours:
                side = "fusee" if trial.name == "fusee" else "peers"
                if options.only in (None, side) and len(results[trial]) < repeat:
                    results[trial].append(figures := trial.run(options.scale))
                    if "error" in figures:
                        print(f"{trial} failed:\n{figures['error']}", file=sys.stderr)
            print(report.line(report.judge(row, results)), flush=True)

    verdicts = [report.judge(row, results) for row in rows]
    trials = [
        vars(trial) | {"settings": json.loads(trial.settings), "runs": runs}
        for trial, runs in results.items()
    ]
    whole = {"machine": machine(), "scale": options.scale, "rows": verdicts, "trials": trials}
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "results.json").write_text(json.dumps(whole, indent=1) + "\n")
    (options.out / "ratios.svg").write_text(report.chart(verdicts), encoding="utf-8")
    counts = collections.Counter(verdict["verdict"] for verdict in verdicts)
    print(f"\n{counts['met']} met, {counts['MISSED']} missed, {counts['ERROR']} failed to run")
    print(f"Figures and chart: {options.out}")
    return 1 if counts["ERROR"] else 0


if __name__ == "__main__":
    sys.exit(main())
