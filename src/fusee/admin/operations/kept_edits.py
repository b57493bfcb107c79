"""Carries an operator's edits over to what a file now says about a command that it has imported.

As for a declared schedule, an edit stands until the file changes that same option. An import notes
a digest of each option that it gave, so a stored option with another digest has been edited. Each
variable of `env` counts as an option of its own.
"""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.calls import keys
from fusee.model.declarations.stored import stored_specs
from fusee.model.options import Options
from fusee.model.schedules import plans

_VARIABLE = "env."
# These may change while a crontab's line keeps its name.
_OF_CRONTABS = ("group", "cwd", "shell", "description", "timezone", "spread", "mailto", "mail_on")


class Merge(NamedTuple):
    options: Options
    replaced: list[str]  # The file has overruled the edits of these options.


def digests(options: Mapping[str, Any]) -> dict[str, str]:
    return {name: keys.digest(value) for name, value in _flat(options).items()}


def likely_digests(stored: Options, in_crontab: Options) -> dict[str, str]:
    """For a line that Fusee 0.1 has imported, which noted none and gave it no hosts."""
    variables = opts.only(stored.get("env", {}), in_crontab["env"])
    unchangeable = {name: value for name, value in in_crontab.items() if name not in _OF_CRONTABS}
    return digests(
        unchangeable | opts.only(stored, _OF_CRONTABS) | {"env": variables, "hosts": None}
    )


def merge(name: str, stored: Options, imported: Mapping[str, str], in_file: Options) -> Merge:
    """`imported` has the digests of what the file said before."""
    now, wanted = _flat(stored), _flat(in_file)
    edits = {option: now.get(option) for option in _differing(imported, digests(stored))}
    changed = _differing(imported, digests(in_file))
    if not changed.isdisjoint(plans.TIMED):
        changed.update(plans.TIMED)
    standing = {option: value for option, value in edits.items() if option not in changed}
    # New times may never fall in an edited window, and a command without times has no overlap.
    untimed = {option: value for option, value in standing.items() if option not in opts.SCHEDULE}
    options = in_file
    for kept in standing, untimed:
        with contextlib.suppress(UsageError):
            options = _edited(name, wanted, kept)
            break
    after = _flat(options)
    replaced = [
        option for option, value in opts.merged(edits).items() if after.get(option) != value
    ]
    return Merge(options, sorted(replaced))


def _differing(before: Mapping[str, str], after: Mapping[str, str]) -> set[str]:
    names = {name for name in (*before, *after) if before.get(name) != after.get(name)}
    return names - {"enabled"}  # That is a switch, which an import treats by its own rules.


def _edited(name: str, flat: Options, edits: Options) -> Options:
    """Raises UsageError if they do not go together."""
    options = _nested(opts.merged(plans.with_command_edits(flat, edits)))
    stored_specs(name, options)
    return options


def _flat(options: Mapping[str, Any]) -> Options:
    variables = {_VARIABLE + name: value for name, value in options.get("env", {}).items()}
    return opts.merged(options, {"env": None}, variables)


def _nested(flat: Options) -> Options:
    options, variables = {}, {}
    for name, value in flat.items():
        if name.startswith(_VARIABLE):
            variables[name.removeprefix(_VARIABLE)] = value
        else:
            options[name] = value
    return opts.merged(options, {"env": variables or None})
