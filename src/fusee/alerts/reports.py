"""What a schedule sends about every run: pings to an outside monitor, and its output by mail."""

from fusee.alerts import couriers
from fusee.alerts.routes import Routes
from fusee.alerts.troubles import succeeded
from fusee.model import options as opts
from fusee.model import outcome as kinds
from fusee.model import states
from fusee.model.settle import Settled
from fusee.model.text import first_line
from fusee.model.variables import without_values
from fusee.store.jobs.change import Change
from fusee.timing.moments import SECOND

# A ping that comes late tells the monitor something false, so it is soon given up.
_PING_LIFE = 300
_RETRIES = {"start": 0, "success": 3, "fail": 3}
_LOOP_PINGS = 60 * SECOND


class Reports:
    def __init__(self) -> None:
        self._pinged: dict[tuple[str, str], int] = {}  # when, for loops, which never rest

    def observe(self, change: Change, routes: Routes) -> None:
        for settled in change.settled:
            claim = settled.attempt.claim
            if claim.schedule and (options := routes.options.get(claim.task)):
                # A run that its own condition skipped is no news to worry a monitor with.
                if succeeded(settled) or settled.outcome.kind == kinds.SKIPPED:
                    self._ping(change, claim.task, options, "success")
                elif settled.after.state == states.FAILED:
                    self._ping(change, claim.task, options, "fail")
                if options.get("mailto"):
                    _mail(change, settled, options)
        for claim in change.claimed:
            options = routes.options.get(claim.task) if claim.schedule else None
            if options and "idle" not in options:
                self._ping(change, claim.task, options, "start")

    def _ping(self, change: Change, name: str, options: opts.Options, event: str) -> None:
        if not (url := options.get("ping")):
            return
        if "idle" in options:
            if change.now - self._pinged.get((name, event), 0) < _LOOP_PINGS:
                return
            self._pinged[name, event] = change.now
        data = {"schedule": name, "event": event}
        couriers.post(
            change, couriers.name_of(couriers.PING, url), data, _PING_LIFE, _RETRIES[event]
        )


def _mail(change: Change, settled: Settled, options: opts.Options) -> None:
    name, printed = settled.attempt.claim.task, settled.attempt.output or b""
    text = printed.decode(errors="replace")
    if options.get("mail_on") == "failure":
        has_failed = settled.after.state == states.FAILED
        text = (text or first_line(settled.after.error)) if has_failed else ""
    if text:
        own = task.options if (task := change.catalog.task(change.db, name)) else {}
        command = without_values(own.get("command", name))  # a job's arguments are no secret
        shown = command if isinstance(command, str) else " ".join(command)
        data = {"command": shown[:500], "user": own.get("user"), "output": text}
        couriers.post(change, couriers.name_of(couriers.MAIL, options["mailto"], name), data)
