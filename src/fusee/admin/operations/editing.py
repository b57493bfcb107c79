"""Makes the arguments of a new job from those of an old one, as a person has edited them."""

from typing import Any, NamedTuple

import msgspec

from fusee.admin.listings.records import decoded, text_of
from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.calls.payload import STAR
from fusee.model.declarations.tasks import Parameter, Passing
from fusee.model.text.passwords import without_passwords
from fusee.model.text.variables import HIDDEN
from fusee.store import catalog
from fusee.store.database import Database
from fusee.store.queries import job_queries
from fusee.store.queries.shown_jobs import mask_of_row, shown_args

# With the others, the new job would be merged into another.
_TAKEN_OVER = opts.JOB.keys() - {"unique", "unique_until", "debounce", "debounce_max"}


class Original(NamedTuple):
    """Arguments go by name wherever the task's parameters allow that."""

    task: str
    shown: Any
    stored: Any
    options: dict[str, Any]  # those that the new job takes over

    def arguments(self, edited: Any) -> str:
        """Whatever is still as it was shown keeps its stored value, and so a secret does too."""
        return msgspec.json.encode(_restored(edited, self.shown, self.stored)).decode()


def original(database: Database, job: int) -> Original:
    row = database.read(lambda db: job_queries.get(db, database.app, job))
    parameters = catalog.decode_task(row.task_spec).parameters if row.task_spec else None
    own = decoded(row.options)
    options = opts.only(own if isinstance(own, dict) else {}, _TAKEN_OVER) | {
        "meta": decoded(row.meta),
        "queue": text_of(row.queue),
        "priority": row.priority,
        "secret": mask_of_row(row).as_option() or None,
    }
    return Original(
        text_of(row.task) or "",
        shown=_by_name(decoded(without_passwords(shown_args(row) or "{}")), parameters),
        stored=_by_name(decoded(row.args or "{}"), parameters),
        options={name: value for name, value in options.items() if value is not None},
    )


def all_go_by_name(parameters: tuple[Parameter, ...]) -> bool:
    return not any(one.passing in (Passing.POSITION, Passing.OTHER_POSITIONS) for one in parameters)


def _by_name(args: Any, parameters: tuple[Parameter, ...] | None) -> Any:
    if parameters is None or not all_go_by_name(parameters) or not isinstance(args, list | dict):
        return args
    named = dict(args) if isinstance(args, dict) else {STAR: args}
    positional = named.pop(STAR, [])
    names = [one.name for one in parameters if one.takes_position]
    if not isinstance(positional, list) or len(positional) > len(names):
        return args
    return dict(zip(names, positional, strict=False)) | named


def _restored(edited: Any, shown: Any, stored: Any) -> Any:
    if msgspec.json.encode(edited) == msgspec.json.encode(shown):  # In Python, True equals 1.
        return stored
    if all(isinstance(one, dict) for one in (edited, shown, stored)):
        return {
            name: _restored(value, shown.get(name), stored.get(name))
            for name, value in edited.items()
        }
    if all(isinstance(one, list) for one in (edited, shown, stored)) and len(edited) == len(shown):
        return [_restored(*values) for values in zip(edited, shown, stored, strict=True)]
    if HIDDEN.encode() in msgspec.json.encode(edited) and shown != stored:
        raise UsageError(
            f"An edited argument has {HIDDEN} where a secret was; type that secret again."
        )
    return edited
