"""What a schedule sends about every run: pings to an outside monitor, and its output by mail."""

from fusee.alerts import outbox
from fusee.alerts.failures import has_succeeded
from fusee.alerts.routes import Routes
from fusee.model import options as opts
from fusee.model import states
from fusee.model.declarations.targets import MAIL, PING
from fusee.model.jobs import output
from fusee.model.jobs.settle import Settled
from fusee.model.schedules.plans import is_loop
from fusee.model.text.cleaning import first_line
from fusee.model.text.variables import without_values
from fusee.store.jobs.change import Change
from fusee.store.jobs.durable import steps
from fusee.timing.moments import SECOND

# A ping that comes late tells the monitor something false, so it is soon given up.
_PING_EXPIRES = 300
_PING_RETRIES = {"start": 0, "success": 3, "fail": 3}
_NO_CAUSE_FOR_WORRY = (states.EndReason.SKIPPED, states.EndReason.STOPPED)
_LOOP_PING_INTERVAL = 60 * SECOND
_COMMAND_IN_SUBJECT = 500  # characters


class RunReports:
    def __init__(self) -> None:
        self._last_loop_ping: dict[tuple[str, str], int] = {}  # by schedule and event

    def observe(self, change: Change, routes: Routes) -> None:
        for settled in change.settled:
            claim = settled.attempt.claim
            if claim.schedule and (options := routes.options.get(claim.schedule_name)):
                if has_succeeded(settled) or settled.after.end_reason in _NO_CAUSE_FOR_WORRY:
                    self._ping(change, claim.schedule_name, options, "success")
                elif settled.after.state == states.FAILED:
                    self._ping(change, claim.schedule_name, options, "fail")
                if options.get("mailto"):
                    _mail(change, settled, options)
        for claim in change.claimed:
            if claim.schedule and (options := routes.options.get(claim.schedule_name)):
                claim.is_mailed = bool(options.get("mailto"))
                if not claim.resumes:
                    self._ping(change, claim.schedule_name, options, "start")

    def _ping(self, change: Change, name: str, options: opts.Options, event: str) -> None:
        url = options.get("ping")
        if not url:
            return
        if is_loop(options):  # A loop may be called many times a second.
            last = self._last_loop_ping.get((name, event), 0)
            if event == "start" or change.now - last < _LOOP_PING_INTERVAL:
                return
            self._last_loop_ping[name, event] = change.now
        task = outbox.delivery_task_name(PING, *outbox.Recipient.of(url, name))
        data = {"schedule": name, "event": event}
        outbox.enqueue(change, task, data, expires=_PING_EXPIRES, retries=_PING_RETRIES[event])


def _mail(change: Change, settled: Settled, options: opts.Options) -> None:
    name = settled.attempt.claim.schedule_name
    task = change.catalog.task(change.db, settled.attempt.claim.task)
    printed = settled.attempt.output or b""
    if task and task.pipeline and settled.after.end_reason:
        printed = _output_of_steps(change, settled.attempt.claim.id)
    text = printed.decode(errors="replace")
    if opts.get(options, "mail_on") == "failure":
        if settled.after.state != states.FAILED:
            return
        text = text or first_line(settled.after.error)
    if not text:
        return
    task_options = task.options if task else {}
    # Anyone who can list jobs sees these arguments, so the command's secrets stay out.
    command = without_values(task_options.get("command", name))
    shown = command if isinstance(command, str) else " ".join(command)
    data: dict[str, object] = {
        "command": shown[:_COMMAND_IN_SUBJECT],
        "user": task_options.get("user"),
    }
    if whole := settled.attempt.mailed:
        data["packed"] = output.packed(whole)
    else:
        data["output"] = text
    outbox.enqueue(change, outbox.delivery_task_name(MAIL, options["mailto"], name), data)


def _output_of_steps(change: Change, run: int) -> bytes:
    """As much is kept of it as of one job's."""
    sql = "SELECT output FROM fusee_attempt WHERE job IN ? AND output IS NOT NULL ORDER BY started"
    whole = output.Output()
    for printed in change.db.column(sql, _steps_within(change, run) or [0]):
        whole.add(bytes(printed))
    return whole.kept()


def _steps_within(change: Change, run: int) -> list[int]:
    """A step may be a pipeline, whose own steps count too."""
    db, found, runs = change.db, [], [run]
    while runs and (children := steps.children_of(db, runs)):
        found += children
        rows = db.query("SELECT id, task FROM fusee_history NOT INDEXED WHERE id IN ?", children)
        runs = [
            job for job, name in rows if (task := change.catalog.task(db, name)) and task.pipeline
        ]
    return found
