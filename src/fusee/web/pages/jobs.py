"""The table of jobs, and one job."""

import re

from starlette.responses import RedirectResponse, Response

from fusee.admin.explain import why
from fusee.admin.listings import browsing, jobs, schedules
from fusee.store.queries import trends
from fusee.store.tallies import MINUTE
from fusee.web.html import rendering
from fusee.web.pages.overview import job_counts
from fusee.web.site import Call, job_filter

_PAGE_SIZE = 50


def table(call: Call) -> Response:
    wanted = job_filter(call.query)
    if named := re.fullmatch(r"#([0-9]+)", wanted.search or ""):
        return RedirectResponse(call.url(f"/jobs/{named[1]}"), 303)
    found, more = browsing.find_jobs(call.database, wanted, _PAGE_SIZE, call.query.get("after"))
    filters = {key: call.query[key] for key in ("task", "queue", "q") if key in call.query}
    return rendering.page(
        call,
        "jobs",
        jobs=found,
        more=more,
        short=len(found) < _PAGE_SIZE,
        state="retrying" if wanted.retrying else wanted.state,
        filters=filters,
        counts={} if filters else call.site.shared(job_counts),
        queues=sorted(call.read(trends.by_queue, call.now - 60 * MINUTE)),
    )


def one(call: Call) -> Response:
    job = jobs.get(call.database, call.job)
    attempts = {attempt["number"]: attempt for attempt in job["history"]}
    number = call.number("attempt", default=max(attempts, default=0), low=0, high=999_999_999)
    waits = job["state"] in ("scheduled", "blocked", "ready")
    return rendering.page(
        call,
        "job",
        job=job,
        attempt=attempts.get(number),
        why=why.explain(call.database, job["id"]) if waits else [],
        scheduled=schedules.exists(call.database, job["task"]),
    )
