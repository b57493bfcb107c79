"""A loop's job carries its pause and its windows among its options, and keeps to them by itself."""

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from fusee.model import options as opts
from fusee.model.declarations.tasks import job_options
from fusee.model.jobs.outcome import Claim
from fusee.model.schedules.plans import is_loop

if TYPE_CHECKING:
    from fusee.timing.rule import Rule


class Pace(NamedTuple):
    idle: float  # This is the pause in seconds after a call that found nothing to do.
    rule: "Rule"  # Its windows say when the loop may run.


@lru_cache(maxsize=100)
def pace_of(stored_options: str | None) -> Pace | None:
    """None for any other job, and for one of a loop's task that was enqueued by hand."""
    from fusee.timing.rule import Rule

    options = job_options({}, stored_options)
    if not is_loop(options):
        return None
    return Pace(options["idle"], Rule.from_data(opts.only(options, opts.RULE)))


def is_outside_window(claim: Claim, now: int) -> bool:
    pace = pace_of(claim.options)
    # The due time is the database's, whose clock may be ahead of ours as a window opens.
    return pace is not None and not pace.rule.allows(max(now, claim.due))
