"""Asks before it retries or cancels several jobs, and then changes only those that it showed."""

from starlette.responses import Response

from fusee.admin.listings import jobs
from fusee.admin.operations import selections
from fusee.errors import UsageError
from fusee.model.text.cleaning import counted
from fusee.store.queries.job_queries import Filter
from fusee.web.html import rendering
from fusee.web.pages import forms
from fusee.web.pages.jobs import FILTERS
from fusee.web.replies import wants_json
from fusee.web.site import Call, job_filter, job_id

_PAST_TENSE = {selections.RETRY: "Retried", selections.CANCEL: "Cancelled"}
_JOBS_SHOWN = 10


def _list_url(call: Call) -> str:
    """The list that the selection was made in. A cause's example may be about to lose its error."""
    if "like" in call.query:
        return call.url("/failures")
    return call.url("/jobs", **{key: call.query.get(key) for key in ("state", *FILTERS)})


def question(call: Call) -> Response:
    given = call.request.query_params
    action = forms.verb(given, "retry", "cancel", "retry-all", "cancel-all")
    verb = action.removesuffix("-all")
    wanted: Filter | list[int] = job_filter(call.query)
    if verb == action:
        wanted = [job_id(text) for text in given.getlist("id")]
    selection = selections.select(call.database, verb, wanted)
    return rendering.page(
        call,
        "confirm",
        verb=verb,
        selection=selection,
        left_out=len(set(wanted)) - len(selection.jobs) if isinstance(wanted, list) else 0,
        jobs=jobs.these(call.database, [job.id for job in selection.jobs[:_JOBS_SHOWN]]),
        action=call.url("/jobs", **{key: call.query.get(key) for key in ("state", *FILTERS)}),
        back=_list_url(call),
    )


def change(call: Call) -> Response:
    form = forms.read(call)
    verb, rest = forms.verb(form, *_PAST_TENSE), form.get("jobs", "")
    as_of, count = forms.number(form, "as_of"), forms.number(form, "count") or 0
    if as_of is None:
        raise UsageError("as_of is missing; choose the jobs on the page, and confirm them there.")
    # The script asks for each part, and shows the count as it rises. Without it, all are done now.
    while True:
        changed, rest = selections.change_some(call.database, verb, rest, as_of)
        count += changed
        message = f"{_PAST_TENSE[verb]} {counted(count, 'job')}"
        if not rest:
            if count < (forms.number(form, "shown") or 0):
                message += "; the others had moved on meanwhile"
            return forms.done(call, f"{message}.", _list_url(call))
        if wants_json(call.request):
            return forms.done(call, f"{message}…", again={"jobs": rest, "count": count})
