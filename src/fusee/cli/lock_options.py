"""Reads the arguments of `fusee lock`, without a parser library that is slow to import."""

from getopt import GetoptError, getopt

from fusee.cli import GLOBAL_OPTIONS
from fusee.errors import UsageError, suggest
from fusee.locks.common.holder import EXIT_HELD, printable
from fusee.locks.common.waiting import FOREVER, GRACE, LEASE, patience

HELP = """\
Usage: fusee lock [OPTIONS] NAME -- COMMAND [ARGUMENTS]...
       fusee lock [OPTIONS] NAME -c TEXT

  Run a command unless another run holds the lock. NAME is any text, and is the
  same lock for every user of the machine. A NAME with a slash is a file, locked
  as flock(1) and PHP's flock() lock it.

If the lock is held:
  -n, --nonblock       Give up at once (the default).
  -w DURATION          Wait this long: 10, 0.5, 90s, 5m.
  --wait               Wait for as long as it takes.
  --replace            End the holder and all that it started, then run.
  -E, --conflict-exit-code CODE
                       Exit with this code on giving up, not 75.
  -q, --quiet          Print nothing on giving up.

Options:
  -c, --command TEXT   Run TEXT with the shell.
  --timeout DURATION   End the command after this long, and exit 124.
  --grace DURATION     Time between TERM and KILL (default 5s).
  --pidfile FILE       Keep a PID file, and yield to a live process named in it.
  --cluster            Hold the lock across machines, in the database that
                       -A or --db names.
  --lease DURATION     With --cluster: how long a silent machine keeps the lock
                       (default 15s).
  -s, --shared         Share the lock with other shared holders.
  -x, --exclusive      Share it with nobody (the default).
  -o, --close          Do not let the command inherit the lock's file.
  -v, --verbose        Also report when the lock is acquired and released.
  -h, --help           Show this message and exit.

The exit code is the command's, or 128 plus the signal that ended it.
"""

_SHORT = "nw:E:qc:sxeovhA:"
# Each long option as getopt wants it, and the short one that means the same, if there is one.
_LONG = {
    "nonblock": "-n",
    "nb": "-n",
    "wait": "",
    "replace": "",
    "conflict-exit-code=": "-E",
    "quiet": "-q",
    "command=": "-c",
    "timeout=": "",
    "grace=": "",
    "pidfile=": "",
    "cluster": "",
    "lease=": "",
    "shared": "-s",
    "exclusive": "-x",
    "close": "-o",
    "verbose": "-v",
    "help": "-h",
    "app=": "-A",
    "db=": "",
    "app-name=": "",
}
_SYNONYMS = {f"--{long.rstrip('=')}": short for long, short in _LONG.items() if short}
_SYNONYMS["-e"] = "-x"
_EXAMPLE = "Write: fusee lock NAME -- COMMAND"


class Options:
    def __init__(self, words: list[str]) -> None:
        self._given: dict[str, str] = {}
        # Options may stand on either side of the name. The command starts at the next plain word.
        rest, after_dashes = self._read(words)
        self.help = "-h" in self._given
        if self.help:
            return
        # A word after `--` is the command, and not a name, unless the command still follows it.
        begins_with_command = after_dashes and rest[1:2] not in (["--"], ["-c"])
        if not rest or not rest[0] or begins_with_command:
            raise UsageError(f"The lock has no name. {_EXAMPLE}")
        self.name = rest[0]
        self.argv, _ = self._read(rest[1:])
        given = self._given
        self.help = "-h" in given
        self.settings = {key: given[flag] for flag, key in GLOBAL_OPTIONS.items() if flag in given}
        self.text = given.get("-c")
        self.replace = "--replace" in given
        self.quiet = "-q" in given
        self.verbose = "-v" in given
        self.shared = "-s" in given
        self.inherit = "-o" not in given
        self.pidfile = given.get("--pidfile")
        self.cluster = "--cluster" in given
        self.lease = self._seconds("--lease", LEASE)
        self.held_code = _exit_code(given.get("-E", str(EXIT_HELD)))
        self.timeout = self._seconds("--timeout", FOREVER)
        self.grace = self._seconds("--grace", GRACE)
        self.wait = self._seconds("-w", FOREVER if "--wait" in given else 0.0)
        if "-n" in given:  # It wins over -w, as in flock(1).
            self.wait = 0.0
        if not self.help:
            self._check()

    def _read(self, words: list[str]) -> tuple[list[str], bool]:
        """Takes the leading options. Gives the other words, and whether `--` came before them."""
        try:
            pairs, rest = getopt(words, _SHORT, list(_LONG))
        except GetoptError as error:
            known = [f"--{name.rstrip('=')}" for name in _LONG]
            hint = "" if f"--{error.opt}" in known else suggest(f"--{error.opt}", known)
            raise UsageError(f"{printable(error.msg)}.{hint} See fusee lock --help.") from None
        for option, value in pairs:
            option = _SYNONYMS.get(option, option)
            if option == "-x":
                self._given.pop("-s", None)
            self._given[option] = value
        taken = words[: len(words) - len(rest)]
        return rest, taken[-1:] == ["--"]

    def _seconds(self, option: str, default: float) -> float:
        return patience(self._given[option], option) if option in self._given else default

    def _check(self) -> None:
        if self.text is not None and self.argv:
            raise UsageError("-c takes the whole command as one argument. Put it in quotes.")
        if self.text is None and not (self.argv and self.argv[0]):
            raise UsageError(f"There is no command to run. {_EXAMPLE}")
        if "--wait" in self._given and self.name.replace(".", "").isdecimal() and "--" in self.argv:
            raise UsageError(f"--wait takes no time limit. Write -w {self.name}.")
        if self.timeout == 0:
            raise UsageError("--timeout 0 leaves the command no time. Omit it for no limit.")
        if self.pidfile is not None and self.shared:
            raise UsageError("--pidfile names one process, and -s allows many. Use one of them.")
        if self.cluster and self.shared:
            raise UsageError("A --cluster lock has one holder, and -s allows many. Omit one.")
        if "--lease" in self._given and not self.cluster:
            raise UsageError("--lease is for a lock across machines. Add --cluster, or omit it.")
        if self.settings and not self.cluster:
            raise UsageError("Only a lock across machines uses a database. Add --cluster.")
        if self.lease < 3:
            raise UsageError(f"--lease {self.lease:g} is too short to stop a command. Give 3s.")


def _exit_code(text: str) -> int:
    if not (text.isdecimal() and len(text) <= 3 and int(text) <= 255):
        raise UsageError(f"-E {text!r} is not an exit code. Give a number from 0 to 255.")
    return int(text)
