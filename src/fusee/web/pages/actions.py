"""What the pages' forms do. The script gets JSON; a browser without it is sent back."""

import re
from typing import Any
from urllib.parse import parse_qsl

from starlette.datastructures import ImmutableMultiDict
from starlette.responses import RedirectResponse, Response

from fusee.admin.listings import browsing, jobs, nodes, queues
from fusee.admin.operations import switches
from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.text.cleaning import counted
from fusee.model.text.variables import HIDDEN
from fusee.web.replies import as_json, wants_json
from fusee.web.security import changes
from fusee.web.site import Call, job_filter, job_id

_PAST_TENSE = {"retry": "Retried", "cancel": "Cancelled", "pause": "Paused", "resume": "Resumed"}
_SWITCHED = {"on": "Switched on", "off": "Switched off", "stop": "Stopped"}
_NUMBER_OPTIONS = [name for name, option in opts.OPTIONS.items() if option.type.json_type is int]
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}")
_OWN_PATH = re.compile(r"https?://[^/]*(/(?![/\\]).*)")


def _form(call: Call) -> ImmutableMultiDict[str, str]:
    return ImmutableMultiDict(parse_qsl(call.body.decode(errors="replace"), keep_blank_values=True))


def _verb(form: ImmutableMultiDict[str, str], *choices: str) -> str:
    if (verb := form.get("do", "")) not in choices:
        raise UsageError(f"do is {verb[:50]!r}; give one of {', '.join(choices)}.")
    return verb


def _done(call: Call, message: str, go: str | None = None, **more: object) -> Response:
    """`go` is the page to show next. By default, the browser stays where it was."""
    if wants_json(call.request):
        idle = "" if nodes.alive(call.database) else " No node is alive to act on it."
        return as_json({"message": message + idle, "go": go, **more})
    if go is None:
        referer = _OWN_PATH.fullmatch(call.request.headers.get("referer", ""))
        go = referer[1] if referer else call.url("/")
    return RedirectResponse(go, 303)


def switch_schedule(call: Call) -> Response:
    name, verb = call.query.get("name", ""), _verb(_form(call), "trigger", *_SWITCHED)
    if verb != "trigger":
        switches.switch(call.database, name, verb)
        return _done(call, f"{_SWITCHED[verb]} {name}.")
    changes.refuse_delivery_task(name)
    run = switches.trigger(call.database, name)
    how = "runs now" if run["created"] else "is already under way"
    return _done(call, f"{name} {how}, as job {run['job']}.")


def edit_schedule(call: Call) -> Response:
    """Only what was changed is sent on: the form shows rounded and masked values."""
    name = call.query.get("name", "")
    form = {key: text.replace("\r\n", "\n").strip() for key, text in _form(call).items()}
    values: dict[str, Any] = {}
    for key, text in form.items():
        # Beside each field, the form has a hidden `was.NAME` with the text that it showed.
        if key.startswith("was.") or text == form.get(f"was.{key}", ""):
            continue
        if key in _NUMBER_OPTIONS and _WHOLE_NUMBER.fullmatch(text):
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
    return _done(call, message, call.url("/schedule", name=name))


def change_job(call: Call) -> Response:
    if _verb(_form(call), "retry", "cancel") == "cancel":
        ending = jobs.cancel(call.database, call.job) == "running"
        return _done(call, f"Job {call.job} {'is being ended' if ending else 'was cancelled'}.")
    if (job := jobs.retry(call.database, call.job)) != call.job:
        message = f"Job {job} has the same unique key, and does the work."
        return _done(call, message, call.url(f"/jobs/{job}"))
    return _done(call, f"Job {job} will run now.")


def change_jobs(call: Call) -> Response:
    form = _form(call)
    action = _verb(form, "retry", "cancel", "retry-all", "cancel-all")
    verb = action.removesuffix("-all")
    if not action.endswith("-all"):
        ids = [job_id(text) for text in form.getlist("id")]
        count = browsing.change_jobs(call.database, verb, ids)
        rest = f" of {len(ids)}; the others are in no state for it" if count < len(ids) else ""
        return _done(call, f"{_PAST_TENSE[verb]} {counted(count, 'job')}{rest}.")
    wanted, after = job_filter(call.query), form.get("after")
    count = int(form["count"]) if _WHOLE_NUMBER.fullmatch(form.get("count", "")) else 0
    # The script asks for each batch, and shows the count as it rises. Without it, all are done now.
    while True:
        changed, after = browsing.change_matching(call.database, verb, wanted, after)
        count += changed
        if after is None or wants_json(call.request):
            message = f"{_PAST_TENSE[verb]} {counted(count, 'job')}{'…' if after else '.'}"
            again = {"after": after, "count": count} if after else None
            return _done(call, message, again=again)


def switch_queue(call: Call) -> Response:
    name, verb = call.query.get("name", ""), _verb(_form(call), "pause", "resume")
    if verb == "pause":
        queues.pause(call.database, name)
    else:
        queues.resume(call.database, name)
    return _done(call, f"{_PAST_TENSE[verb]} the queue {name}.")
