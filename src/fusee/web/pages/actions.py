"""What the pages' forms do. The script gets JSON; a browser without it is sent back."""

import re
from typing import Any
from urllib.parse import parse_qsl

from starlette.datastructures import ImmutableMultiDict
from starlette.responses import RedirectResponse, Response

from fusee.admin.explain.situation import counted
from fusee.admin.listings import browsing, jobs, nodes, queues
from fusee.admin.operations import switches
from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.variables import HIDDEN
from fusee.web import changes
from fusee.web.replies import as_json, wants_json
from fusee.web.site import Call, job_filter, job_id

_PAST = {"retry": "Retried", "cancel": "Cancelled", "pause": "Paused", "resume": "Resumed"}
_SWITCHED = {"on": "Switched on", "off": "Switched off", "stop": "Stopped"}
_NUMBERS = [name for name, option in opts.OPTIONS.items() if option.type.json_type is int]
_WHOLE = re.compile(r"-?[0-9]{1,18}")
_OWN_PATH = re.compile(r"https?://[^/]*(/(?![/\\]).*)")


def _form(call: Call) -> ImmutableMultiDict[str, str]:
    return ImmutableMultiDict(parse_qsl(call.body.decode(errors="replace"), keep_blank_values=True))


def _verb(form: ImmutableMultiDict[str, str], *choices: str) -> str:
    if (verb := form.get("do", "")) not in choices:
        raise UsageError(f"do is {verb[:50]!r}; give one of {', '.join(choices)}.")
    return verb


def _done(call: Call, message: str, go: str | None = None, **more: object) -> Response:
    if wants_json(call.request):
        idle = "" if nodes.alive(call.database) else " No node is alive to act on it."
        return as_json({"message": message + idle, "go": go, **more})
    came = _OWN_PATH.fullmatch(call.request.headers.get("referer", ""))
    return RedirectResponse(go or (came[1] if came else call.url("/")), 303)


def switch_schedule(call: Call) -> Response:
    name, verb = call.query.get("name", ""), _verb(_form(call), "trigger", *_SWITCHED)
    if verb != "trigger":
        switches.switch(call.database, name, verb)
        return _done(call, f"{_SWITCHED[verb]} {name}.")
    changes.refuse_courier(name)
    run = switches.trigger(call.database, name)
    how = "runs now" if run["created"] else "is already under way"
    return _done(call, f"{name} {how}, as job {run['job']}.")


def edit_schedule(call: Call) -> Response:
    """Only what was changed is sent on: the form shows rounded and masked values."""
    name = call.query.get("name", "")
    form = {key: text.replace("\r\n", "\n").strip() for key, text in _form(call).items()}
    values: dict[str, Any] = {
        key: int(text) if key in _NUMBERS and _WHOLE.fullmatch(text) else text or None
        for key, text in form.items()
        if not key.startswith("was.") and text != form.get(f"was.{key}", "")
    }
    if HIDDEN in (values.get("command") or ""):
        raise UsageError(f"The command has {HIDDEN} where a secret was; type that again.")
    if values.keys() & {"cron", "every"} and not (form.get("cron") or form.get("every")):
        raise UsageError("A schedule needs a time; fill in Every or Cron, or switch it off.")
    if values:
        changes.edit(call, name, values)
    said = f"Saved {name}." if values else "Nothing was changed."
    return _done(call, said, call.url("/schedule", name=name))


def change_job(call: Call) -> Response:
    if _verb(_form(call), "retry", "cancel") == "cancel":
        ending = jobs.cancel(call.database, call.job) == "running"
        return _done(call, f"Job {call.job} {'is being ended' if ending else 'was cancelled'}.")
    if (job := jobs.retry(call.database, call.job)) != call.job:
        said = f"Job {job} has the same unique key, and does the work."
        return _done(call, said, call.url(f"/jobs/{job}"))
    return _done(call, f"Job {job} will run now.")


def change_jobs(call: Call) -> Response:
    form = _form(call)
    verb, _, every = _verb(form, "retry", "cancel", "retry-all", "cancel-all").partition("-")
    if not every:
        ids = [job_id(text) for text in form.getlist("id")]
        count = browsing.change_jobs(call.database, verb, ids)
        rest = f" of {len(ids)}; the others are in no state for it" * (count < len(ids))
        return _done(call, f"{_PAST[verb]} {counted(count, 'job')}{rest}.")
    wanted, after = job_filter(call.query), form.get("after")
    count = int(form["count"]) if _WHOLE.fullmatch(form.get("count", "")) else 0
    while True:  # the script asks for each batch, and shows the count as it rises
        changed, after = browsing.change_matching(call.database, verb, wanted, after)
        count += changed
        if after is None or wants_json(call.request):
            said = f"{_PAST[verb]} {counted(count, 'job')}{'…' if after else '.'}"
            return _done(call, said, again=after and {"after": after, "count": count})


def switch_queue(call: Call) -> Response:
    name, verb = call.query.get("name", ""), _verb(_form(call), "pause", "resume")
    (queues.pause if verb == "pause" else queues.resume)(call.database, name)
    return _done(call, f"{_PAST[verb]} the queue {name}.")
