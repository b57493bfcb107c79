"""A form made from a task's parameters, which enqueues a job or adds a schedule."""

import hashlib
import json
import re
import secrets
from typing import Any, NamedTuple

import msgspec
from starlette.responses import Response

from fusee.admin.listings import schedules, tasks
from fusee.admin.operations import editing
from fusee.admin.operations.editing import Original
from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.declarations.tasks import Parameter, Passing, TaskSpec
from fusee.web.html import rendering
from fusee.web.html.wording import plain
from fusee.web.pages import forms
from fusee.web.security import changes
from fusee.web.site import Call, job_id

_TEXT = re.compile(r"(?:Optional\[)?(?:None \| )?(?:Secret)?[sS]tr(?: \| None)?\]?")
_JOB_OPTIONS = ("delay", "queue")
_SCHEDULE_OPTIONS = ("every", "cron", "timezone")


class Field(NamedTuple):
    parameter: Parameter
    text: str  # what it holds at first

    @property
    def is_text(self) -> bool:
        return _takes_text(self.parameter)


def _takes_text(parameter: Parameter) -> bool:
    return _TEXT.fullmatch(parameter.annotation) is not None


def _as_text(parameter: Parameter, value: Any) -> str:
    if isinstance(value, str):
        looks_like_json = (
            value.lstrip().startswith(("{", "[")) or _as_value(parameter, value) != value
        )
        if _takes_text(parameter) or not looks_like_json:
            return value
    if value is None and _takes_text(parameter):
        return ""
    return json.dumps(value, ensure_ascii=False, indent=2 if isinstance(value, dict) else None)


def _as_value(parameter: Parameter, text: str) -> Any:
    return text if _takes_text(parameter) else forms.json_or_text(text, parameter.name)


class _Layout(NamedTuple):
    fields: list[Field]
    rest: str | None  # the text of the box for any other arguments, if the form has one


def _layout(spec: TaskSpec | None, shown: Any) -> _Layout:
    parameters = spec.parameters if spec else None
    if parameters is None or not editing.all_go_by_name(parameters) or not isinstance(shown, dict):
        return _Layout([], json.dumps(shown, ensure_ascii=False, indent=2))
    named = [one for one in parameters if one.passing is not Passing.OTHER_NAMES]
    fields = [
        Field(one, _as_text(one, shown[one.name]) if one.name in shown else "") for one in named
    ]
    rest = {name: value for name, value in shown.items() if all(name != one.name for one in named)}
    has_box = rest or len(named) < len(parameters)
    return _Layout(fields, json.dumps(rest, ensure_ascii=False, indent=2) if has_box else None)


def _subject(call: Call) -> tuple[str, Original | None]:
    if "from" in call.query:
        original = editing.original(call.database, job_id(call.query["from"]))
        return original.task, original
    return call.query.get("task", ""), None


def form(call: Call) -> Response:
    task, original = _subject(call)
    return rendering.page(
        call,
        "enqueue",
        task=task,
        layout=_layout(tasks.spec_of(call.database, task), original.shown if original else {}),
        options=original.options if original else {},
        is_schedule="schedule" in call.query and not schedules.exists(call.database, task),
        nonce=secrets.token_hex(8),
    )


def _arguments(form: forms.Form, layout: _Layout, shown: Any) -> Any:
    args = forms.parsed(form.get("rest", "").strip() or "{}", "The box of arguments")
    if layout.fields and not isinstance(args, dict):
        raise UsageError('The other arguments are no JSON object; give one such as {"size": 3}.')
    for parameter, first_text in layout.fields:
        name = parameter.name
        text = form.get(f"argument.{name}", "")
        if name in shown and text == plain(first_text):  # The page spells control characters out.
            args[name] = shown[name]
        elif text or (parameter.required and _takes_text(parameter)):
            args[name] = _as_value(parameter, text)
        elif parameter.required:
            raise UsageError(f"{name} is empty, and the task has no default for it; fill it in.")
    return args


def submit(call: Call) -> Response:
    form, (task, original) = forms.read(call), _subject(call)
    spec, shown = tasks.spec_of(call.database, task), original.shown if original else {}
    edited = _arguments(form, _layout(spec, shown), shown)
    args = original.arguments(edited) if original else msgspec.json.encode(edited).decode()

    def given(names: tuple[str, ...]) -> dict[str, Any]:
        return opts.merged({name: form.get(name, "").strip() or None for name in names})

    if "schedule" in call.query:
        name = form.get("name", "").strip()
        changes.add_data_schedule(call, name, task, args, given(_SCHEDULE_OPTIONS), replace=False)
        return forms.done(call, f"Added the schedule {name}.", call.url("/schedule", name=name))
    options = opts.merged(
        original.options if original else {},
        dict.fromkeys(_JOB_OPTIONS) | given(_JOB_OPTIONS),  # An empty field takes one away.
        {"priority": forms.number(form, "priority")},
    )
    # The key makes a second click harmless. A unique task has a key of its own for that.
    request = msgspec.json.encode([form.get("nonce"), args, options])
    key = None if spec and spec.options.get("unique") else hashlib.sha256(request).hexdigest()
    made = changes.add_job(call, task, args, options, key)
    message = "Enqueued job {}." if made["created"] else "Job {} was enqueued already."
    return forms.done(call, message.format(made["id"]), call.url(f"/jobs/{made['id']}"))
