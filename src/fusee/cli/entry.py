"""The console script. `fusee lock` runs on every cron tick, so it goes round the main parser."""

import sys

_GLOBAL_OPTIONS = ("-A", "--app", "--db")


def main() -> int:
    settings, words = _split(sys.argv[1:])
    if words[:1] == ["lock"]:
        from fusee.cli import lock
        from fusee.system.foreground import leave

        leave(lock.main(words[1:], settings))
    import importlib
    import importlib.util

    if words[:1] == ["locks"] and not importlib.util.find_spec("fusee.cli.main"):
        from fusee.cli.locks import locks

        locks.main(words[1:], "fusee locks")
    code: int | None = importlib.import_module("fusee.cli.main").main()
    return code or 0


def _split(words: list[str]) -> tuple[dict[str, str], list[str]]:
    """The values of `app` and `db`, and the words from the command's name on."""
    settings = {}
    while words:
        option, equals, value = words[0].partition("=")
        if words[0] in _GLOBAL_OPTIONS and len(words) > 1:
            value, words = words[1], words[2:]
        elif words[0].startswith("-A") and words[0] != "-A":
            option, value, words = "-A", words[0][2:], words[1:]
        elif equals and option in _GLOBAL_OPTIONS:
            words = words[1:]
        else:
            break
        settings["db" if option == "--db" else "app"] = value
    return settings, words
