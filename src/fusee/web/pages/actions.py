"""What the buttons of schedules, queues, hosts and single jobs do."""

from typing import Any

import msgspec
from starlette.responses import Response

from fusee.admin.listings import jobs, queues
from fusee.admin.operations import maintenance, signals, switches
from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.text.cleaning import counted
from fusee.model.text.variables import HIDDEN
from fusee.store.queries import job_lists
from fusee.web.pages import forms
from fusee.web.security import changes
from fusee.web.site import Call

_PAST_TENSE = {"pause": "Paused", "resume": "Resumed"}
_SWITCHED = {"on": "Switched on", "off": "Switched off", "stop": "Stopped"}
_NUMBER_OPTIONS = [name for name, option in opts.OPTIONS.items() if option.type.json_type is int]


def switch_schedule(call: Call) -> Response:
    name, verb = call.query.get("name", ""), forms.verb(forms.read(call), "trigger", *_SWITCHED)
    if verb != "trigger":
        switches.switch(call.database, name, verb)
        return forms.done(call, f"{_SWITCHED[verb]} {name}.")
    changes.refuse_delivery_task(name)
    run = switches.trigger(call.database, name)
    how = "runs now" if run["created"] else "is already under way"
    return forms.done(call, f"{name} {how}, as job {run['job']}.")


def edit_schedule(call: Call) -> Response:
    """Only what was changed is sent on: the form shows rounded and masked values."""
    name = call.query.get("name", "")
    form = {key: text.strip() for key, text in forms.read(call).items()}
    values: dict[str, Any] = {}
    for key, text in form.items():
        # Beside each field, the form has a hidden `was.NAME` with the text that it showed.
        if key.startswith("was.") or text == form.get(f"was.{key}", ""):
            continue
        if key in _NUMBER_OPTIONS and forms.WHOLE_NUMBER.fullmatch(text):
            values[key] = int(text)
        else:
            values[key] = text or None
    if HIDDEN in (values.get("command") or ""):
        raise UsageError(f"The command has {HIDDEN} where a secret was; type that again.")
    if values.keys() & {"cron", "every"} and not (form.get("cron") or form.get("every")):
        raise UsageError("A schedule needs a time; fill in Every or Cron, or switch it off.")
    if values:
        changes.edit(call, name, values)
    message = f"Saved {name}." if values else "Nothing was changed."
    return forms.done(call, message, call.url("/schedule", name=name))


def change_job(call: Call) -> Response:
    form = forms.read(call)
    if forms.verb(form, "retry", "cancel") == "cancel":
        ending = jobs.cancel(call.database, call.job) == "running"
        return forms.done(
            call, f"Job {call.job} {'is being ended' if ending else 'was cancelled'}."
        )
    as_of = forms.number(form, "as_of")
    if as_of is not None and any(
        job.moved > as_of for job in call.read(job_lists.outlines_of, [call.job])
    ):
        return forms.done(
            call, f"Job {call.job} has run since the page showed it, so nothing was done."
        )
    if (job := jobs.retry(call.database, call.job, from_step=form.get("step"))) != call.job:
        message = f"Job {job} has the same unique key, and does the work."
        return forms.done(call, message, call.url(f"/jobs/{job}"))
    return forms.done(call, f"Job {job} will run now.")


def switch_queue(call: Call) -> Response:
    name, verb = call.query.get("name", ""), forms.verb(forms.read(call), "pause", "resume")
    if verb == "pause":
        queues.pause(call.database, name)
    else:
        queues.resume(call.database, name)
    return forms.done(call, f"{_PAST_TENSE[verb]} the queue {name}.")


def switch_maintenance(call: Call) -> Response:
    form = forms.read(call)
    host = form.get("host") or None
    if forms.verb(form, "begin", "end") == "end":
        maintenance.resume(call.database, host)
        return forms.done(call, f"The maintenance of {host or 'all hosts'} is over.")
    maintenance.pause(call.database, host, form.get("for", "").strip() or None)
    return forms.done(call, f"Nothing starts on {host or 'any host'} now.")


def send_signal(call: Call) -> Response:
    form = forms.read(call)
    value = forms.json_or_text(form.get("value", "").strip() or "null", "The value")
    sent = signals.send(call.database, form.get("name", ""), msgspec.json.encode(value))
    waiting = counted(sent["waiting"], "job")
    return forms.done(call, f"Sent {sent['name']}, for which {waiting} waited.")
