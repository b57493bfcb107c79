"""Fails a child that could never start, since a job that waits for it keeps the place it needs.

A waiting job gives up most places, but not the one in its order, nor a run's at its schedule's
gate and in its group.
"""

from collections.abc import Sequence

from fusee.model.jobs.lanes import Lane
from fusee.model.jobs.outcome import Claim
from fusee.model.states import EndReason
from fusee.store.catalog import Terms
from fusee.store.jobs import transitions
from fusee.store.jobs.hooks import Ending, Job
from fusee.store.jobs.rules.base import Rule, without
from fusee.store.jobs.transitions import Locked


class Ancestors(Rule):
    def on_arrive(self, jobs: Sequence[Job]) -> None:
        if endings := self._stuck(jobs):
            idle = transitions.lock(self.change, [one.job.id for one in endings])
            ids = {job.id for job in idle}
            self._fail([one for one in endings if one.job.id in ids])

    on_revive = on_arrive

    def may_start(self, lane: Lane, claims: list[Claim]) -> list[Claim]:
        """A job whose only resource is its group comes here without having arrived."""
        grouped = [own for terms, own in self.change.by_terms(claims) if terms.group]
        if not (endings := [ending for own in grouped for ending in self._stuck(own)]):
            return claims
        self._fail(endings)
        return without(claims, {one.job.id for one in endings})

    def _fail(self, endings: list[Ending]) -> None:
        transitions.end_each(self.change, endings, EndReason.ABORTED)

    def _stuck(self, jobs: Sequence[Job]) -> list[Ending]:
        endings = []
        for terms, own in self.change.by_terms(jobs):
            if terms.resources or terms.flow.is_ordered or terms.holds_gate_in_waits:
                parents = {job.parent for job in own if job.parent}
                ancestors = {parent: self._with_ancestors(parent) for parent in parents}
                for job in own if parents else ():
                    holders = ancestors.get(job.parent or 0, ())
                    causes = (self._cause(job, terms, holder) for holder in holders)
                    if cause := next(filter(None, causes), None):
                        endings.append(Ending(job, cause))
        return endings

    def _with_ancestors(self, job: int | None) -> list[Locked]:
        """As far up as they are unfinished."""
        found: list[Locked] = []
        while job and (rows := transitions.peek(self.change, [job])):
            found += rows
            job = rows[0].parent
        return found

    def _cause(self, job: Job, terms: Terms, holder: Locked) -> str | None:
        held = self.change.catalog.terms(self.db, holder.task, holder.options)
        who = "its own parent" if holder.id == job.parent else f"job {holder.id} ({holder.task})"
        has_same_key = held.key_of(holder.limit_key) == terms.key_of(job.limit_key)
        is_alike = held.name == terms.name and has_same_key
        has_one_place = terms.gate is not None and terms.gate.limit == 1
        if is_alike and held.holds_gate_in_waits and has_one_place and held.gate == terms.gate:
            return (
                f"{terms.name!r} never runs beside itself, and {who} is a run of it that waits for "
                'this job. Make the child a task of its own, or give overlap="allow"'
            )
        if is_alike and held.flow.is_ordered and terms.flow.is_ordered:
            return (
                f"it is ordered behind {who}, which waits for it, so neither could end. "
                "Give it another key, or using(ordered=False)"
            )
        for resource in terms.resources:
            if resource.name == held.group and resource.limit and resource.shared_by != held.name:
                return (
                    f"it needs a place in {held.group!r}, and {who} keeps its own in that group "
                    "while it waits for this job. Leave the group to only one of the two"
                )
        return None
