"""A schedule's `between`, `unless_between` and `max_late` bind every start of its runs.

That holds for a catch-up, a retry and a run that waited in a paused queue alike. A run that a
person asked for is free of them, and a loop's job keeps to its window by itself.

A run also gets its `stop_at` time here, when it is first claimed. The expiry rule acts on that.
"""

from collections.abc import Sequence

from fusee.model.jobs.lanes import Lane
from fusee.model.jobs.outcome import Claim
from fusee.model.schedules.plans import Plan
from fusee.model.states import EndReason, WaitReason
from fusee.store.jobs import data_runs, transitions
from fusee.store.jobs.data_runs import Source
from fusee.store.jobs.rules.base import Rule, without
from fusee.timing import starts
from fusee.timing.durations import format_duration
from fusee.timing.moments import SECOND


class Windows(Rule):
    def may_start(self, lane: Lane, claims: list[Claim]) -> list[Claim]:
        runs = [claim for claim in claims if claim.schedule]
        # One that has only waited for its children has been at work all the while.
        runs = [run for run in runs if run.resumes != WaitReason.CHILDREN]
        if not runs:
            return claims
        sources = self._sources(lane, runs)
        withheld = set()
        for run in runs:
            name, plan = sources.get(run.id, ("", None))
            if plan is None:
                continue
            is_bound = plan.binds_starts and not run.by_hand
            if (is_bound and not self._lets_start(run, name, plan)) or self._is_past_stop(
                run, plan
            ):
                withheld.add(run.id)
        return without(claims, withheld)

    def _is_past_stop(self, run: Claim, plan: Plan) -> bool:
        change = self.change
        if run.expires or "stop_at" not in plan.options:
            return False
        # The slot of a loop's job, or of a run by hand, is no time that it has to keep to.
        stop = plan.stop_time(change.now if plan.loops or run.by_hand else run.slot or 0)
        if stop is not None and stop <= change.now:
            message = "not started: its schedule's stop_at has passed"
            transitions.end(change, [run], EndReason.STOPPED, message)
            return True
        run.expires = stop
        return False

    def on_claim(self, claims: Sequence[Claim]) -> None:
        if rows := [(run.id, run.expires) for run in claims if run.schedule and run.expires]:
            self.db.update("fusee_job", ["id", "expires"], rows)

    def _sources(self, lane: Lane, runs: list[Claim]) -> dict[int, Source]:
        if data_runs.among(lane, runs):
            return data_runs.sources_of(self.db, runs)
        rules = self.change.catalog.start_rules_of(self.db, {run.task for run in runs})
        return {run.id: Source(run.task, rules[run.task].plan) for run in runs}

    def _lets_start(self, run: Claim, name: str, plan: Plan) -> bool:
        change, slot = self.change, run.slot or 0
        window = starts.next_window(plan.rule_for(name), slot, change.now)
        latest = None if run.resumes else plan.latest_start(slot)  # it has started in time
        if window is None:
            message = "not started: its schedule's windows never open again"
        elif latest is not None and window.opens > latest:
            limit = format_duration((latest - slot) / SECOND)
            message = f"not started: it would be more than {limit} late, which is its max_late"
        elif window.opens > change.now:
            transitions.postpone(change, [run], WaitReason.WINDOW, window.opens, is_duration=False)
            return False
        else:
            for deadline in window.open_until, latest:
                if deadline is not None:
                    run.must_start_by(deadline)
            return True
        transitions.end(change, [run], EndReason.TOO_LATE, message)
        change.note(name, "cancelled", f"job {run.id}: {message}", run.id)
        return False
