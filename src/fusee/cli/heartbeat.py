"""`fusee heartbeat`. A script may call it for every row, so it imports next to nothing."""

import math
import sys
from getopt import GetoptError, gnu_getopt

from fusee.errors import UsageError
from fusee.model.text.cleaning import printable
from fusee.node.keeper import heartbeats

HELP = """\
Usage: fusee heartbeat [NOTE] [--progress DONE/TOTAL]

  From inside a command that Fusee runs: say that it is alive, and how far it
  has got. `fusee status` and `fusee show` show the last one, and --stall ends a
  command whose heartbeats have stopped.

  Outside a job it does nothing, so that the script also runs by hand.

Options:
  --progress DONE/TOTAL  As 30/120, or 30 where the total is not known.
  -h, --help             Show this message and exit.
"""


def main(words: list[str], settings: dict[str, str]) -> int:
    try:
        pairs, note = gnu_getopt(words, "h", ["help", "progress="])
        options = dict(pairs)
        if "-h" in options or "--help" in options:
            print(HELP, end="")
            return 0
        progress = _progress(options["--progress"]) if "--progress" in options else []
        if not heartbeats.send(" ".join(note) or None, *progress) and sys.stderr.isatty():
            print("No heartbeat was sent: Fusee is not running this command.", file=sys.stderr)
    except (GetoptError, UsageError, OSError) as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        return 1 if isinstance(error, OSError) else 2
    return 0


def _progress(text: str) -> list[float]:
    try:
        numbers = [float(part) for part in text.split("/", 1)]
    except ValueError:
        numbers = []
    if not numbers or not all(0 <= number < math.inf for number in numbers):
        raise UsageError(f"--progress is {text!r}; give DONE/TOTAL, as 30/120, or DONE alone.")
    return numbers
