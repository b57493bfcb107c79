"""A loop's calls, of which one attempt makes as many as fit in half a second."""

import inspect
import time
from typing import Any

from fusee.model.calls.annotations import signature_of
from fusee.model.calls.awaiting import is_pending
from fusee.model.declarations.handler import Function
from fusee.model.jobs.raises import Again
from fusee.model.schedules import loops
from fusee.timing import moments
from fusee.worker.context import current

_BURST = 0.5  # After this many seconds `off`, an edit and a reload take effect.


class _Burst:
    """Says whether to call again. When it is over, it hands the job back for its pause."""

    def __init__(self) -> None:
        self.job = job = current()
        # One job serves a loop for long, so its due time is that of each burst.
        job._claim.slot = None
        self._pace = loops.pace_of(job._claim.options)
        self._end = time.monotonic() + _BURST
        if self._pace:
            self._hand_back_if_over()

    def _hand_back_if_over(self) -> None:
        is_closed = loops.is_outside_window(self.job._claim, moments.now())
        if is_closed or time.monotonic() > self._end or self.job._should_stop():
            raise Again(0)

    def goes_on(self, value: object) -> bool:
        if self.job._rescheduled or self._pace is None:
            return False
        if not value:
            raise Again(self._pace.idle)
        self._hand_back_if_over()
        self.job._start_clock()  # A timeout is for one call.
        return True


def repeated(function: Function) -> Function:
    def loop() -> object:
        burst = _Burst()
        while not is_pending(value := function()):
            burst.job._commit_here()  # A later call's failure must not undo this one's enqueues.
            if not burst.goes_on(value):
                return None
        return go_on(burst, value)

    async def loop_async() -> None:
        await go_on(_Burst(), function())

    async def go_on(burst: _Burst, work: Any) -> None:
        import asyncio

        while True:
            value = await work if is_pending(work) else work
            await burst.job._commit_here_async()
            if not burst.goes_on(value):
                return
            await asyncio.sleep(0)
            work = function()

    runs = loop_async if inspect.iscoroutinefunction(function) else loop
    runs.__signature__ = signature_of(function)  # type: ignore[attr-defined]
    runs.__module__ = getattr(function, "__module__", __name__)  # It says which code is the app's.
    return runs
