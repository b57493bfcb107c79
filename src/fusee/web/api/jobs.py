"""Enqueues jobs, reports on them, and retries or cancels them."""

from functools import partial

from msgspec import structs
from starlette.responses import Response

from fusee.admin.listings import browsing, jobs, workflows
from fusee.admin.listings.records import Record
from fusee.admin.operations import editing, selections, signals
from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.calls import payload
from fusee.model.text.passwords import without_passwords
from fusee.store.queries.job_queries import STATE_NAMES
from fusee.web.api import shapes
from fusee.web.api.operations import PAGING, Operation, body_of, page_size, paged, text
from fusee.web.html.wording import brief
from fusee.web.replies import Refusal, as_json
from fusee.web.security import changes
from fusee.web.security.access import ENQUEUE
from fusee.web.site import Call, job_filter


def _add(call: Call) -> Response:
    new = body_of(call, shapes.NewJob)
    payload.check_size(bytes(new.args), "args")
    options = opts.merged(opts.only(structs.asdict(new), shapes.ENQUEUE_OPTIONS))
    key = call.request.headers.get("idempotency-key", new.idempotency_key)
    return _enqueued(call, changes.add_job(call, new.task, bytes(new.args).decode(), options, key))


def _add_again(call: Call) -> Response:
    original, edited = editing.original(call.database, call.job), body_of(call, shapes.Again).args
    args = original.arguments(original.shown if edited is None else edited)
    key = call.request.headers.get("idempotency-key")
    return _enqueued(call, changes.add_job(call, original.task, args, original.options, key))


def _enqueued(call: Call, made: Record) -> Response:
    job, created = made["id"], made["created"]
    receipt = call.site.access.receipt(job) if call.role == ENQUEUE else None
    url = call.url(f"/api/jobs/{job}", receipt=receipt)
    answer = {"id": job, "created": created, "url": url}
    return as_json(answer, 201 if created else 200, {"location": url})


def _list(call: Call) -> Response:
    limit, after = page_size(call), call.query.get("after")
    found, more = browsing.find_jobs(call.database, job_filter(call.query), limit, after)
    for job in found:  # Only the start of each long value was read.
        del job["args"], job["result"], job["meta"]
        job["error"] = job["error"] and brief(job["error"], 280)
    return paged(call, "/api/jobs", found, more)


def _full_record(call: Call, job: int) -> Record:
    record = jobs.get(call.database, job)
    outputs = [attempt.pop("output") for attempt in record["history"]]
    last = record["history"][-1] if outputs else {}
    output = outputs[-1] if outputs else ""
    return record | {"progress": last.get("progress"), "note": last.get("note"), "output": output}


def _show(call: Call) -> Response:
    receipt = call.query.get("receipt", "")
    if call.role == ENQUEUE and not call.site.access.is_receipt(receipt, call.job):
        raise Refusal(403, "This token follows only its own jobs, at the url that it was given.")
    return as_json(_full_record(call, call.job))


def _retry(call: Call) -> Response:
    from_start = call.query.get("from_start", "false")
    if from_start not in ("true", "false"):
        raise UsageError(f"from_start is {from_start[:50]!r}; give true or false.")
    job = jobs.retry(
        call.database,
        call.job,
        from_start=from_start == "true",
        from_step=call.query.get("from_step"),
    )
    return as_json(_full_record(call, job))


def _signal(call: Call) -> Response:
    new = body_of(call, shapes.NewSignal)
    return as_json(signals.send(call.database, new.name, bytes(new.value)))


def _cancel(call: Call) -> Response:
    jobs.cancel(call.database, call.job)
    return as_json(_full_record(call, call.job))


def _change_many(verb: str, call: Call) -> Response:
    chosen = opts.merged(structs.asdict(body_of(call, shapes.Selection)))
    if chosen.keys() & {"ranges", "as_of"}:
        if chosen.keys() != {"ranges", "as_of"}:
            raise UsageError("Give ranges and as_of together and alone, as a selection has them.")
        count, rest = selections.change_some(call.database, verb, chosen["ranges"], chosen["as_of"])
        return as_json({"count": count, "after": None, "ranges": rest or None})
    if "ids" not in chosen:
        wanted, after = job_filter(chosen), chosen.get("after")
        count, more = browsing.change_matching(call.database, verb, wanted, after)
    elif len(chosen) > 1:
        raise UsageError("Both ids and a filter were given; give one of them.")
    else:
        count, more = browsing.change_jobs(call.database, verb, chosen["ids"]), None
    return as_json({"count": count, "after": more, "ranges": None})


def _selection(call: Call) -> Response:
    verb = call.query.get("action", selections.RETRY)
    if verb not in _VERBS:
        raise UsageError(f"action is {verb[:50]!r}; give one of {', '.join(_VERBS)}.")
    found = selections.select(call.database, verb, job_filter({"state": "failed"} | call.query))
    counts = {"count": len(found.jobs), "tasks": found.by_task(), "is_partial": found.is_partial}
    return as_json(counts | {"ranges": found.ranges, "as_of": found.as_of})


def _why(call: Call) -> Response:
    return as_json(call.explain(call.job))


def _workflow(call: Call) -> Response:
    return as_json(workflows.around(call.database, call.job))


def _output(call: Call) -> Response:
    outputs = {one["number"]: one["output"] for one in jobs.get(call.database, call.job)["history"]}
    number = call.number("attempt", default=max(outputs, default=0), low=0, high=999_999_999)
    headers = {"content-disposition": f'attachment; filename="job-{call.job}-{number}.log"'}
    return Response(without_passwords(outputs.get(number, "")), 200, headers, "text/plain")


_FILTERS = {
    "state": {"type": "string", "enum": [*STATE_NAMES, "retrying"]},
    "task": text("A task's whole name."),
    "queue": text("A queue's whole name."),
    "host": text("The host where it runs or last ran, or for which alone it waits."),
    "q": text("Text in the task's name, its command, the arguments, the result or the error."),
    "like": {"type": "integer", "description": "A job with the same task and cause of error."},
    "since": text("Made, started or finished since then, or still running. As 2h, or a time."),
    "internal": {"type": "boolean", "description": "Fusee's own jobs, which deliver alerts."},
}
_VERBS = (selections.RETRY, selections.CANCEL)
_ACTION = {"action": {"type": "string", "enum": list(_VERBS), "default": selections.RETRY}}
_ATTEMPT = {"attempt": {"type": "integer", "description": "By default, the last."}}
_RECEIPT = {"receipt": text("For the enqueue-only token: part of the url that it was given.")}
_FROM_START = {
    "from_start": {"type": "boolean", "description": "Forget its stored steps."},
    "from_step": text("Forget the step of this name, and those after it."),
}
_ALL, _ONE = "/api/jobs", "/api/jobs/{id}"

OPERATIONS = [
    Operation(
        "POST",
        _ALL,
        _add,
        "Enqueue a job",
        response=shapes.Enqueued,
        body=shapes.NewJob,
        extra_role=ENQUEUE,
    ),
    Operation(
        "GET", _ALL, _list, "List jobs", response=list[shapes.JobSummary], query=_FILTERS | PAGING
    ),
    Operation(
        "GET",
        _ONE,
        _show,
        "A job's state and result",
        response=shapes.Job,
        query=_RECEIPT,
        extra_role=ENQUEUE,
    ),
    Operation(
        "POST",
        f"{_ONE}/retry",
        _retry,
        "Run a job again, or now",
        response=shapes.Job,
        query=_FROM_START,
    ),
    Operation(
        "POST",
        "/api/signals",
        _signal,
        "Send a signal",
        response=shapes.Signalled,
        body=shapes.NewSignal,
    ),
    Operation("GET", f"{_ONE}/why", _why, "What `fusee why` says of a job", response=list[str]),
    Operation(
        "GET", f"{_ONE}/output", _output, "An attempt's output", response=str, query=_ATTEMPT
    ),
    Operation(
        "GET",
        f"{_ONE}/workflow",
        _workflow,
        "The jobs before and after it",
        response=shapes.Workflow,
    ),
    Operation(
        "POST",
        f"{_ONE}/again",
        _add_again,
        "Enqueue a new job like it, with edited arguments",
        response=shapes.Enqueued,
        body=shapes.Again,
    ),
    Operation(
        "GET",
        "/api/selection",
        _selection,
        "Which jobs a retry or a cancel would change; by default the failed ones",
        response=shapes.Selected,
        query=_ACTION | _FILTERS,
    ),
    Operation("POST", f"{_ONE}/cancel", _cancel, "Cancel a job", response=shapes.Job),
    Operation(
        "POST",
        f"{_ALL}/retry",
        partial(_change_many, "retry"),
        f"Retry up to {browsing.BATCH} jobs",
        response=shapes.Changed,
        body=shapes.Selection,
    ),
    Operation(
        "POST",
        f"{_ALL}/cancel",
        partial(_change_many, "cancel"),
        f"Cancel up to {browsing.BATCH} jobs",
        response=shapes.Changed,
        body=shapes.Selection,
    ),
]
