"""Enqueues jobs, reports on them, and retries or cancels them."""

from functools import partial

from msgspec import structs
from starlette.responses import Response

from fusee.admin.listings import browsing, jobs
from fusee.admin.listings.records import Record
from fusee.admin.operations import signals
from fusee.admin.operations.enqueue import enqueue
from fusee.admin.operations.idempotency import enqueue_once
from fusee.errors import UsageError
from fusee.model import options as opts
from fusee.model.calls import payload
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
    task, database = new.task, call.database
    handler = changes.known_task(call, task)
    payload.check_size(bytes(new.args), "args")
    args = bytes(new.args).decode()
    options = opts.merged(opts.only(structs.asdict(new), shapes.ENQUEUE_OPTIONS))
    key = call.request.headers.get("idempotency-key", new.idempotency_key)
    if key is None:
        made = enqueue(database, task, args, options, {task: handler} if handler else {})
    else:
        made = enqueue_once(database, key, task, args, options, handler)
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
    job = jobs.retry(call.database, call.job, from_start=from_start == "true")
    return as_json(_full_record(call, job))


def _signal(call: Call) -> Response:
    new = body_of(call, shapes.NewSignal)
    return as_json(signals.send(call.database, new.name, bytes(new.value)))


def _cancel(call: Call) -> Response:
    jobs.cancel(call.database, call.job)
    return as_json(_full_record(call, call.job))


def _change_many(verb: str, call: Call) -> Response:
    chosen = opts.merged(structs.asdict(body_of(call, shapes.Selection)))
    if "ids" not in chosen:
        wanted, after = job_filter(chosen), chosen.get("after")
        count, more = browsing.change_matching(call.database, verb, wanted, after)
    elif len(chosen) > 1:
        raise UsageError("Both ids and a filter were given; give one of them.")
    else:
        count, more = browsing.change_jobs(call.database, verb, chosen["ids"]), None
    return as_json({"count": count, "after": more})


_FILTERS = {
    "state": {"type": "string", "enum": [*STATE_NAMES, "retrying"]},
    "task": text("A task's whole name."),
    "queue": text("A queue's whole name."),
    "host": text("The host where it runs or last ran, or for which alone it waits."),
    "q": text("Text in the task's name, the arguments or the error."),
}
_RECEIPT = {"receipt": text("For the enqueue-only token: part of the url that it was given.")}
_FROM_START = {"from_start": {"type": "boolean", "description": "Forget its stored steps."}}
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
