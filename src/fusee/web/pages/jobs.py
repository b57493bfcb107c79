"""The table of jobs, and one job."""

import re

from starlette.responses import RedirectResponse, Response

from fusee.admin.listings import browsing, jobs, schedules, workflows
from fusee.admin.listings.records import Record
from fusee.store import catalog
from fusee.store.queries import trends
from fusee.store.tallies import MINUTE
from fusee.web.html import rendering, step_bars
from fusee.web.html.wording import micros
from fusee.web.pages.overview import job_counts
from fusee.web.site import Call, job_filter

_PAGE_SIZE = 50
_STEPS_SHOWN = 200
_CHILDREN_SHOWN = 40
_CHILDREN_OF_A_STEP = 8
FILTERS = ("task", "queue", "host", "q", "like", "since", "internal")


def table(call: Call) -> Response:
    if call.query.get("q", "").isspace():
        del call.query["q"]
    wanted = job_filter(call.query)
    if named := re.fullmatch(r"#([0-9]+)", (wanted.search or "").strip()):
        return RedirectResponse(call.url(f"/jobs/{named[1]}"), 303)
    found, more = browsing.find_jobs(call.database, wanted, _PAGE_SIZE, call.query.get("after"))
    filters = {key: call.query[key] for key in FILTERS if key in call.query}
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


def _speaks_for_itself(job: Record) -> bool:
    """The page of a finished job shows its end, but not what that means for its parent."""
    is_failed_child = job["state"] == "failed" and job["parent"]
    return job["finished"] is not None and not is_failed_child


def one(call: Call) -> Response:
    job = jobs.get(call.database, call.job)
    attempts = {attempt["number"]: attempt for attempt in job["history"]}
    number = call.number("attempt", default=max(attempts, default=0), low=0, high=999_999_999)
    steps = job["steps"][-_STEPS_SHOWN:]
    earlier_steps = job["step_count"] - len(steps)
    if job["pipeline"]:  # The other kinds are its notes of its host and its timeouts.
        steps = [step for step in steps if step["kind"] == "children"]
    children = [child for step in steps for child in step["children"][:_CHILDREN_OF_A_STEP]]
    task = call.read(catalog.find, job["task"])
    return rendering.page(
        call,
        "job",
        is_batch=bool(task and task.batch),
        job=job,
        attempt=attempts.get(number),
        why=[] if _speaks_for_itself(job) else call.explain(job["id"]),
        earlier_steps=earlier_steps,
        steps=step_bars.of_steps(steps, micros(job["finished"] or call.now)),
        children=workflows.summaries(call.database, children[-_CHILDREN_SHOWN:]),
        workflow=workflows.around(call.database, job["id"]),
        scheduled=schedules.exists(call.database, job["task"]),
    )
