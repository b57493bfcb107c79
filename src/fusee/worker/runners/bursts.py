"""A loop's calls, of which one attempt makes as many as fit in half a second."""

import inspect
import time
from functools import lru_cache
from typing import Any

from fusee.model import options as opts
from fusee.model.calls.annotations import signature_of
from fusee.model.calls.awaiting import is_pending
from fusee.model.declarations.handler import Function
from fusee.model.declarations.tasks import job_options
from fusee.model.jobs.raises import Again
from fusee.timing import moments
from fusee.timing.rule import Rule
from fusee.worker.context import current

_BURST = 0.5  # seconds, after which `off`, an edit and a reload take effect


@lru_cache(maxsize=100)
def _pace(options: str | None) -> tuple[float, Rule | None]:
    found = job_options({}, options)
    rule = Rule.from_data(opts.only(found, opts.RULE)) if "idle" in found else None
    return found.get("idle", 0), rule


class _Burst:
    """Says whether to call again. When it is over, it hands the job back for its pause."""

    def __init__(self) -> None:
        self._job = job = current()
        job._claim.slot = None  # one job serves a loop for long, so its time is that of each burst
        self._idle, self._rule = _pace(job._claim.options)
        self._end = time.monotonic() + _BURST
        self._check()

    def _check(self) -> None:
        job, rule = self._job, self._rule
        # The due time is the database's, whose clock may be ahead of ours as a window opens.
        closed = rule and not rule.allows(max(moments.now(), job._claim.due))
        if rule and (closed or time.monotonic() > self._end or job._wanted_back()):
            raise Again(0)

    def goes_on(self, value: object) -> bool:
        if self._job._later or self._rule is None:  # enqueued by hand: one call
            return False
        if not value:
            raise Again(self._idle)
        self._check()
        self._job._start_clock()  # a timeout is for one call
        return True


def repeated(function: Function) -> Function:
    def loop() -> object:
        burst = _Burst()
        while not is_pending(value := function()):
            if not burst.goes_on(value):
                return None
        return go_on(burst, value)

    async def loop_async() -> None:
        await go_on(_Burst(), function())

    async def go_on(burst: _Burst, work: Any) -> None:
        import asyncio

        while burst.goes_on(await work if is_pending(work) else work):
            await asyncio.sleep(0)
            work = function()

    runs = loop_async if inspect.iscoroutinefunction(function) else loop
    runs.__signature__ = signature_of(function)  # type: ignore[attr-defined]
    return runs
