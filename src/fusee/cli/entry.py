"""The console script. `lock` and `heartbeat` run very often, so they skip the main parser."""

import sys

from fusee.cli import GLOBAL_OPTIONS


def main() -> int:
    settings, words = _split_global_options(sys.argv[1:])
    if words[:1] == ["lock"]:
        from fusee.cli import lock
        from fusee.system.processes.foreground import leave

        leave(lock.main(words[1:], settings))
    if words[:1] == ["heartbeat"]:
        from fusee.cli import heartbeat

        return heartbeat.main(words[1:], settings)
    from fusee.cli.main import main

    return main()


def _split_global_options(words: list[str]) -> tuple[dict[str, str], list[str]]:
    """The values of `app`, `db` and `name`, and the words from the command's name on."""
    settings = {}
    while words:
        option, equals, value = words[0].partition("=")
        if words[0] in GLOBAL_OPTIONS and len(words) > 1:
            value, words = words[1], words[2:]
        elif words[0].startswith("-A") and words[0] != "-A":
            option, value, words = "-A", words[0][2:], words[1:]
        elif equals and option in GLOBAL_OPTIONS:
            words = words[1:]
        else:
            break
        settings[GLOBAL_OPTIONS[option]] = value
    return settings, words
