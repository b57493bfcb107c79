"""Sends each failed attempt to Sentry with its job, and check-ins for each run of a schedule."""

import contextlib
import json
import re
import time
import uuid
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any
from weakref import WeakSet

import sentry_sdk
from sentry_sdk.crons import capture_checkin

from fusee.api.app import App
from fusee.api.machinery.declaring import as_context
from fusee.contrib.failures import failure_in
from fusee.model.calls.masks import Mask, mask_of
from fusee.model.environment import secrets
from fusee.model.jobs.raises import Skip, is_clean_exit
from fusee.model.schedules.plans import is_loop
from fusee.model.text.variables import HIDDEN
from fusee.timing.zones import system_zone
from fusee.worker.context import RunningJob

_FLUSH_SECONDS = 5.0  # A worker that is let go has 10 s to exit.
_LONGEST_ARGUMENTS = 8192
_LONGEST_SLUG = 50
_NOT_IN_SENTRY_S_RULES = ("between", "unless_between", "days", "spread", "each_host")
_instrumented = WeakSet[App]()


def instrument(app: App, *, check_ins: bool = True) -> None:
    """Call it in the app's module. `sentry_sdk.init` may come before or after."""
    if app in _instrumented:
        return
    _instrumented.add(app)

    def around_job(job: RunningJob) -> Iterator[None]:
        schedule = app.registry.schedules.get(job.task) if check_ins and job.schedule else None
        with _scope_of(job), _checking_in(job, schedule.options if schedule else None):
            yield

    app.registry.around.insert(0, as_context(around_job))  # It also sees what other hooks raise.
    app.on_worker_stop(lambda: sentry_sdk.flush(_FLUSH_SECONDS))


@contextlib.contextmanager
def _scope_of(job: RunningJob) -> Iterator[None]:
    with sentry_sdk.isolation_scope() as scope:
        scope.clear_breadcrumbs()
        scope.set_tag("fusee.task", job.task)
        scope.set_tag("fusee.job", str(job.id))
        scope.add_event_processor(partial(_with_job, job))
        try:
            yield
        except BaseException as error:
            if failure := failure_in(job, error):
                sentry_sdk.capture_exception(failure)
            raise


def _with_job(job: RunningJob, event: Any, hint: object) -> Any:
    """For every event of the job's. Sentry sends each frame's variables, and so its arguments."""
    if event.get("type") == "check_in":
        return event
    mask = mask_of(None, job._claim.options)
    args = mask.hide(job._claim.args or "{}")
    event.setdefault("transaction", job.task)
    event.setdefault("contexts", {})["job"] = {
        "id": job.id,
        "task": job.task,
        "queue": job.queue,
        "attempt": job.attempt,
        "args": args[:_LONGEST_ARGUMENTS],
        "meta": json.loads(mask.hide(json.dumps(job.meta))),
    }
    for raised in event.get("exception", {}).get("values", ()):
        for frame in raised.get("stacktrace", {}).get("frames", ()):
            _hide_variables(frame, mask)
    return secrets.hide_in_data(event, job._secrets)


def _hide_variables(frame: dict[str, Any], mask: Mask) -> None:
    if frame.get("module", "").startswith("fusee."):  # Ours hold the arguments under other names.
        frame.pop("vars", None)
    for name in filter(mask.covers, frame.get("vars", ())):
        frame["vars"][name] = HIDDEN


@contextlib.contextmanager
def _checking_in(job: RunningJob, options: Mapping[str, Any] | None) -> Iterator[None]:
    if options is None or _is_too_frequent(options):
        yield
        return
    slug = re.sub(r"[^a-z0-9_]+", "-", job.task.lower()).strip("-")[-_LONGEST_SLUG:]
    # A run that waits goes on in another worker, and must end the check-in that it has begun.
    identity = uuid.uuid5(uuid.NAMESPACE_OID, f"{job.task} {job.id} {job.due} {job.attempt}").hex
    check_in = partial(capture_checkin, slug, identity, monitor_config=_monitor(options))
    began = time.monotonic()
    check_in("in_progress")
    try:
        yield
    except BaseException as error:
        if failure_in(job, error):
            check_in("error", time.monotonic() - began)
        elif isinstance(error, Skip) or is_clean_exit(error):
            check_in("ok", time.monotonic() - began)
        raise
    check_in("ok", time.monotonic() - began)


def _is_too_frequent(options: Mapping[str, Any]) -> bool:
    """Sentry counts in minutes, and drops a monitor's check-ins past six in one."""
    has_seconds = len(options.get("cron", "").split()) > 5
    return is_loop(options) or has_seconds or options.get("every", 60) < 60


def _monitor(options: Mapping[str, Any]) -> Any:
    """None for a rule that Sentry cannot follow. Such a monitor is set up there by hand."""
    if any(options.get(name) for name in _NOT_IN_SENTRY_S_RULES):
        return None
    if "cron" in options:
        schedule = {"type": "crontab", "value": options["cron"]}
    elif options.get("every", 1) % 60 == 0:
        schedule = {"type": "interval", "value": int(options["every"] // 60), "unit": "minute"}
    else:
        return None
    monitor = {"schedule": schedule, "timezone": options.get("timezone") or system_zone()}
    if timeout := options.get("timeout"):
        monitor["max_runtime"] = int(timeout // 60) + 1
    return monitor
